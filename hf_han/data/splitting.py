"""Select the rows to hold out for validation. A group, which includes near-duplicates, is never divided."""

import numpy as np

from hf_han.data.records import MAX_HELD_OUT_ROWS
from hf_han.tokenization.duplicates import label_components

_REGRESSION_STRATUM_COUNT = 10


def select_held_out_rows(targets: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return the mask of a stratified sample that leaves every class a training row; all false if there is none."""
    group_ids = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_ids)
    rows_by_group = np.argsort(group_ids, kind="stable")
    starts = np.cumsum(sizes) - sizes
    strata = _assign_strata(targets)
    target_count = min(MAX_HELD_OUT_ROWS, max(1, round(fraction * len(targets))))
    class_count = int(strata.max()) + 1
    spare_counts = _count_classes(targets, class_count) - 1
    is_held_out = np.zeros(len(targets), bool)

    def try_hold_out(group: int) -> bool:
        row_indices = rows_by_group[starts[group] : starts[group] + sizes[group]]
        counts = _count_classes(targets[row_indices], class_count)
        if is_held_out[row_indices[0]] or (counts > np.maximum(spare_counts, 0)).any():
            return False
        spare_counts[:] -= counts
        is_held_out[row_indices] = True
        return True

    held_out_count = 0
    for group in _shuffle_stratified(strata[rows_by_group[starts]], sizes, seed).tolist():
        if held_out_count + sizes[group] <= target_count and try_hold_out(group):
            held_out_count += sizes[group]
        if held_out_count == target_count:
            return is_held_out
    # The groups are too large to reach `target_count` exactly, so exceed it by as little as possible.
    for group in np.argsort(sizes, kind="stable").tolist():
        if 2 * held_out_count >= target_count or held_out_count + sizes[group] > MAX_HELD_OUT_ROWS:
            break
        held_out_count += sizes[group] * try_hold_out(group)
    return is_held_out


def merge_groups(cluster_ids: np.ndarray, user_groups: np.ndarray | None) -> np.ndarray:
    """Return each row's connected component, numbered from 0, where rows are linked by an equal cluster or group."""
    cluster_ids = np.unique(cluster_ids, return_inverse=True)[1]
    if user_groups is None:
        return cluster_ids
    group_nodes = user_groups + len(cluster_ids)
    labels = label_components(group_nodes.max() + 1, cluster_ids, group_nodes)
    return np.unique(labels[cluster_ids], return_inverse=True)[1]


def _assign_strata(targets: np.ndarray) -> np.ndarray:
    """Return each row's class, the rarest of its classes, or the decile of its value."""
    if targets.ndim == 2:
        row_indices, class_indices = np.nonzero(targets)
        frequency_ranks = np.argsort(np.argsort(targets.sum(axis=0), kind="stable"))
        strata = np.full(len(targets), targets.shape[1])
        np.minimum.at(strata, row_indices, frequency_ranks[class_indices])
        return strata
    if targets.dtype.kind == "f":
        return np.searchsorted(np.sort(targets), targets) * _REGRESSION_STRATUM_COUNT // len(targets)
    return targets


def _count_classes(targets: np.ndarray, class_count: int) -> np.ndarray:
    if targets.ndim == 2:
        return np.append(targets.sum(axis=0), len(targets))
    # A regression has no classes, but must keep a training row too.
    return np.array([len(targets)]) if targets.dtype.kind == "f" else np.bincount(targets, minlength=class_count)


def _shuffle_stratified(strata: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Order the groups so that every prefix holds about the same fraction of each stratum's rows."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(sizes)), strata))
    totals = np.bincount(strata, sizes)
    # Ranking a group by its first row, not its midpoint, keeps large groups from always sorting last.
    offsets = np.cumsum(sizes[order]) - sizes[order] - (np.cumsum(totals) - totals)[strata[order]]
    return order[np.lexsort((rng.random(len(sizes)), (offsets + 0.5) / totals[strata[order]]))]
