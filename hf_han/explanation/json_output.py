"""An explanation as one line of JSON, in bounded memory."""

import json
from collections.abc import Iterator
from dataclasses import replace

from hf_han.core.ragged import compute_offsets
from hf_han.inference.explanation import Explanation, ExplanationArrays

_SENTENCES_PER_CHUNK = 256
_CLOSING_BRACKETS = "]}"  # Of "sentences", the last key, and of the object.


def iter_json_chunks(explanation: Explanation) -> Iterator[str]:
    """Yield `json.dumps(explanation.to_dict())` in parts, so that only one chunk's words are Python objects."""
    arrays = explanation.arrays
    offsets, sentence_count = compute_offsets(arrays.sentence_lengths), len(arrays.sentence_lengths)
    for start in range(0, sentence_count, _SENTENCES_PER_CHUNK):
        end = min(start + _SENTENCES_PER_CHUNK, sentence_count)
        words = slice(offsets[start], offsets[end])
        chunk_arrays = ExplanationArrays(
            arrays.spans[words],
            arrays.word_attentions[words],
            arrays.word_contributions[words],
            arrays.sentence_lengths[start:end],
            arrays.sentence_attentions[start:end],
            arrays.is_unknown[words],
        )
        record = replace(explanation, arrays=chunk_arrays, label_set=explanation.label_set).to_dict()
        if not start:
            yield json.dumps(record).removesuffix(_CLOSING_BRACKETS)
        else:
            yield from (", " + json.dumps(sentence) for sentence in record["sentences"])
    yield _CLOSING_BRACKETS
