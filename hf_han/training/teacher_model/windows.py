"""Cut documents into short texts. A teacher's scores on them show which passages carry the label."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest

from hf_han.core.ragged import compute_start_offsets, segment_sum
from hf_han.core.texts import split_into_chunks
from hf_han.data import iter_chunks
from hf_han.data.text_store import store_texts
from hf_han.tokenization.encoder import TextEncoder
from hf_han.training.sampler import WINDOW_WORD_RANGE

_CHARACTERS_PER_CHUNK = 200_000
_MIN_SPLIT_WORDS, _PART_FRACTION_RANGE = 4, (0.4, 1)


def cut_windows(encoder: TextEncoder, texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Return windows of `texts`, and the index of the text of each."""
    windows, text_indices, offset = [], [], 0
    for array in iter_chunks(texts):
        for chunk in split_into_chunks(array, _CHARACTERS_PER_CHUNK):
            strings = array[chunk].to_pylist()
            indices, spans = _sample_spans(encoder, strings)
            parts = [strings[index][start:end] for index, (start, end) in zip(indices, spans.tolist(), strict=True)]
            windows.append(pa.array(parts, pa.large_string()))
            text_indices.append(indices + offset)
            offset += len(strings)
    return store_texts(windows), np.concatenate(text_indices)


def _sample_spans(encoder: TextEncoder, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Partition each text into runs of sentences. A text that is only one run gives a random part of its words."""
    # A text's hash is its source of randomness, so that the cached scores serve runs with other seeds and options.
    hashes = b"".join(xxh3_64_digest(text.encode()) for text in texts)
    run_draws, length_draws, start_draws, _ = np.frombuffer(hashes, ">u2").reshape(-1, 4).T / 2**16
    batch = encoder.encode_texts(texts, spans=True)
    assert batch.spans is not None
    is_word_start = ~encoder.is_continuation[batch.ids]
    is_word_start[compute_start_offsets(batch.sentence_lengths)] = True
    first_tokens = np.flatnonzero(is_word_start)
    starts, ends = batch.spans[first_tokens, 0], np.maximum.reduceat(batch.spans[:, 1], first_tokens)
    sentence_lengths = segment_sum(is_word_start.astype(np.int64), batch.sentence_lengths)
    word_counts = segment_sum(sentence_lengths, batch.document_lengths)
    sentence_starts, text_starts = compute_start_offsets(sentence_lengths), compute_start_offsets(word_counts)

    text_indices = np.repeat(np.arange(len(texts)), batch.document_lengths)
    runs = (sentence_starts - text_starts[text_indices]) // np.interp(run_draws, (0, 1), WINDOW_WORD_RANGE)[
        text_indices
    ]
    is_run_start = (np.diff(runs, prepend=-1) != 0) | (np.diff(text_indices, prepend=-1) != 0)
    first_words, text_indices = sentence_starts[is_run_start], text_indices[is_run_start]
    lengths = np.diff(first_words, append=len(starts))

    is_whole = lengths == word_counts[text_indices]
    fractions = np.interp(length_draws, (0, 1), _PART_FRACTION_RANGE)[text_indices]
    part_lengths = np.where(is_whole, (lengths * fractions).astype(np.int64), lengths)
    first_words += (start_draws[text_indices] * (lengths - part_lengths + 1)).astype(np.int64)
    is_kept = ~is_whole | (lengths >= _MIN_SPLIT_WORDS)
    first_words, part_lengths = first_words[is_kept], part_lengths[is_kept]
    return text_indices[is_kept], np.stack([starts[first_words], ends[first_words + part_lengths - 1]], axis=1)
