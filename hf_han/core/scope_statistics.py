"""What a model stores to compute `out_of_scope`: about fifty numbers in `config.json`, and no text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

FEATURE_COUNT = 3


@dataclass(frozen=True)
class ScopeStatistics:
    """The score is `sigmoid(features @ weights + bias)`. `inference.scope` defines the features.

    A token's surprisal is a step function of its id, because the vocabulary is in descending order of frequency.
    """

    first_ids: list[int]  # Of each step, ascending from 0.
    surprisals: list[float]  # Of each step, less the mean of the documents in scope.
    prior_length: float  # At this many tokens, sampling doubles the variance of a document's mean surprisal.
    weights: list[float]
    bias: float

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ScopeStatistics":
        """Reject values that a hand-edited `config.json` may hold."""
        try:
            statistics = cls(**values)
            first_ids = statistics.first_ids
            numbers = [*statistics.surprisals, *statistics.weights, statistics.prior_length, statistics.bias]
            is_valid = (
                all(type(first_id) is int for first_id in first_ids)
                and first_ids == sorted({0, *first_ids})
                and first_ids[0] == 0
                and (len(statistics.surprisals), len(statistics.weights)) == (len(first_ids), FEATURE_COUNT)
                and all(map(math.isfinite, numbers))
                and statistics.prior_length >= 0
            )
        except (TypeError, OverflowError):
            is_valid = False
        if not is_valid:
            raise ValueError("scope_statistics is not as training wrote it. Restore it, or set it to null.")
        return statistics

    def build_surprisal_table(self, vocab_size: int) -> np.ndarray:
        """Return each id's surprisal, as float32."""
        boundaries = [min(first_id, vocab_size) for first_id in self.first_ids]
        return np.array(self.surprisals, np.float32).repeat(np.diff([*boundaries, vocab_size]))
