"""`out_of_scope`: how unlike the training documents a document is, from its tokens and its scores.

surprisal     the mean negative log frequency of its tokens in training: high in another language or subject
margin        the top log probability less the mean of all classes': low if no class fits
standardized  the margin divided by the log probabilities' deviation: low if several classes fit a little
"""

import operator
from typing import Any

import numpy as np

from hf_han.core.ragged import Ragged, segment_sum
from hf_han.core.scope_statistics import ScopeStatistics
from hf_han.core.texts import is_blank
from hf_han.inference.unknown_words import compute_unknown_rates

_MIN_PROBABILITY, _MIN_VARIANCE = 1e-30, 1e-6
_MIN_CONTIGUOUS_CLASSES = 32


def compute_scope_features(
    surprisal_sums: Any, token_counts: Any, prior_length: float, scores: np.ndarray
) -> list[Any]:
    """Return an array for each feature, or a scalar for the `scores` [labels] of one document.

    The margins are omitted where they are constant: both with one output, and the second with two.
    """
    # The mean of few tokens varies more, so it is divided by its standard deviation at that length.
    features = [surprisal_sums / (token_counts * (token_counts + prior_length)) ** 0.5]
    if (class_count := scores.shape[-1]) > 1:
        # NumPy reduces a contiguous axis one row at a time, so a short one is transposed.
        logs = np.maximum(scores.T, _MIN_PROBABILITY, order="C" if class_count < _MIN_CONTIGUOUS_CLASSES else "F")
        np.log(logs, out=logs)
        logs -= np.add.reduce(logs) / class_count
        features.append(np.maximum.reduce(logs))
        if class_count > 2:
            features.append(features[1] / (np.vecdot(logs.T, logs.T) / class_count + _MIN_VARIANCE) ** 0.5)
    return features


class ScopeScorer:
    """Computes the fields of a `Prediction` that follow `scores`. Without `statistics`, it omits `out_of_scope`."""

    def __init__(self, statistics: ScopeStatistics | None, vocab_size: int) -> None:
        self._statistics = statistics
        self.surprisals = statistics.build_surprisal_table(vocab_size) if statistics else np.zeros(0, np.float32)

    def score_documents(self, ids: np.ndarray, token_counts: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each document's `out_of_scope`. `ids` are the tokens of all documents."""
        return self._score_sums(segment_sum(self.surprisals.take(ids), token_counts), token_counts, scores)

    def _score_sums(self, surprisal_sums: Any, token_counts: Any, scores: np.ndarray) -> Any:
        assert self._statistics
        features = compute_scope_features(surprisal_sums, token_counts, self._statistics.prior_length, scores)
        logits = sum(map(operator.mul, self._statistics.weights, features), self._statistics.bias)
        return np.tanh(logits / 2) / 2 + 0.5  # The sigmoid, in operations that NumPy vectorizes.

    def describe_batch(
        self, scores: np.ndarray, texts: list[str], batch: Ragged, kinds: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return `scores`, `is_blank`, `unknown_rate` and `out_of_scope`."""
        token_counts, is_blank_text = batch.words_per_document, np.zeros(len(scores), bool)
        for index in (token_counts == 1).nonzero()[0].tolist():  # A blank text is one `<unk>`.
            is_blank_text[index] = is_blank(texts[index])
        arrays = scores, is_blank_text, compute_unknown_rates(kinds, token_counts)
        if self._statistics is None:
            return arrays
        return *arrays, np.maximum(self.score_documents(batch.ids, token_counts, scores), is_blank_text)

    def describe_text(self, scores: np.ndarray, totals: list[float]) -> tuple[np.ndarray, ...]:
        """`describe_batch` for the results of a `TextScorer`."""
        unknown_count, word_count, token_count, surprisal_sum = totals
        arrays = scores, np.zeros(1, bool), np.array([unknown_count / word_count])
        if self._statistics is None:
            return arrays
        return *arrays, np.array([self._score_sums(surprisal_sum, token_count, scores[0])])
