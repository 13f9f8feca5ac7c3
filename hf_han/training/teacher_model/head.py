"""A linear head on a teacher's frozen outputs."""

from dataclasses import dataclass

import numpy as np

from hf_han.core.task import Task
from hf_han.evaluation.calibration import Calibration
from hf_han.training.folds import FOLD_COUNT
from hf_han.training.teachers.logistic_solver import solve_logistic_model
from hf_han.training.teachers.stacking import StackWeights

_PENALTIES = (3, 1, 0.3, 0.1, 0.03)


@dataclass(frozen=True)
class Head:
    weights: np.ndarray
    bias: np.ndarray

    def compute_logits(self, outputs: np.ndarray) -> np.ndarray:
        return outputs @ self.weights + self.bias


def fit_head(outputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray, task: Task, penalty: float) -> Head:
    # Some encoders put all texts in a narrow cone. With a unit variance, one range of penalties suits them all.
    count = max(len(outputs), 1)  # A fold can hold all rows.
    mean = outputs.sum(0) / count
    scale = np.linalg.norm(outputs - mean) / count**0.5 + np.float32(1e-9)
    weights, bias = solve_logistic_model((outputs - mean) / scale, targets, row_weights, task, penalty)
    return Head(weights / scale, bias - mean @ weights / scale)


def fit_heads(
    outputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray, folds: np.ndarray, task: Task
) -> tuple[Head, list[Head]]:
    """Return a head fitted on all rows, and one fitted without each fold, with the best out-of-fold penalty."""
    fold_rows = [np.flatnonzero(folds == fold) for fold in range(FOLD_COUNT)]

    def fit_rows(mask: np.ndarray | slice, penalty: float) -> Head:
        return fit_head(outputs[mask], targets[mask], row_weights[mask], task, penalty)

    def compute_loss(heads: list[Head]) -> float:
        """The stack rescales the logits, so a penalty is not judged by its confidence."""
        logits = np.concatenate(
            [head.compute_logits(outputs[rows]) for head, rows in zip(heads, fold_rows, strict=True)]
        )
        labels = targets[np.concatenate(fold_rows)], row_weights[np.concatenate(fold_rows)]
        logits = StackWeights.fit(task, [logits], *labels).combine_logits([logits])
        return Calibration.fit(task, logits, *labels).losses.sum()

    fold_heads = {penalty: [fit_rows(folds != fold, penalty) for fold in range(FOLD_COUNT)] for penalty in _PENALTIES}
    penalty = min(fold_heads, key=lambda penalty: compute_loss(fold_heads[penalty]))
    return fit_rows(slice(None), penalty), fold_heads[penalty]
