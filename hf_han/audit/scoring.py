"""Compare each row's label with its out-of-fold prediction, and with the labels of its near-duplicates."""

from dataclasses import dataclass

import numpy as np

from hf_han.audit.fold_models import FoldModels
from hf_han.core.parallel import parallel_map
from hf_han.core.task import Task

_WORDS_PER_CHUNK, _LOGITS_PER_CHUNK = 500_000, 2_000_000
_MIN_SUSPECT_DEVIATIONS = 2  # Of a regression's error.
_DEVIATIONS_PER_MEDIAN_ERROR = 1.4826  # For normally distributed errors. Wrong labels hardly change the median.


@dataclass(frozen=True, eq=False)
class RowScores:
    """The arrays are in source order."""

    scores: np.ndarray  # 1 minus the probability of the given label; in regression, the absolute error.
    suggestions: np.ndarray  # In the format of `Split.targets`.
    is_suspect: np.ndarray


def score_rows(models: FoldModels, targets: np.ndarray) -> RowScores:
    objective, task = models.objective, models.objective.task
    scores, suggestions = np.empty(len(targets)), np.empty_like(targets)

    def score_chunk(chunk: tuple[int, np.ndarray]) -> None:
        fold, row_indices = chunk
        predictions = objective.compute_scores(models.compute_logits(fold, row_indices))
        scores[row_indices] = compute_label_scores(task, predictions, targets[row_indices])
        suggestions[row_indices] = task.predict_labels(predictions)

    chunks = [
        (fold, part)
        for fold in np.unique(models.folds).tolist()
        for chunk in models.documents.iter_row_chunks(_WORDS_PER_CHUNK, np.flatnonzero(models.folds == fold))
        for part in np.array_split(chunk, -(-len(chunk) * objective.output_count // _LOGITS_PER_CHUNK))
    ]
    parallel_map(score_chunk, chunks)
    if task is Task.REGRESSION:
        is_suspect = scores > _MIN_SUSPECT_DEVIATIONS * _DEVIATIONS_PER_MEDIAN_ERROR * np.median(scores)
    else:
        is_suspect = are_labels_different(targets, suggestions)
    return RowScores(scores, suggestions, is_suspect)


def compute_label_scores(task: Task, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return `RowScores.scores` for `predictions`, [rows, outputs]. A list of labels counts as its least probable."""
    if task is Task.SINGLE:
        return 1 - predictions[np.arange(len(targets)), targets]
    return abs(predictions - targets.reshape(predictions.shape)).max(1)


def are_labels_different(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compare targets row by row. `right` may be the target of one row."""
    return (left != right).any(1) if left.ndim == 2 else left != right


def find_conflicts(cluster_ids: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each cluster whose labels disagree. Clusters and rows are by descending score."""
    row_indices = np.flatnonzero(np.bincount(cluster_ids)[cluster_ids] > 1)
    if not len(row_indices):
        return []
    row_indices = row_indices[np.lexsort((-scores[row_indices], cluster_ids[row_indices]))]
    starts = np.flatnonzero(np.diff(cluster_ids[row_indices], prepend=-1))
    bounds = (extremum.reduceat(targets[row_indices], starts) for extremum in (np.minimum, np.maximum))
    is_conflict, clusters = are_labels_different(*bounds), np.split(row_indices, starts[1:])
    conflicts = [clusters[index] for index in np.flatnonzero(is_conflict)]
    return sorted(conflicts, key=lambda cluster: -scores[cluster[0]])
