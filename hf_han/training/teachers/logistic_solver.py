"""Logistic and ridge regression by nonlinear conjugate gradients in the dual.

An iteration multiplies by the features and by their transpose once each, so they may be an implicit product.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from hf_han.core.task import Task

_ITERATIONS = 20
_MAX_LOGIT_STEP = 4.0  # Newton's step overshoots where the loss is nearly flat.
_INTERCEPT_KERNEL = 0.05  # Regularises the bias toward the prior logits.


def compute_prior_logits(task: Task, targets: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return the logits of the smoothed label frequencies. Regression targets are standardised."""
    if task is Task.REGRESSION:
        return np.zeros(targets.shape[1], np.float32)
    counts = row_weights @ targets + 0.5
    logits = np.log(counts / (row_weights.sum() + 1 - counts)) if task is Task.MULTI else np.log(counts)
    return (logits if task is Task.MULTI else logits - logits.mean()).astype(np.float32)


def solve_logistic_model(
    features: np.ndarray | LinearOperator, targets: np.ndarray, row_weights: np.ndarray, task: Task, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the bias that minimise `row_weights @ losses + penalty / 2 * |weights|²`."""
    prior = compute_prior_logits(task, targets, row_weights)
    if not len(targets):
        return np.zeros((features.shape[1], targets.shape[1]), np.float32), prior

    def apply_kernel(values: np.ndarray) -> np.ndarray:
        product = features @ (features.T @ (values - values.mean(0)))
        return product - product.mean(0) + _INTERCEPT_KERNEL * values.sum(0)

    # Labels are independent problems in a multi-label task, so each gets its own step.
    axis = 0 if task is Task.MULTI else None
    duals, direction, logit_direction, previous_gradient = np.zeros((4, *targets.shape), np.float32)
    logits, previous_norm = np.tile(prior, (len(targets), 1)), np.inf
    for _ in range(_ITERATIONS):
        scores = task.apply_activation(logits)
        gradient = row_weights[:, None] * (scores - targets) + penalty * duals
        kernel_gradient = apply_kernel(gradient)
        norm = (gradient * kernel_gradient).sum(axis)
        momentum = np.maximum(norm - (previous_gradient * kernel_gradient).sum(axis), 0) / (previous_norm + 1e-12)
        direction, logit_direction = momentum * direction - gradient, momentum * logit_direction - kernel_gradient
        hessian_product = row_weights[:, None] * _apply_hessian(task, scores, logit_direction)
        curvature = (hessian_product + penalty * direction) * logit_direction
        step = -(gradient * logit_direction).sum(axis) / np.maximum(curvature.sum(axis), 1e-12)
        max_step = _MAX_LOGIT_STEP / (abs(logit_direction).max(axis) + 1e-12)
        step = np.clip(step, -max_step, max_step)
        duals += step * direction
        logits += step * logit_direction
        previous_gradient, previous_norm = gradient, norm
    weights = features.T @ (duals - duals.mean(0))
    return weights, prior + _INTERCEPT_KERNEL * duals.sum(0) - (features @ weights).mean(0)


def _apply_hessian(task: Task, scores: np.ndarray, direction: np.ndarray) -> np.ndarray:
    if task is Task.SINGLE:
        return scores * (direction - np.vecdot(scores, direction)[:, None])
    return scores * (1 - scores) * direction if task is Task.MULTI else direction
