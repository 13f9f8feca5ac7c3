"""Infer the task and the classes of soft labels, and encode them as targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import LabelSet, normalize_label
from hf_han.core.task import Task
from hf_han.data.label_columns import LabelColumn
from hf_han.data.label_encoding import encode_targets, infer_label_set
from hf_han.data.score_columns import CLASS_PREFIX, EMPTY_MARK, ScoreTable

_SUM_TOLERANCE = 0.025  # Scores are often rounded to two decimals.
_MIN_PERCENTAGE = 20  # A lower maximum may be a count of votes.
_MIN_SINGLE_LABEL_RATE, _MAX_MULTI_LABEL_RATE = 0.95, 0.5  # Of rows whose scores sum to 1.


@dataclass(frozen=True)
class Labeller:
    """A model that writes the soft labels of unlabelled texts."""

    label_set: LabelSet
    compute_scores: Callable[[pa.ChunkedArray], np.ndarray]


@dataclass(frozen=True)
class SoftLabels:
    task: Task
    class_names: list[str]
    scores: np.ndarray  # A row without a soft label is all NaN.
    source_name: str
    scalar_name: str | None = None  # Of a column that is the probability of the second of two classes.

    @property
    def has_scores(self) -> np.ndarray:
        return ~np.isnan(self.scores).all(1)

    def name_positions(self, label_set: LabelSet) -> "SoftLabels":
        """Give the classes of `label_set` to scores that have only positions, as from `predict_proba`."""
        positions, names = [*map(str, range(len(self.class_names)))], [*map(str, label_set.classes)]
        if self.class_names != positions or set(map(normalize_label, names)) <= set(positions):
            return self
        if len(names) != len(positions):
            raise DataError(
                f"{self.source_name} has {len(positions)} soft labels per row without class names, but there are "
                f"{len(names)} classes. Name each column after its class."
            )
        is_of_first_class = self.scalar_name and label_set.find_index(CLASS_PREFIX.sub("", self.scalar_name)) == 0
        return replace(self, class_names=names[::-1] if is_of_first_class else names)

    def _to_label_column(self) -> LabelColumn:
        """Return the class names as label cells, so that they are typed and matched as any other label."""
        top_indices = np.nan_to_num(self.scores[self.has_scores]).argmax(1)
        counts = np.bincount(top_indices, minlength=len(self.class_names))
        return LabelColumn(
            self.source_name,
            is_typed=False,
            codes={(name,): code for code, name in enumerate(self.class_names)},
            row_counts=((self.scores >= 0.5).sum(0) if self.task is Task.MULTI else counts).tolist(),
            first_locations=[(self.source_name, 1)] * len(counts),
        )

    def infer_label_set(self, known: LabelSet | None) -> tuple[LabelSet, list[str]]:
        if self.task is Task.REGRESSION:
            low, high = np.nanmin(self.scores), np.nanmax(self.scores)
            return LabelSet(self.task), [f"Task: regression, on values from {low:g} to {high:g}"]
        return infer_label_set(self._to_label_column(), self.task, known)

    def encode_targets(self, label_set: LabelSet) -> np.ndarray:
        """Return [rows, outputs] in the order of `label_set`. A class that a row omits shares what the others leave."""
        if self.task is Task.REGRESSION:
            return self.scores
        indices, unseen, _ = encode_targets(self._to_label_column(), label_set)
        if unseen:
            raise DataError(f"{self.source_name} has scores for {next(iter(unseen))!r}, which is not a class.")
        targets = np.full((len(self.scores), len(label_set.classes)), np.nan, np.float32)
        for index, scores in zip(indices.argmax(1) if indices.ndim == 2 else indices, self.scores.T, strict=True):
            targets[:, index] = np.fmax(targets[:, index], scores)  # Two spellings may be one class.
        is_omitted, targets = np.isnan(targets), np.nan_to_num(targets)
        if self.task is Task.SINGLE:
            targets += is_omitted * (np.maximum(1 - targets.sum(1), 0) / np.maximum(is_omitted.sum(1), 1))[:, None]
            targets /= targets.sum(1, keepdims=True)
        return targets


def parse_soft_labels(table: ScoreTable, task: str | None, name: str, locate: Callable[[int], str]) -> SoftLabels:
    """Validate the scores, and infer the task unless it is given. `locate` returns a row's file and number."""
    scores, names, option = table.to_array(), list(table.class_indices), format_option("task")

    def check_rows(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            raise DataError(f"{locate(int(is_invalid.argmax()))}: {problem}")

    if EMPTY_MARK in names:
        is_empty = scores[:, names.index(EMPTY_MARK)] == 0
        scores = np.where(is_empty[:, None], np.float32(0), np.delete(scores, names.index(EMPTY_MARK), 1))
        names.remove(EMPTY_MARK)
    task = task or (Task.MULTI if table.is_multi_label else None)
    if "" in names and len(names) > 1:
        raise DataError(f"{name}: some soft labels are single numbers, and others have a score per class.")
    is_value = names == [""] and (str(table.scalar_name).endswith("value") or (abs(scores - 0.5) > 0.5).any())
    if task == Task.REGRESSION or (task is None and is_value):
        if names != [""]:
            raise DataError(f"{name}: a regression needs one number per row, but the soft labels have classes.")
        return SoftLabels(Task.REGRESSION, [], scores, name)
    check_rows((scores < 0).any(1), "a soft label is negative. Give probabilities, not logits.")
    if names == [""] and task == Task.MULTI:
        names = [str(table.scalar_name)]
    elif names == [""]:
        check_rows(scores[:, 0] > 1, "a soft label is above 1. Give probabilities.")
        names, scores = ["0", "1"], np.hstack([1 - scores, scores])
    elif _MIN_PERCENTAGE < np.nanmax(scores, initial=0) <= 100:
        scores = scores / 100
    labels, totals = SoftLabels(Task.SINGLE, names, scores, name, table.scalar_name), np.nansum(scores, 1)
    is_partial = np.isnan(scores).any(1)
    if task is None:
        excess = totals[labels.has_scores] - 1
        rate = np.mean((excess < _SUM_TOLERANCE) & ((excess > -_SUM_TOLERANCE) | is_partial[labels.has_scores]))
        rate *= not ((totals == 0) & ~is_partial).any()  # Only a multi-label row can have no class.
        if _MAX_MULTI_LABEL_RATE < rate < _MIN_SINGLE_LABEL_RATE:
            raise DataError(f"{name}: the soft labels of only {rate:.0%} of the rows sum to 1. Set {option}.")
        task = Task.SINGLE if rate >= _MIN_SINGLE_LABEL_RATE and len(names) > 1 else Task.MULTI
    if task == Task.MULTI:
        fix = f"Give probabilities, or normalise each row with {format_option('task', 'single')}."
        check_rows((scores > 1).any(1), f"a soft label is above 1. {fix}")
        return replace(labels, task=Task.MULTI)
    check_rows((totals == 0) & ~is_partial, "all of its soft labels are 0, but the task is single-label.")
    if table.is_top_label:
        check_rows(
            labels.has_scores & (totals < 1 / len(names) - _SUM_TOLERANCE),
            f"{table.scalar_name!r} is too low to be the confidence of its label. If it is the probability of one "
            "class, rename the column.",
        )
    return labels
