"""Linear SVMs and ridge regression for all classes at once, by dual coordinate descent (Hsieh et al., 2008).

It solves what scikit-learn's `LinearSVC` solves, but reads the data once for all classes, scales the features per
class, and releases the GIL.
"""

import numpy as np
from scipy.sparse import csr_array

from hf_han.kernels.jit import jit_kernel

_RIDGE = np.float32(0.5)  # 1 / 2C, for C = 1.
_MIN_HINGE_TARGET = 0.9  # An uncertain soft label is fitted from both sides.
_MAX_EPOCHS, _TOLERANCE = 15, 0.02


@jit_kernel
def _run_epoch(
    row_offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    targets: np.ndarray,
    is_hinge: bool,
    gains: np.ndarray,
    ridges: np.ndarray,
    curvature: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    scores: np.ndarray,
) -> np.float32:
    """Update the duals of each row in `order`, and return the largest violation of the optimality conditions."""
    output_count, max_violation = len(bias), np.float32(0)
    for row in order:
        for k in range(output_count):
            scores[k] = bias[k]
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            column, value = columns[entry], values[entry]
            for k in range(output_count):
                scores[k] += value * weights[column, k]
        for k in range(output_count):
            step = (targets[row, k] - scores[k] - ridges[row] * duals[row, k]) / curvature[row, k]
            if is_hinge and abs(targets[row, k]) > _MIN_HINGE_TARGET and (duals[row, k] + step) * targets[row, k] < 0:
                step = -duals[row, k]
            if step != 0:
                max_violation = max(max_violation, abs(step) * curvature[row, k])
                duals[row, k] += step
                bias[k] += step
                for entry in range(row_offsets[row], row_offsets[row + 1]):
                    weights[columns[entry], k] += step * values[entry] * gains[columns[entry], k]
    return max_violation


def solve_linear_model(
    features: csr_array,
    targets: np.ndarray,
    row_weights: np.ndarray,
    row_indices: np.ndarray,
    is_hinge: bool,
    gains: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [features, outputs] and the bias, fitted on `row_indices`.

    `targets` are [rows, outputs]: in [-1, 1] for the squared hinge loss, else any values. The penalty of a weight is
    `weight**2 / gain`.
    """
    ridges = _RIDGE / row_weights
    curvature = features.power(2) @ gains + 1 + ridges[:, None]
    weights, duals = np.zeros_like(gains), np.zeros_like(targets)
    bias, scores = np.zeros((2, targets.shape[1]), np.float32)
    matrix, rng = (features.indptr, features.indices, features.data), np.random.default_rng(0)
    for _ in range(_MAX_EPOCHS):
        order = rng.permutation(row_indices)
        state = duals, weights, bias, scores
        if _run_epoch(*matrix, order, targets, is_hinge, gains, ridges, curvature, *state) < _TOLERANCE:
            break
    return weights, bias
