"""Which documents a filter keeps. `hf-han predict --keep` and `HANFilter` share this rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.labels import Label, LabelSet
from hf_han.core.task import Task
from hf_han.inference.prediction import Prediction, validate_threshold


@dataclass(frozen=True)
class KeepRule:
    """Keep a document if a class in `label_indices` scores at least `threshold`, or without one, is predicted."""

    label_indices: tuple[int, ...]  # (0,) in a regression, whose value is its only score.
    threshold: float | None

    @classmethod
    def from_labels(cls, label_set: LabelSet, keep: Sequence[Label], threshold: float | None) -> Self:
        keep_option, threshold_option = format_option("keep"), format_option("threshold")
        if label_set.task is Task.REGRESSION:
            if keep or threshold is None or not math.isfinite(threshold):
                raise ValueError(
                    f"This model predicts a value. Give the lowest one to keep as {threshold_option}, "
                    f"without {keep_option}."
                )
            return cls((0,), threshold)
        if not keep:
            raise ValueError(f"This model predicts labels. Name those to keep with {keep_option}.")
        validate_threshold(label_set.task, threshold)
        return cls(tuple(sorted(set(map(label_set.get_index, keep)))), threshold)

    def compute_scores(self, prediction: Prediction) -> np.ndarray:
        """Return each document's highest score among `label_indices`."""
        return prediction.scores[:, self.label_indices].max(1)

    def select_rows(self, prediction: Prediction) -> np.ndarray:
        """Return whether each document is kept. A blank one never is."""
        if self.threshold is not None:
            is_kept = self.compute_scores(prediction) >= self.threshold
        elif prediction.spec.task is Task.MULTI:
            is_kept = prediction.decisions[:, self.label_indices].any(1)
        else:
            is_kept = np.isin(prediction.decisions, self.label_indices) & ~prediction.is_abstained
        return is_kept if prediction.is_blank is None else is_kept & ~prediction.is_blank
