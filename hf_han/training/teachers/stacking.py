"""Stacking (Wolpert, 1992): weight several models by their loss on rows that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.evaluation.losses import compute_losses
from hf_han.training.teachers.logistic_solver import compute_prior_logits
from hf_han.training.teachers.protocol import Teacher

_MAX_WEIGHT = 4.0
_PENALTY = 1.0  # Toward the plain mean, which matters only with few rows.
_MAX_LOGITS = 1_000_000


@dataclass(frozen=True)
class StackWeights:
    """The stack's logits are `weights @ logits of the members + bias`."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(
        cls, task: Task, member_logits: Sequence[np.ndarray], targets: np.ndarray, row_weights: np.ndarray
    ) -> "StackWeights":
        """Each member has the prior in its logits, so the bias is a free multiple of the prior plus a constant."""
        member_count, stride = len(member_logits), max(-(-targets.size // _MAX_LOGITS), 1)
        bias_terms = np.stack([compute_prior_logits(task, targets, row_weights), np.ones(targets.shape[1], np.float32)])
        inputs, expected = (
            torch.tensor(np.stack([logits[::stride] for logits in member_logits])).double(),
            torch.tensor(targets[::stride]).double(),
        )
        start = np.append(np.full(member_count, 1 / member_count), [0, 0])

        @torch.enable_grad()
        def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(values, requires_grad=True)
            logits = torch.tensordot(parameters[:-2], inputs, 1) + parameters[-2:] @ torch.tensor(bias_terms).double()
            loss = (
                compute_losses(task, logits, expected) @ torch.tensor(row_weights[::stride]).double()
                + _PENALTY * (parameters - torch.tensor(start)).square().sum()
            )
            loss = loss / max(len(expected), 1)
            return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

        bounds = [(0, _MAX_WEIGHT)] * member_count + [(None, None)] * 2
        optimum = minimize(
            compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5
        ).x.astype(np.float32)
        return cls(optimum[:-2], optimum[-2:] @ bias_terms)

    def combine_logits(self, member_logits: Sequence[np.ndarray]) -> np.ndarray:
        return sum((weight * logits for weight, logits in zip(self.weights, member_logits, strict=True)), self.bias)


@dataclass(frozen=True)
class StackedTeacher:
    members: Sequence[Teacher]
    stack: StackWeights

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        return self.stack.combine_logits([member.compute_logits(batch) for member in self.members])
