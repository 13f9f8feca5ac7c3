"""Training targets, in one form for all three tasks: float32, [documents, outputs]."""

from dataclasses import dataclass

import numpy as np

from hf_han.core.labels import LabelSet
from hf_han.core.task import Task


@dataclass(frozen=True)
class Objective:
    """A regression is trained on standardised values; `mean` and `std` are folded into the classifier afterwards."""

    label_set: LabelSet
    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def fit(cls, label_set: LabelSet, targets: np.ndarray) -> "Objective":
        if label_set.task is not Task.REGRESSION:
            return cls(label_set)
        return cls(label_set, float(targets.mean(dtype=float)), float(targets.std(dtype=float)) or 1.0)

    @property
    def task(self) -> Task:
        return self.label_set.task

    @property
    def output_count(self) -> int:
        return len(self.label_set.classes) or 1

    def encode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return `Split.training_targets` as rows of probabilities, or as standardised values."""
        if self.task is Task.SINGLE and targets.ndim == 1:
            targets = targets[:, None] == np.arange(self.output_count)
        elif self.task is Task.REGRESSION:
            targets = (targets.reshape(-1, 1) - self.mean) / self.std
        return targets.astype(np.float32)

    def decode_targets(self, encoded: np.ndarray) -> np.ndarray:
        """Return the result of `encode_targets` in the form of `Split.soft_targets`."""
        return encoded * np.float32(self.std) + np.float32(self.mean)

    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        """Return probabilities, or regression values on the scale of the labels."""
        return self.task.apply_activation(logits) * self.std + self.mean


def count_class_rows(task: Task, targets: np.ndarray, class_count: int) -> np.ndarray:
    return targets.sum(0) if task is Task.MULTI else np.bincount(targets[targets >= 0], minlength=class_count)
