"""Tokenized documents. The word ids are memory-mapped, so disk space bounds their size."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hf_han.core.parallel import parallel_map
from hf_han.core.ragged import Ragged, compute_offsets, concatenate_ranges, segment_sum
from hf_han.core.texts import split_into_chunks
from hf_han.data import iter_chunks
from hf_han.model.tokenization_han import HANTokenizer

_CHARACTERS_PER_CHUNK, _WORDS_PER_CHUNK = 8_000_000, 60_000


@dataclass(frozen=True)
class TokenizedDataset:
    ids: np.ndarray
    sentence_offsets: np.ndarray  # Into `ids`.
    document_offsets: np.ndarray  # Into `sentence_offsets`.

    @classmethod
    def from_texts(
        cls, tokenizer: HANTokenizer, texts: pa.ChunkedArray, id_map: np.ndarray | None = None
    ) -> "TokenizedDataset":
        dtype = np.min_scalar_type(len(tokenizer))
        sentence_lengths, document_lengths = [], []
        # The file is unlinked, so it is freed with its mapping even if the process is killed.
        with tempfile.TemporaryFile(prefix="hf-han-") as file:
            for array in iter_chunks(texts):
                for chunk in split_into_chunks(array, _CHARACTERS_PER_CHUNK):
                    batch = tokenizer.encode_ragged(array[chunk])
                    file.write((batch.ids if id_map is None else id_map[batch.ids]).astype(dtype).data)
                    sentence_lengths.append(batch.sentence_lengths.astype(np.int32))
                    document_lengths.append(batch.document_lengths)
            file.flush()
            ids = np.asarray(np.memmap(file, dtype, "r"))
        return cls(ids, *(compute_offsets(np.concatenate(lengths)) for lengths in (sentence_lengths, document_lengths)))

    @classmethod
    def from_ragged(cls, batch: Ragged) -> "TokenizedDataset":
        return cls(batch.ids.astype(np.int32), *map(compute_offsets, (batch.sentence_lengths, batch.document_lengths)))

    def __len__(self) -> int:
        return len(self.document_offsets) - 1

    @property
    def word_counts(self) -> np.ndarray:
        return np.diff(self.sentence_offsets[self.document_offsets])

    def select_documents(self, row_indices: np.ndarray) -> Ragged:
        return self._select_sentences(self.document_offsets[row_indices], self.document_offsets[row_indices + 1])

    def sample_windows(self, row_indices: np.ndarray, word_count: np.ndarray | int, rng: np.random.Generator) -> Ragged:
        """Return consecutive sentences of about `word_count` words from each document, or all of a shorter one."""
        first_sentence, end_sentence = self.document_offsets[row_indices], self.document_offsets[row_indices + 1]
        start, end = self.sentence_offsets[first_sentence], self.sentence_offsets[end_sentence]
        # The window is clamped to the document, so that its first and last words are not undersampled.
        center = start + rng.random(len(row_indices)) * (end - start)
        window_start = np.maximum(np.minimum(center - word_count / 2, end - word_count), start).astype(np.int64)
        return self._select_sentences(
            self.sentence_offsets.searchsorted(window_start, "right") - 1,
            np.minimum(self.sentence_offsets.searchsorted(window_start + word_count), end_sentence),
        )

    def _select_sentences(self, starts: np.ndarray, ends: np.ndarray) -> Ragged:
        """Return one document for each range [start, end) of sentence indices."""
        sentence_indices = concatenate_ranges(starts, ends - starts)
        lengths = self.sentence_offsets[sentence_indices + 1] - self.sentence_offsets[sentence_indices]
        word_indices = concatenate_ranges(self.sentence_offsets[starts], segment_sum(lengths, ends - starts))
        return Ragged(self.ids[word_indices].astype(np.int64), lengths, ends - starts)

    def iter_row_chunks(self, word_count: int, row_indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield `row_indices`, by default all, in consecutive chunks of about `word_count` words."""
        row_indices = np.arange(len(self)) if row_indices is None else row_indices
        chunk_indices = self.word_counts[row_indices].cumsum() // word_count
        for start, end in pairwise([*np.flatnonzero(np.diff(chunk_indices, prepend=-1)), len(row_indices)]):
            yield row_indices[start:end]

    def map_batches(
        self, function: Callable[[Ragged], np.ndarray], row_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the concatenated results of `function` on the documents, in bounded memory and on all threads."""
        chunks = list(self.iter_row_chunks(_WORDS_PER_CHUNK, row_indices))
        return np.concatenate(parallel_map(lambda chunk: function(self.select_documents(chunk)), chunks))

    def sample_rows(self, max_words: int, max_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Return sorted random row indices: at most `max_rows`, and at most one document beyond `max_words`."""
        row_indices = rng.permutation(len(self))[:max_rows]
        return np.sort(row_indices[: self.word_counts[row_indices].cumsum().searchsorted(max_words) + 1])
