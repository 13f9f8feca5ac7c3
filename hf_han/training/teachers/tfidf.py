"""TF-IDF features of word n-grams, computed from word ids."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hf_han.core.ragged import UNK_ID, Ragged, compute_offsets

MAX_WEIGHTS = 20_000_000  # Of a linear model: features times outputs.
HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def count_ngrams(batch: Ragged, vocab_size: int, order: int = 1, hash_bits: int = 0) -> csr_array:
    """Return [documents, terms]: a column for each word, then 2**hash_bits for the hashes of longer n-grams."""
    offsets = compute_offsets(batch.words_per_document)
    terms = np.empty((len(batch.ids), order), np.int32)
    terms[:, 0] = hashes = ids = batch.ids.view(np.uint64)
    for length in range(1, order):
        hashes = np.roll(hashes, 1)
        hashes[offsets[:-1]] = 0  # No n-gram crosses a document boundary.
        hashes = (hashes + np.uint64(length)) * HASH_MULTIPLIERS[0] + ids
        terms[:, length] = (hashes * HASH_MULTIPLIERS[1] >> np.uint64(64 - hash_bits)) + np.uint64(vocab_size)
    entries = np.ones(terms.size, np.float32), terms.ravel(), (offsets * order).astype(np.int32)
    counts = csr_array(entries, shape=(len(batch), vocab_size + 2**hash_bits))
    counts.sum_duplicates()
    return counts


def count_tokens(batch: Ragged, vocab_size: int) -> csr_array:
    """Return the number of occurrences, [documents, vocabulary]."""
    counts = count_ngrams(batch, vocab_size)
    return csr_array((counts.data, counts.indices, counts.indptr), shape=(len(batch), vocab_size))


def damp_counts(counts: csr_array) -> csr_array:
    """Return sublinear term frequencies."""
    return csr_array((1 + np.log(counts.data), counts.indices, counts.indptr), shape=counts.shape)


@dataclass(frozen=True)
class TfidfVectorizer:
    """Sublinear, L2-normalised TF-IDF of the terms that occur in at least two documents."""

    vocab_size: int
    order: int
    hash_bits: int
    term_columns: np.ndarray  # Unused terms share column 0, whose IDF is 0.
    idf: np.ndarray

    @classmethod
    def fit(
        cls, batch: Ragged, vocab_size: int, order: int, output_count: int, idf_power: float
    ) -> tuple["TfidfVectorizer", csr_array]:
        """Return the vectorizer of `batch`, and its term counts."""
        hash_bits = min((4 * len(batch.ids)).bit_length(), 24) if order > 1 else 0
        counts = count_ngrams(batch, vocab_size, order, hash_bits)
        document_frequency = np.bincount(counts.indices, minlength=counts.shape[1])
        document_frequency[UNK_ID] = 0
        terms = np.flatnonzero(document_frequency >= 2)
        terms = terms[np.argsort(-document_frequency[terms], kind="stable")[: MAX_WEIGHTS // output_count]]
        term_columns = np.zeros(counts.shape[1], np.int32)
        term_columns[terms] = np.arange(1, len(terms) + 1)
        idf = (np.log((1 + len(batch)) / (1 + document_frequency[terms])) + 1) ** idf_power
        return cls(vocab_size, order, hash_bits, term_columns, np.append(0, idf).astype(np.float32)), counts

    def transform_counts(self, counts: csr_array) -> tuple[csr_array, np.ndarray]:
        """Return the features of the term `counts`, and the norm that each row was divided by."""
        columns = self.term_columns[counts.indices]
        values = damp_counts(counts).data * self.idf[columns]
        norms = np.maximum(np.sqrt(np.add.reduceat(values**2, counts.indptr[:-1])), 1)
        values /= np.repeat(norms, np.diff(counts.indptr))
        features = csr_array((values, columns, counts.indptr.copy()), shape=(counts.shape[0], len(self.idf)))
        features.eliminate_zeros()
        return features, norms

    def transform(self, batch: Ragged) -> csr_array:
        return self.transform_counts(count_ngrams(batch, self.vocab_size, self.order, self.hash_bits))[0]
