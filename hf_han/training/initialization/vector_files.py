"""Read word vectors: GloVe, word2vec as text or binary, and fastText's `.vec`. Only the vocabulary's rows are kept."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

_PREFIX_BYTES = 2**16  # The format is detected from this prefix.

Records = Iterator[tuple[bytes, bytes]]  # Each word, with its unparsed vector.


def _iter_text_records(file: io.BufferedReader) -> Records:
    for line in file:
        if parts := line.split(None, 1):
            yield parts[0], b"".join(parts[1:])


def _iter_binary_records(file: io.BufferedReader, size: int) -> Records:
    while word := b"".join(itertools.takewhile(b" ".__ne__, iter(lambda: file.read(1), b""))).lstrip(b"\n"):
        yield word, file.read(4 * size)


def _parse_vectors(file: io.BufferedReader, vocabulary: Mapping[str, int]) -> np.ndarray:
    if file.peek(3).startswith(codecs.BOM_UTF8):
        file.read(3)
    prefix = file.peek(_PREFIX_BYTES)
    header, is_binary = re.match(rb"(\d+)[ \t](\d+)[ \t\r]*\n", prefix), re.search(rb"[\x00-\x08]", prefix[:4096])
    if header:
        size = int(file.readline().split()[1])
    elif is_binary:
        raise ValueError("it is an archive or a model. Unpack a .zip; for fastText, take the .vec instead of the .bin")
    else:  # GloVe has a few words with spaces, so the shortest row determines the size.
        size = min(filter(None, (len(row.split()) for row in prefix.split(b"\n")[:-1] or [prefix])), default=0) - 1
    if not 0 < size <= 4096:
        raise ValueError("its first rows hold no vectors of a size from 1 to 4,096")

    vectors, remaining_words = np.zeros((len(vocabulary), size), np.float32), dict(vocabulary)
    word_count, vector = 0, b""
    for word_count, (word, vector) in enumerate(
        _iter_binary_records(file, size) if is_binary else _iter_text_records(file), 1
    ):
        # Files are sorted by frequency, so the most frequent spelling is used.
        if (key := word.decode(errors="replace").lower()) in remaining_words:
            values = np.frombuffer(vector, "<f4") if is_binary else vector.split()
            if len(values) < size:
                raise ValueError(f"word {word_count:,} has {len(values)} values instead of {size}")
            if len(values) == size:  # With more, the word contains a space, so it matches no token.
                vectors[remaining_words.pop(key)] = values
    if header and word_count != int(header[1]):
        raise ValueError(f"it has {word_count:,} words, but its header says {int(header[1]):,}")
    if (len(vector) // 4 if is_binary else len(vector.split())) < size:
        raise ValueError("its last vector is truncated")
    return vectors


def read_vectors(path: Path, vocabulary: Mapping[str, int]) -> np.ndarray:
    """Return a row for each word of `vocabulary`, with zeros for those that the file lacks."""
    try:
        with io.BufferedReader(pa.input_stream(path), _PREFIX_BYTES) as file:
            vectors = _parse_vectors(file, vocabulary)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is not a complete GloVe, word2vec or fastText .vec file: {error}") from error
    if not np.isfinite(vectors).all():
        raise ValueError(f"{path} holds values that are not finite numbers.")
    if not vectors.any():
        raise ValueError(f"{path} has none of the words of the training texts.")
    return vectors
