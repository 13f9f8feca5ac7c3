"""The one batch format: documents as flat word ids plus lengths, with no padding.

    ids               (words,)      int64  every sentence of every document, end to end
    sentence_lengths  (sentences,)  int64  words per sentence, at least 1
    document_lengths  (documents,)  int64  sentences per document, at least 1
    spans             (words, 2)    int64  optional: each word's [start, end) in its document's text

They are NumPy arrays on the host, so no device ever waits to learn a length. The nested tensors of the Hugging Face
interface, [documents, sentences, words], are the padded form of the same batch.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

PAD_ID, UNK_ID = 0, 1


def compute_start_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the start offset of each of the consecutive segments."""
    return lengths.cumsum() - lengths


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the start offset of each of the consecutive segments, then the end offset of the last."""
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


def concatenate_ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` for each pair."""
    return np.repeat(starts - compute_start_offsets(lengths), lengths) + np.arange(lengths.sum())


def find_max(values: np.ndarray) -> int:
    return values.item(values.argmax())  # A third of the cost of `max` on a short array.


def segment_sum(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the sum of each segment of `values`. No segment may be empty."""
    return np.add.reduceat(values, compute_start_offsets(lengths))


def split_segments(lengths: np.ndarray, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Split each segment into parts of at most `max_length`. Return their lengths, and each segment's part count."""
    part_counts = -(-lengths // max_length)
    part_lengths = np.full(part_counts.sum(), max_length)
    part_lengths[part_counts.cumsum() - 1] = lengths - (part_counts - 1) * max_length
    return part_lengths, part_counts


@dataclass(frozen=True, slots=True)
class Ragged:
    ids: np.ndarray
    sentence_lengths: np.ndarray
    document_lengths: np.ndarray
    spans: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.document_lengths)

    @property
    def words_per_document(self) -> np.ndarray:
        return segment_sum(self.sentence_lengths, self.document_lengths)

    @classmethod
    def empty(cls, spans: bool) -> "Ragged":
        array = np.zeros(0, np.int64)
        return cls(array, array, array, array.reshape(0, 2) if spans else None)

    @classmethod
    def concatenate(cls, batches: Sequence["Ragged"]) -> "Ragged":
        if len(batches) == 1:
            return batches[0]
        parts = {name: [getattr(batch, name) for batch in batches] for name in cls.__slots__}
        return cls(**{name: np.concatenate(arrays) for name, arrays in parts.items() if arrays[0] is not None})

    def validate(self, vocab_size: int) -> None:
        """Reject a batch that would make a kernel read out of bounds."""
        if not len(self):
            raise ValueError("The batch has no documents.")
        if self.ids.dtype != np.int64 or self.ids.ndim != 1:
            raise ValueError(f"Word ids must be a flat int64 array, not {self.ids.ndim}-D {self.ids.dtype}.")
        for name, expected_total in (
            ("sentence_lengths", len(self.ids)),
            ("document_lengths", len(self.sentence_lengths)),
        ):
            lengths = getattr(self, name)
            if lengths.dtype != np.int64 or lengths.min() < 1 or lengths.sum() != expected_total:
                raise ValueError(
                    f"{name} must be int64, >= 1 and sum to {expected_total}; "
                    f"got {lengths.dtype}, min {lengths.min()}, sum {lengths.sum()}."
                )
        self.validate_ids(vocab_size)

    def validate_ids(self, vocab_size: int) -> None:
        if find_max(self.ids.view(np.uint64)) >= vocab_size:  # Unsigned, a negative id is huge.
            invalid_id = self.ids[(self.ids < 0) | (self.ids >= vocab_size)][0]
            raise IndexError(
                f"Word id {invalid_id} is outside the model's vocabulary of {vocab_size}. Use the model's own "
                "tokenizer, or call model.resize_token_embeddings(len(tokenizer)) after adding words."
            )

    def find_unique_ids(self, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `np.unique(ids, return_inverse=True)`, without its sort."""
        occurs = np.zeros(vocab_size, bool)
        occurs[self.ids] = True
        unique_ids, inverse = occurs.nonzero()[0], np.empty(vocab_size, np.int64)
        inverse[unique_ids] = np.arange(len(unique_ids))
        return unique_ids, inverse[self.ids]

    def split_long_sentences(self, max_length: int) -> "Ragged":
        """Split each sentence of more than `max_length` words into several."""
        if len(self.ids) <= max_length or find_max(self.sentence_lengths) <= max_length:
            return self
        lengths, part_counts = split_segments(self.sentence_lengths, max_length)
        return Ragged(self.ids, lengths, segment_sum(part_counts, self.document_lengths), self.spans)

    def select_words(self, mask: np.ndarray) -> "Ragged":
        """Return the words where `mask` is true. Each document must keep one."""
        lengths = segment_sum(mask.astype(np.int64), self.sentence_lengths)
        counts = segment_sum((lengths > 0).astype(np.int64), self.document_lengths)
        return Ragged(self.ids[mask], lengths[lengths > 0], counts, None if self.spans is None else self.spans[mask])

    def replace_documents(self, indices: list[int], replacements: "Ragged") -> "Ragged":
        """Return this batch with the documents at the ascending `indices` replaced by those of `replacements`."""
        if len(indices) == len(self):
            return replacements
        kept_runs = self._slice_documents([0, *(index + 1 for index in indices)], [*indices, len(self)])
        documents = replacements._slice_documents(range(len(indices)), range(1, len(indices) + 1))
        return Ragged.concatenate([kept_runs[0], *itertools.chain(*zip(documents, kept_runs[1:], strict=True))])

    def _slice_documents(self, starts: Iterable[int], ends: Iterable[int]) -> list["Ragged"]:
        sentence_offsets = compute_offsets(self.document_lengths)
        word_offsets = compute_offsets(self.sentence_lengths)[sentence_offsets]
        batches = []
        for start, end in zip(starts, ends, strict=True):
            words = slice(word_offsets[start], word_offsets[end])
            sentence_lengths = self.sentence_lengths[sentence_offsets[start] : sentence_offsets[end]]
            spans = None if self.spans is None else self.spans[words]
            batches.append(Ragged(self.ids[words], sentence_lengths, self.document_lengths[start:end], spans))
        return batches

    def compute_padded_indices(self, max_sentences: int, max_words: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat index of each sentence in [documents, sentences], and of each word in [..., words]."""
        sentence_indices = concatenate_ranges(np.arange(len(self)) * max_sentences, self.document_lengths)
        return sentence_indices, concatenate_ranges(sentence_indices * max_words, self.sentence_lengths)

    @classmethod
    def from_nested(cls, ids: np.ndarray, mask: np.ndarray) -> tuple["Ragged", np.ndarray, np.ndarray]:
        """Return the words of `ids` under `mask`, and their padded indices. An empty document becomes one `<unk>`."""
        document_count, max_sentences, max_words = ids.shape
        word_indices = np.flatnonzero(mask != 0)
        word_ids = ids.reshape(-1)[word_indices].astype(np.int64, copy=False)
        sentence_lengths = np.bincount(word_indices // max_words, minlength=document_count * max_sentences)
        document_lengths = np.count_nonzero(sentence_lengths.reshape(document_count, max_sentences), axis=1)
        if not document_lengths.all():
            empty_documents = np.flatnonzero(document_lengths == 0)
            first_words = empty_documents * max_sentences * max_words
            positions = word_indices.searchsorted(first_words)
            word_indices, word_ids = (
                np.insert(word_indices, positions, first_words),
                np.insert(word_ids, positions, UNK_ID),
            )
            document_lengths[empty_documents] = sentence_lengths[empty_documents * max_sentences] = 1
        sentence_indices = sentence_lengths.nonzero()[0]
        return cls(word_ids, sentence_lengths[sentence_indices], document_lengths), sentence_indices, word_indices
