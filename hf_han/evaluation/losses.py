"""The loss that training minimises, and that calibration and epoch selection measure."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hf_han.core.task import Task

_MAX_SUMMED_LABELS = 50  # With more labels, a multi-label loss is scaled down to that of this many.


def compute_losses(task: Task, logits: Tensor, targets: Tensor) -> Tensor:
    """Return each document's loss. `logits` and `targets` are [documents, outputs]."""
    if task is Task.SINGLE:
        return F.cross_entropy(logits, targets, reduction="none")
    if task is Task.REGRESSION:
        return F.mse_loss(logits, targets, reduction="none")[:, 0]
    label_losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return label_losses.mean(1) * min(logits.shape[1], _MAX_SUMMED_LABELS)


def is_significantly_worse(losses: np.ndarray, best_losses: np.ndarray) -> bool:
    """Whether the mean loss rose by more than its standard error. On few rows, smaller changes are noise."""
    differences = losses - best_losses
    return len(differences) > 1 and differences.mean() > differences.std(ddof=1) / len(differences) ** 0.5
