"""Truncate a `Ragged` batch, and convert it to and from the nested layout [documents, sentences, words]."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_han.core.ragged import Ragged, compute_start_offsets, concatenate_ranges

MAX_PADDED_ELEMENTS = 2**26  # Per padded array: 512 MiB of int64.


def _compute_truncated_lengths(lengths: np.ndarray, strategy: str, max_length: int) -> np.ndarray:
    """Return `lengths` after truncation. It is [documents, 2]: the word counts of the text and of its pair."""
    if strategy == "longest_first":
        first, second = lengths.T
        half_length = (max_length + (first > second)) // 2
        first = np.minimum(first, np.maximum(max_length - second, half_length))
        return np.stack([first, np.minimum(second, max_length - first)], axis=1)
    kept_lengths = lengths.copy()
    kept_lengths[:, int(strategy == "only_second")] -= np.maximum(lengths.sum(1) - max_length, 0)
    if kept_lengths.min() < 0:
        raise ValueError(f"truncation={strategy!r} cannot reach max_length={max_length}. Use truncation=True.")
    return kept_lengths


def join_and_truncate(
    batch: Ragged, paired: bool, strategy: str, max_length: int | None, side: str
) -> tuple[Ragged, np.ndarray]:
    """Keep at most `max_length` words of each document, and return the token type of each word too.

    If `paired`, texts alternate with pairs, whose type is 1, and have spans.
    """
    word_counts = batch.words_per_document
    if paired and batch.spans is not None:
        lengths = np.where(batch.spans[compute_start_offsets(word_counts), 1] == 0, 0, word_counts).reshape(-1, 2)
        lengths[lengths.sum(1) == 0, 0] = 1  # Keep the `<unk>` placeholder only if both texts are empty.
    else:
        lengths = np.stack([word_counts, np.zeros_like(word_counts)], axis=1)
    if max_length is not None:
        if max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}.")
        lengths = _compute_truncated_lengths(lengths, strategy, min(max_length, len(batch.ids)))
    kept_lengths = lengths.reshape(-1) if paired else lengths[:, 0]
    keep_mask = np.zeros(len(batch.ids), bool)
    keep_mask[
        concatenate_ranges(
            compute_start_offsets(word_counts) + (word_counts - kept_lengths if side == "left" else 0), kept_lengths
        )
    ] = True
    batch = batch.select_words(keep_mask)
    document_lengths = batch.document_lengths.reshape(len(lengths), -1).sum(1)
    token_types = np.repeat(np.tile([0, 1], len(lengths)), lengths.reshape(-1))
    return Ragged(batch.ids, batch.sentence_lengths, document_lengths, batch.spans), token_types


def to_padded_arrays(
    columns: dict[str, np.ndarray], layout: Ragged, max_sentences: int, max_words: int, side: str
) -> dict[str, np.ndarray]:
    """Return each column, which has one value per word of `layout`, as an array padded on `side` of both axes."""
    if side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right'; got {side!r}.")
    shape = len(layout), max_sentences, max_words
    if (element_count := len(layout) * max_sentences * max_words) > MAX_PADDED_ELEMENTS:
        raise ValueError(
            f"Padding {len(layout):,} documents to {max_sentences:,} sentences of {max_words} words needs "
            f"{element_count:,} elements; the limit is {MAX_PADDED_ELEMENTS:,}. Use smaller batches, truncate "
            "with max_length, or avoid padding: model(ragged=tokenizer.encode_ragged(texts))."
        )
    _, flat_indices = layout.compute_padded_indices(max_sentences, max_words)
    if side == "left":
        sentence_shifts = np.repeat(max_sentences - layout.document_lengths, layout.document_lengths)
        word_shifts = (sentence_shifts + 1) * max_words - layout.sentence_lengths
        flat_indices += np.repeat(word_shifts, layout.sentence_lengths)
    arrays = {}
    for name, values in columns.items():
        flat = np.zeros((element_count, *values.shape[1:]), np.int64)
        if name == "special_tokens_mask":  # Padding is a special token.
            flat += 1
        flat[flat_indices] = values
        arrays[name] = flat.reshape(shape + values.shape[1:])
    return arrays


def _split_list(items: list, lengths: np.ndarray) -> list[list]:
    return [items[start:end] for start, end in itertools.pairwise([0, *lengths.cumsum().tolist()])]


def to_nested_lists(columns: dict[str, np.ndarray], layout: Ragged) -> dict[str, list]:
    """Return each column as a list of documents, each a list of sentences, without padding."""
    flat = {
        name: values.tolist() if values.ndim == 1 else [*map(tuple, values.tolist())]
        for name, values in columns.items()
    }
    return {
        name: _split_list(_split_list(items, layout.sentence_lengths), layout.document_lengths)
        for name, items in flat.items()
    }


def from_nested_lists(columns: dict[str, Sequence[Any]]) -> tuple[dict[str, np.ndarray], Ragged]:
    """Invert `to_nested_lists`. Documents may also be arrays; existing padding is kept."""
    sentences_by_column = {
        name: [
            sentence
            for document in column
            for sentence in (document.tolist() if hasattr(document, "tolist") else document)
        ]
        for name, column in columns.items()
    }
    if not all(hasattr(sentence, "__len__") for sentence in sentences_by_column["input_ids"]):
        raise ValueError("Each document's input_ids must be a list of sentences, as tokenizer(text) returns them.")
    flat = {
        name: np.array([*itertools.chain.from_iterable(column)], np.int64)
        for name, column in sentences_by_column.items()
    }
    lengths = (
        np.array([*map(len, items)], np.int64) for items in (sentences_by_column["input_ids"], columns["input_ids"])
    )
    return flat, Ragged(flat["input_ids"], *lengths)
