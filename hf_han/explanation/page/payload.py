"""The data that a page's script renders and searches: JSON, and columns of numbers or UTF-8. `corpus.js` decodes both.

An element per word would take ten times as much space. Each column concatenates the arrays of all rows.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_han.core.escaping import escape_control_characters
from hf_han.explanation.highlights import MAX_INTENSITY, compute_intensities, compute_layout, normalize_by_max
from hf_han.explanation.page.rows import PageRow
from hf_han.explanation.word_statistics import WordOccurrences
from hf_han.tokenization.rules import FOLDED_CHARACTERS

# With an odd number of steps per intensity, a quantized contribution rounds to the same intensity as the exact one.
_CONTRIBUTION_STEPS = 101 * MAX_INTENSITY
_ATTENTION_STEPS = 200
_COMPRESSION_LEVEL = 4


def encode_payload(rows: Sequence[PageRow], occurrences: WordOccurrences, fields: dict[str, Any]) -> tuple[str, str]:
    """Return the JSON, which includes `fields`, and the columns. Each is compressed, and in Base64."""
    parts, documents = defaultdict(list, wordIds=[occurrences.word_ids]), []
    for number, row in enumerate(rows, 1):
        layout, arrays = compute_layout(row.explanation), row.explanation.arrays
        gaps_and_lengths = np.diff(layout.spans.ravel(), prepend=0)
        parts["texts"].append(np.frombuffer(layout.text.encode(), np.uint8))
        parts["gaps"].append(gaps_and_lengths[::2])
        parts["lengths"].append(gaps_and_lengths[1::2])
        parts["attentions"].append(_quantize_values(arrays.word_attentions, _ATTENTION_STEPS))
        parts["attentionIntensities"].append(compute_intensities(arrays.emphasis))
        parts["isUnknown"].append(arrays.is_unknown)
        parts["sentenceLengths"].append(arrays.sentence_lengths)
        parts["sentenceEnds"].append(layout.sentence_ends)
        parts["sentenceAttentions"].append(arrays.sentence_attentions)
        parts["isRtl"].append(layout.is_rtl)
        scales = []
        for explanation in row.shown_explanations:
            contributions = explanation.arrays.word_contributions
            parts["contributions"].append(_quantize_values(normalize_by_max(contributions), _CONTRIBUTION_STEPS))
            parts["sentenceContributions"].append(explanation.arrays.sentence_contributions)
            scales.append(float(abs(contributions).max()))
        keys = [row.source.id, str(row.source.row_number)] if row.source else [str(number)]
        documents.append(
            {
                "byteCount": len(parts["texts"][-1]),
                "isBlank": row.explanation.is_blank,
                "keys": list(map(escape_control_characters, keys)),
                "scales": scales,
                "wordCount": len(layout.spans),
                "sentenceCount": len(layout.sentence_ends),
            }
        )
    columns = {name: _narrow_dtype(np.concatenate(arrays)) for name, arrays in parts.items()}
    metadata = {
        "documents": documents,
        "vocabulary": list(map(escape_control_characters, occurrences.words)),
        "columns": [[name, column.dtype.name, column.nbytes] for name, column in columns.items()],
        "foldedCharacters": FOLDED_CHARACTERS,
        "maxIntensity": MAX_INTENSITY,
        "contributionSteps": _CONTRIBUTION_STEPS,
        "attentionSteps": _ATTENTION_STEPS,
    }
    json_bytes = json.dumps(metadata | fields, ensure_ascii=False, separators=(",", ":")).encode()
    return _compress_bytes(json_bytes), _compress_bytes(b"".join(column.tobytes() for column in columns.values()))


def _quantize_values(values: np.ndarray, step_count: int) -> np.ndarray:
    return np.rint(values * step_count).astype(np.int16)


def _narrow_dtype(column: np.ndarray) -> np.ndarray:
    """Return `column` in the smallest little-endian type that holds it and that JavaScript has."""
    if column.dtype.kind == "f":
        return column.astype("<f4")
    minimum, maximum = column.min(initial=0), column.max(initial=0)
    dtypes = (
        dtype for dtype in ("u1", "<u2", "<i2") if np.iinfo(dtype).min <= minimum and maximum <= np.iinfo(dtype).max
    )
    return column.astype(next(dtypes, "<i4"))


def _compress_bytes(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, _COMPRESSION_LEVEL)).decode()
