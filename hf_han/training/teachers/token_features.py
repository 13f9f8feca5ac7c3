"""Document features that are sums over tokens, so that a linear model on them is also a weight per token.

A document's features are `sublinear counts @ matrix / norm`, where `matrix` is [vocabulary, features].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import matmul

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.tokenization.rules import CONTINUATION_PREFIX, SPECIAL_TOKENS
from hf_han.training.teachers.linear import fit_weights, get_logit_scale
from hf_han.training.teachers.logistic_solver import solve_logistic_model
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.tfidf import HASH_MULTIPLIERS, MAX_WEIGHTS, TfidfVectorizer, count_tokens, damp_counts

_MAX_NGRAM_LENGTH, _CHARACTER_IDF_POWER = 5, 1.5
MAX_FEW_CLASSES = 24


@dataclass(frozen=True)
class TokenFeatures:
    """Sparse features. Their norm is computed as if no two tokens shared a feature."""

    name: str
    matrix: csr_array
    squared_norms: np.ndarray  # Of the rows of `matrix`.

    def compute_norms(self, counts: csr_array) -> np.ndarray:
        squares = counts.data**2 * self.squared_norms[counts.indices]
        return np.maximum(np.sqrt(np.add.reduceat(squares, counts.indptr[:-1])), 1)

    def factorize(self, counts: csr_array) -> tuple[csr_array, csr_array]:
        """Return two matrices whose product is the features. They involve only the tokens that occur in `counts`."""
        token_ids, columns = np.unique(counts.indices, return_inverse=True)
        values = counts.data / np.repeat(self.compute_norms(counts), np.diff(counts.indptr))
        return csr_array((values, columns, counts.indptr), (counts.shape[0], len(token_ids))), self.matrix[token_ids]

    def fit_weights(
        self, counts: csr_array, targets: np.ndarray, row_weights: np.ndarray, task: Task
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights [features, outputs] and the bias of a linear model on the sublinear `counts`."""
        left, right = map(aslinearoperator, self.factorize(counts))
        return solve_logistic_model(left @ right, targets, row_weights, task, _select_penalty(task, targets.shape[1]))


class WordFeatures(TokenFeatures):
    """TF-IDF of tokens, for an NBSVM."""

    @classmethod
    def from_sample(cls, sample: LinearSample) -> "WordFeatures":
        vocab_size = sample.vocab_size
        vectorizer = TfidfVectorizer.fit(sample.batch, vocab_size, 1, sample.targets.shape[1], idf_power=0.5)[0]
        columns = vectorizer.term_columns[:vocab_size] * sample.is_shared
        idf = vectorizer.idf[columns]
        return cls(
            "words", csr_array((idf, columns, np.arange(vocab_size + 1)), (vocab_size, len(vectorizer.idf))), idf**2
        )

    def fit_weights(
        self, counts: csr_array, targets: np.ndarray, row_weights: np.ndarray, task: Task
    ) -> tuple[np.ndarray, np.ndarray]:
        features, scale = matmul(*self.factorize(counts)), get_logit_scale(task, targets.shape[1])
        weights, bias = fit_weights(features, targets, row_weights, np.arange(len(targets)), task, naive_bayes=True)
        return weights * scale, bias * scale


class DenseFeatures(TokenFeatures):
    """The normalized sum of centred token embeddings."""

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, counts: csr_array) -> "DenseFeatures":
        totals = counts.sum(0)
        return cls("word vectors", vectors - totals @ vectors / totals.sum(), np.zeros(0))

    def compute_norms(self, counts: csr_array) -> np.ndarray:
        return np.linalg.norm(counts @ self.matrix, axis=1) + np.float32(1e-6)

    def fit_weights(
        self, counts: csr_array, targets: np.ndarray, row_weights: np.ndarray, task: Task
    ) -> tuple[np.ndarray, np.ndarray]:
        return solve_logistic_model(
            matmul(*self.factorize(counts)), targets, row_weights, task, _select_penalty(task, targets.shape[1])
        )


def build_token_features(
    sample: LinearSample, tokens: Sequence[str] | None, token_vectors: np.ndarray | None
) -> list[TokenFeatures]:
    """Return the features of words, then of characters if there are `tokens`, then of `token_vectors`."""
    members: list[TokenFeatures] = [WordFeatures.from_sample(sample)]
    if tokens:
        members.append(_build_character_features(tokens, sample))
    if token_vectors is not None:
        members.append(DenseFeatures.from_vectors(token_vectors, sample.damped_counts))
    return members


def _build_character_features(tokens: Sequence[str], sample: LinearSample) -> TokenFeatures:
    """Return the TF-IDF of each token's character n-grams, with a space at each word boundary."""
    texts = [
        "" if token in SPECIAL_TOKENS else f" {token} ".removeprefix(f" {CONTINUATION_PREFIX}") for token in tokens
    ]
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.uint64)
    token_ids = np.repeat(np.arange(len(texts)), [*map(len, texts)])
    hashes, rows, keys = codes, [], []
    for offset in range(1, _MAX_NGRAM_LENGTH):
        hashes = hashes[:-1] * HASH_MULTIPLIERS[0] + codes[offset:]
        is_inside = token_ids[offset:] == token_ids[:-offset]
        rows.append(token_ids[offset:][is_inside])
        keys.append(hashes[is_inside])
    unique_keys, columns = np.unique(np.concatenate(keys), return_inverse=True)
    entries = np.ones(len(columns), np.float32), (np.concatenate(rows).astype(np.int32), columns.astype(np.int32))
    matrix = csr_array(entries, shape=(len(tokens), len(unique_keys)))
    # The sum over tokens bounds the document frequency, which would take a product of two large matrices.
    document_count, output_count = sample.targets.shape
    token_frequencies = np.bincount(sample.counts.indices, minlength=len(tokens))
    token_frequencies = np.where(sample.is_shared, token_frequencies, token_frequencies > 0)
    frequencies = np.minimum(token_frequencies @ matrix, document_count)
    kept = np.argsort(-frequencies, kind="stable")[
        : min(np.count_nonzero(frequencies >= 2), MAX_WEIGHTS // output_count)
    ]
    idf = (np.log((1 + document_count) / (1 + frequencies[kept])) + 1) ** _CHARACTER_IDF_POWER
    matrix = csr_array(matrix[:, kept] * idf.astype(np.float32))
    return TokenFeatures("character n-grams", matrix, matrix.power(2).sum(1))


def _select_penalty(task: Task, output_count: int) -> float:
    """Many classes have few rows each, and need larger weights to tell them apart."""
    if task is Task.REGRESSION:
        return 1.0
    return 0.3 if output_count <= MAX_FEW_CLASSES else 0.1


@dataclass(frozen=True)
class TokenModel:
    """A linear model on `TokenFeatures`, and a `Teacher`."""

    features: TokenFeatures
    weights: np.ndarray
    bias: np.ndarray

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        return self.score_counts(damp_counts(count_tokens(batch, self.features.matrix.shape[0])))

    def score_counts(self, counts: csr_array) -> np.ndarray:
        left, right = self.features.factorize(counts)
        return left @ (right @ self.weights) + self.bias
