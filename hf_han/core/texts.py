"""Many texts, as a sequence of strings or an Arrow array, read in chunks of bounded size."""

import contextlib
import itertools
import re
from typing import Any

import numpy as np

from hf_han.core.conversion import to_list, to_python
from hf_han.core.errors import DataError

Texts = Any  # A sequence of str, or a pyarrow Array or ChunkedArray of strings. Remote code may lack pyarrow.
MAX_CHARACTERS = 2**26  # In one document.
_MIN_OVERHEAD_PER_TEXT = 16  # In characters, so that a chunk of empty texts is bounded too.
_MIN_CHARACTERS_PER_THREAD = 75_000
_ARROW_OFFSETS: dict[str, np.dtype] = {"string": np.dtype(np.int32), "large_string": np.dtype(np.int64)}
_SURROGATE = re.compile("[\ud800-\udfff]")


def _are_strings(values: list[Any]) -> bool:
    return set(map(type, values)) <= {str}  # A loop in Python would be a twentieth of a short text's prediction.


def _measure_arrow_lengths(array: Any) -> np.ndarray:
    if (dtype := _ARROW_OFFSETS.get(str(array.type))) is None:
        raise ValueError(f"Texts must be strings, not an Arrow array of {array.type}.")
    return np.diff(np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize))


def measure_lengths(texts: Texts) -> np.ndarray:
    """Return each text's length in characters, or in bytes for an Arrow array."""
    if hasattr(texts, "to_pylist") and len(texts):
        return np.concatenate(
            [_measure_arrow_lengths(array) for array in getattr(texts, "chunks", [texts]) if len(array)]
        )
    with contextlib.suppress(TypeError):  # `read_chunk` reports a text that is not a string.
        return np.fromiter(map(len, texts), np.int64, len(texts))
    return np.array([len(text) if isinstance(text, str) else 0 for text in texts], np.int64)


def split_into_chunks(
    texts: Texts, max_characters: int, overhead_per_text: int = 0, thread_count: int = 1
) -> list[slice]:
    """Return consecutive slices of similar size. Each exceeds `max_characters` by at most one text.

    Each text counts as `overhead_per_text` further characters, which bounds the memory that is allocated per text.
    Unless that makes them small, the number of slices is a multiple of `thread_count`, so that no thread is idle.
    """
    if isinstance(texts, str):
        raise ValueError("Expected a sequence of texts but got one string. Put it in a list.")
    if len(texts) < 2:
        return [slice(0, 1)] * len(texts)
    ends = np.cumsum(measure_lengths(texts) + _MIN_OVERHEAD_PER_TEXT + overhead_per_text, dtype=np.int64)
    count = -(-ends[-1] // max_characters)
    count = max(count, min(count + -count % thread_count, ends[-1] // _MIN_CHARACTERS_PER_THREAD))
    boundaries = ends.searchsorted(np.arange(1, count) * (ends[-1] / count)) + 1
    return [slice(*pair) for pair in itertools.pairwise(sorted({0, *boundaries.tolist(), len(texts)}))]


def read_chunk(texts: Texts, chunk: slice) -> list[str]:
    """Return one chunk of `texts` as validated strings."""
    part = texts[chunk].to_pylist() if hasattr(texts, "to_pylist") else list(texts[chunk])
    if _are_strings(part) and sum(map(len, part)) <= MAX_CHARACTERS:
        return part
    for index, text in enumerate(part, chunk.start):
        if not isinstance(text, str):
            raise ValueError(f"Text {index} is {type(text).__name__}, not a string.")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"Text {index} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Split it.")
    return part


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which `tokenizers` rejects, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def to_texts(texts: Any) -> Texts:
    """`to_text_list`, except that an Arrow array of strings is kept: it is converted one chunk at a time."""
    is_arrow = hasattr(texts, "to_pylist") and str(getattr(texts, "type", None)) in _ARROW_OFFSETS
    return texts if is_arrow and not texts.null_count else to_text_list(texts)


def to_text_list(texts: Any) -> list[str]:
    """Return any one-dimensional collection of texts as a list, with "" for each missing one."""
    if type(texts) is list and _are_strings(texts):
        return texts
    return [text if type(text) is str else _to_text(text, index) for index, text in enumerate(to_list(texts, "texts"))]


def _to_text(value: Any, index: int) -> str:
    value = to_python(value)
    if value is None:
        return ""
    if isinstance(value, str | int | float):
        return str(value)
    raise DataError(f"The text at index {index} is of type {type(value).__name__}. Give one string per document.")
