"""The labelled rows on which the linear models are fitted."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.folds import HELD_OUT_FOLD
from hf_han.training.teachers.tfidf import count_tokens, damp_counts


@dataclass(frozen=True)
class LinearSample:
    batch: Ragged
    targets: np.ndarray  # From `Objective.encode_targets`.
    weights: np.ndarray
    folds: np.ndarray  # The held-out rows, if any, come last.
    task: Task
    is_shared: np.ndarray  # Per token: whether a model may have a weight that depends on its occurrences.

    @property
    def vocab_size(self) -> int:
        return len(self.is_shared)

    @functools.cached_property
    def counts(self) -> csr_array:
        return count_tokens(self.batch, self.vocab_size)

    @functools.cached_property
    def damped_counts(self) -> csr_array:
        return damp_counts(self.counts)

    @functools.cached_property
    def training_rows(self) -> "LinearSample":
        row_indices = np.flatnonzero(self.folds != HELD_OUT_FOLD)
        batch = TokenizedDataset.from_ragged(self.batch).select_documents(row_indices)
        targets, weights, folds = (array[row_indices] for array in (self.targets, self.weights, self.folds))
        return LinearSample(batch, targets, weights, folds, self.task, self.is_shared)
