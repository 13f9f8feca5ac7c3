"""The cross-validation folds of the linear features."""

import numpy as np

FOLD_COUNT = 5
HELD_OUT_FOLD = FOLD_COUNT  # The validation rows, on which only the refit's features are fitted.
NO_FOLD = -1  # Rows that every model is fitted on.


def assign_folds(targets: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold, stratified by class. Rows of one group share a fold."""
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    targets = targets[first_rows]
    order = np.lexsort([rng.random(len(first_rows)), targets.argmax(1) if targets.ndim == 2 else targets])
    return (order.argsort() % FOLD_COUNT)[group_indices]
