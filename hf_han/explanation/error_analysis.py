"""Compare true labels with predictions: the error of each document, and groups of documents by label."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hf_han.core.conversion import to_python
from hf_han.core.errors import DataError
from hf_han.core.labels import LabelSet, normalize_label, parse_number
from hf_han.core.task import Task
from hf_han.explanation.highlights import format_label
from hf_han.inference.explanation import Explanation

_MAX_DISCRETE_VALUES = 10
_BIN_COUNT = 6
_MISSING_NAME = "(missing)"


def to_label_list(labels: Any) -> list[Any]:
    """Return a label, a list of labels or None as a list."""
    return labels if isinstance(labels, list) else [] if labels is None else [labels]


def match_true_labels(true_labels: Sequence[Any], label_set: LabelSet) -> list[Any]:
    """Replace each label with the class of `label_set` that it names. Any other label takes its first spelling."""
    true_labels = [to_python(labels) for labels in true_labels]
    label_set = label_set.match_by_position(_collect_labels(true_labels)) or label_set
    names: dict[Any, Any] = {}
    with suppress(DataError):  # If the labels do not decide between former and current names, they are current.
        names = label_set.resolve_names(_collect_labels(true_labels))
    spellings: dict[str, Any] = {}

    def match_label(label: Any) -> Any:
        if isinstance(label, list):
            return list(dict.fromkeys(map(match_label, label)))
        if label is None:
            return None
        index = label_set.find_index(names.get(label, label))
        return spellings.setdefault(normalize_label(label), label) if index is None else label_set.classes[index]

    return list(map(match_label, true_labels))


def _collect_labels(true_labels: list[Any]) -> set[Any]:
    return {label for labels in true_labels for label in to_label_list(labels)}


def _parse_finite_number(label: Any) -> float | None:
    number = None if isinstance(label, list) else parse_number(label)
    return number if number is not None and math.isfinite(number) else None


def compute_errors(explanations: Sequence[Explanation], true_labels: list[Any]) -> list[float | None]:
    """Return each document's error: 0 for a correct prediction, and else more, the more confident the model is.

    `true_labels` come from `match_true_labels`. The error is None for a missing label, a blank text or an abstention,
    and for every document if the labels are not the model's, such as ratings for sentiment.
    """
    label_set, distinct_labels = explanations[0].label_set, _collect_labels(true_labels)
    are_classes = 2 * len(distinct_labels.intersection(label_set.classes)) > len(distinct_labels) or not distinct_labels

    def compute_error(explanation: Explanation, labels: Any) -> float | None:
        if labels is None or explanation.is_blank or explanation.predicted is None:
            return None
        if label_set.task is Task.REGRESSION:
            target = _parse_finite_number(labels)
            return None if target is None else abs(explanation.logit - target)
        if not are_classes:
            return None
        is_correct = set(to_label_list(labels)) == set(to_label_list(explanation.predicted))
        return 0.0 if is_correct else 1 + abs(explanation.logit)

    return [compute_error(*pair) for pair in zip(explanations, true_labels, strict=True)]


def bin_values(columns: list[list[Any]], reference_index: int) -> tuple[list[str], list[list[Any]]]:
    """Return the names of bins in order, and `columns` with each float replaced by the name of its bin.

    The bins are quantiles of `columns[reference_index]`. If that has few values, such as stars, each is a bin.
    """
    reference = [value for value in columns[reference_index] if isinstance(value, float)]
    values = np.unique(reference)
    if len(values) <= _MAX_DISCRETE_VALUES:
        names, edges = list(map(format_label, values.tolist())), (values[1:] + values[:-1]) / 2
    else:
        quantiles = np.quantile(reference, np.linspace(0, 1, _BIN_COUNT + 1))
        decimals = 2 - int(np.floor(np.log10(values[-1] - values[0])))
        edges = np.unique(quantiles[1:-1].round(decimals))
        bounds = [f"{edge + 0.0:.12g}" for edge in edges]
        names = [f"below {bounds[0]}", *map("{} to {}".format, bounds, bounds[1:]), f"from {bounds[-1]}"]
    return names, [
        [names[edges.searchsorted(value, "right")] if isinstance(value, float) else value for value in column]
        for column in columns
    ]


def group_labels(labels: list[Any], leading_names: Sequence[str] = ()) -> tuple[list[str], list[int]]:
    """Return the sorted names of the groups, and each label's group index. Continuous values are binned."""
    names = [_MISSING_NAME if label is None else format_label(label) for label in labels]
    numbers = {
        name: number
        for name in set(names).difference(leading_names)
        if (number := _parse_finite_number(name)) is not None
    }
    if len(numbers) > _MAX_DISCRETE_VALUES and any(number % 1 for number in numbers.values()):
        leading_names, [names] = bin_values([[numbers.get(name, name) for name in names]], 0)
    ranks = {name: rank for rank, name in enumerate(leading_names)}
    group_names = sorted(set(names), key=lambda name: (ranks.get(name, np.inf), numbers.get(name, np.inf), name))
    indices = {name: index for index, name in enumerate(group_names)}
    return group_names, [indices[name] for name in names]
