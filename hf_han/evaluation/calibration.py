"""Temperature scaling with a bias term, and the decision thresholds of a multi-label model."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from hf_han.core.task import DEFAULT_THRESHOLD, Task
from hf_han.evaluation.losses import compute_losses

_L2_PENALTY = 4.0  # Keeps the logits nearly unchanged if the rows are few, or all classified correctly.
# With many classes, log loss alone lets a few mislabelled rows make every prediction underconfident.
_BRIER_WEIGHT = 4.0
_MAX_LOGITS = 2_000_000
_MIN_THRESHOLD = 0.02


@dataclass(frozen=True)
class Calibration:
    """The map `logits * scale + shift`, and each fitted document's loss after it."""

    scale: float = 1.0
    shift: float = 0.0
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def fit(
        cls, task: Task, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
    ) -> "Calibration":
        """`targets` has the shape of `logits`. Single-label rows of an unknown class, which are all 0, are ignored."""
        row_indices = np.flatnonzero(targets.any(1)) if task is Task.SINGLE else np.arange(len(targets))
        row_indices = row_indices[:: -(-logits.size // _MAX_LOGITS)]
        inputs, expected = (torch.tensor(array[row_indices], dtype=torch.float64) for array in (logits, targets))
        row_weights = torch.ones(len(inputs)) if weights is None else torch.tensor(weights[row_indices])

        def scale_logits(parameters: Tensor) -> Tensor:
            return inputs * parameters[0].exp() + parameters[1]

        @torch.enable_grad()
        def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(values, requires_grad=True)
            outputs = scale_logits(parameters)
            losses = compute_losses(task, outputs, expected)
            if task is Task.SINGLE and logits.shape[1] > 2:
                losses = losses + _BRIER_WEIGHT * (outputs.softmax(1) - expected).square().sum(1)
            loss = ((losses * row_weights).sum() + _L2_PENALTY * parameters.square().sum()) / max(len(row_indices), 1)
            return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

        bounds = [(-3, 3), (-10, 10)]  # Of the scale's logarithm, and of the shift.
        optimum = minimize(compute_loss_and_gradient, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds).x
        losses = compute_losses(task, scale_logits(torch.tensor(optimum)), expected) * row_weights
        return cls(float(np.exp(optimum[0])), float(optimum[1]), losses.numpy())

    def scale_logits(self, logits: np.ndarray) -> np.ndarray:
        return logits * self.scale + self.shift


def select_thresholds(probabilities: np.ndarray) -> list[float]:
    """Return each label's threshold: the geometric mean of the best for micro-F1 and the best for its own F1."""
    shared = select_threshold(probabilities)
    return [(shared * select_threshold(column)) ** 0.5 for column in probabilities.T]


def select_threshold(probabilities: np.ndarray) -> float:
    """Return the threshold with the best expected micro-F1 under calibrated `probabilities`.

    The F1 that is measured against the labels would have a higher variance.
    """
    descending = np.sort(probabilities, axis=None)[::-1]
    expected_f1 = 2 * descending.cumsum(dtype=float) / (np.arange(1, len(descending) + 1) + descending.sum(dtype=float))
    return float(np.clip(expected_f1.max() / 2, _MIN_THRESHOLD, DEFAULT_THRESHOLD))
