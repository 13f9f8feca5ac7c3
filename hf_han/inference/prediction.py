"""The one record of predictions, behind JSON, output files and model cards."""

import functools
import itertools
from dataclasses import dataclass
from numbers import Integral, Real
from operator import getitem
from typing import Any

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.model_spec import ModelSpec
from hf_han.core.task import Task

_SIGNIFICANT_DIGITS = 7
_SCOPE_SCALE = np.float64(1e4)  # For four decimals. Its type widens float32.


def round_scores(scores: np.ndarray) -> np.ndarray:
    """Return float32 `scores` as float64, without the meaningless digits that widening would add."""
    scores = scores.astype(np.float64)
    exponents = np.floor(np.log10(np.abs(scores), out=np.zeros_like(scores), where=np.isfinite(scores) & (scores != 0)))
    scales = 10.0 ** np.maximum(_SIGNIFICANT_DIGITS - 1 - exponents, 0)
    return np.rint(scores * scales) / scales


def validate_threshold(task: Task, threshold: float | None) -> None:
    if threshold is None:
        return
    option = format_option("threshold")
    if task is Task.REGRESSION:
        raise ValueError(f"This model predicts a value, so it has no probability to compare with {option}.")
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise ValueError(f"{option} must be a probability from 0 to 1; got {threshold!r}.")


def validate_top_k(task: Task, top_k: int | None) -> None:
    if top_k is None:
        return
    option = format_option("top_k")
    if task is Task.REGRESSION:
        raise ValueError(f"This model predicts a value, so it has no labels for {option} to rank.")
    if isinstance(top_k, bool) or not isinstance(top_k, Integral) or top_k < 1:
        raise ValueError(f"{option} must be an integer of at least 1; got {top_k!r}.")


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for a batch of documents."""

    spec: ModelSpec
    scores: np.ndarray  # [documents, labels]: probabilities, or regression values.
    is_blank: np.ndarray | None = None  # Blank texts have scores too, but columns and records omit them.
    unknown_rate: np.ndarray | None = None  # The fraction of each document's words that the vocabulary lacks.
    out_of_scope: np.ndarray | None = None  # From 0 to 1. None also if the model has no `scope_statistics`.
    threshold: float | None = None  # The lowest probability at which a label is given. None is the model's own.

    @functools.cached_property
    def decisions(self) -> np.ndarray:
        """Class indices, also where the model abstains; a boolean matrix in a multi-label task; or values."""
        thresholds = self.spec.thresholds if self.threshold is None else [self.threshold]
        return self.spec.task.predict_labels(self.scores, thresholds)

    @property
    def abstention_threshold(self) -> float | None:
        """None unless a single-label model may abstain. A multi-label model gives an empty list instead."""
        if self.spec.task is not Task.SINGLE:
            return None
        return (self.spec.abstention_threshold if self.threshold is None else self.threshold) or None

    @property
    def is_abstained(self) -> np.ndarray:
        if (threshold := self.abstention_threshold) is None:
            return np.zeros(len(self.scores), bool)
        return self._top_scores < threshold

    @property
    def _top_scores(self) -> np.ndarray:
        return self.scores[np.arange(len(self.scores)), self.decisions]  # Faster than `max` along a short axis.

    @property
    def labels(self) -> Any:
        """Each document's label or None where the model abstains, its list of labels, or its value."""
        labels = self.spec.label_set.decode_labels(self.decisions)
        if self.abstention_threshold is not None:
            labels = labels.astype(object)
            labels[self.is_abstained] = None
        return labels

    def to_columns(self, with_scores: bool = False, top_k: int | None = None) -> dict[str, list[Any]]:
        """Return `value`, or `label` and in a single-label task `score`, with one entry per document.

        `with_scores` adds the `scores` of all classes, or of the `top_k` best. A blank text has None in these columns.
        """
        validate_top_k(self.spec.task, top_k)
        has_all_scores = with_scores and not top_k and self.spec.task is not Task.REGRESSION
        rows = round_scores(self.scores).tolist() if has_all_scores else None
        columns: dict[str, list[Any]]
        if self.spec.task is Task.REGRESSION:
            columns = {"value": round_scores(self.decisions).tolist()}
        elif self.spec.task is Task.MULTI:
            columns = {"label": self.labels}
        else:
            top_scores = (
                round_scores(self._top_scores).tolist()
                if rows is None
                else list(map(getitem, rows, self.decisions.tolist()))
            )
            columns = {"label": self.labels.tolist(), "score": top_scores}
        if rows is not None:
            names = self.spec.label_names
            columns["scores"] = [dict(zip(names, row, strict=True)) for row in rows]
        elif with_scores and top_k:
            columns["scores"] = list(map(dict, self.list_top_scores(top_k)))
        for index, column in itertools.product(self._list_blank_indices(), columns.values()):
            column[index] = None
        return columns

    def to_scope_columns(self) -> dict[str, np.ndarray | None]:
        """Return `unknown_rate` and `out_of_scope` for output, or nothing if they were not computed."""
        if self.unknown_rate is None:
            return {}
        columns = {"unknown_rate": self.unknown_rate, "out_of_scope": self.out_of_scope}
        return {
            name: None if values is None else np.rint(values * _SCOPE_SCALE) / _SCOPE_SCALE
            for name, values in columns.items()
        }

    def to_records(self, top_k: int | None = None) -> list[dict[str, Any]]:
        """Return the objects that `hf-han predict --json` prints."""
        columns = self.to_columns(with_scores=True, top_k=top_k)
        for name, values in self.to_scope_columns().items():
            columns[name] = [None] * len(self.scores) if values is None else values.tolist()
        records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        for index in self._list_blank_indices():
            records[index]["blank"] = True
        return records

    def _list_blank_indices(self) -> list[int]:
        return [] if self.is_blank is None else np.flatnonzero(self.is_blank).tolist()

    def select_top_classes(self, top_k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the rounded scores of each document's `top_k` classes, best first."""
        indices = np.argsort(-self.scores, kind="stable")[:, :top_k]
        return indices, round_scores(np.take_along_axis(self.scores, indices, 1))

    def list_top_scores(self, top_k: int) -> list[list[tuple[str, float]]]:
        """Return `select_top_classes` as pairs of a class name and its score."""
        indices, scores = self.select_top_classes(top_k)
        rows = zip(np.array(self.spec.label_names, object)[indices].tolist(), scores.tolist(), strict=True)
        return [list(zip(*row, strict=True)) for row in rows]

    def rank_labels(self, top_k: int) -> list[list[dict[str, Any]]]:
        """Return each document's `top_k` labels and scores, in the format of the stock pipeline."""
        return [[{"label": name, "score": score} for name, score in pairs] for pairs in self.list_top_scores(top_k)]
