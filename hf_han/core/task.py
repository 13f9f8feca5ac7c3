"""What a model's outputs mean: the activation of its logits, and the decision on its scores."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

DEFAULT_THRESHOLD = 0.5


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    exp_logits = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    return exp_logits / np.add.reduce(exp_logits, -1, keepdims=True)


class Task(StrEnum):
    SINGLE = "single"
    MULTI = "multi"
    REGRESSION = "regression"

    @property
    def problem_type(self) -> str:
        """The task's name in a transformers config."""
        return "regression" if self is Task.REGRESSION else f"{self}_label_classification"

    @classmethod
    def from_problem_type(cls, problem_type: str | None, label_count: int) -> "Task":
        """Return the task whose activation the stock pipeline applies. It gives a single logit a sigmoid."""
        if problem_type == "regression":
            return cls.REGRESSION
        return cls.MULTI if problem_type == "multi_label_classification" or label_count == 1 else cls.SINGLE

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        """Return the scores of `logits` [documents, labels]: probabilities, or regression values."""
        if self is Task.REGRESSION:
            return logits
        return softmax(logits) if self is Task.SINGLE else sigmoid(logits)

    def predict_labels(self, scores: np.ndarray, thresholds: Sequence[float] | None = None) -> np.ndarray:
        """Return each document's class index, its boolean row in a multi-label task, or its regression value."""
        if self is Task.MULTI:
            return scores >= np.asarray(thresholds or DEFAULT_THRESHOLD)
        return scores.argmax(1) if self is Task.SINGLE else scores[:, 0]
