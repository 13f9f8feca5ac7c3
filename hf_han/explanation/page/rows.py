"""The rows of a page: each document with its true label, its error, its source and the explanations of its mistakes."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from hf_han.core.task import Task
from hf_han.explanation.error_analysis import compute_errors, match_true_labels, to_label_list
from hf_han.inference.explanation import Explanation

_MAX_LABELS_PER_ROW = 6  # Explained in a multi-label task. Each costs one more pass over the document.


class Explainer(Protocol):
    def explain(self, text: list[str], label: Any = None, versus: Any = None) -> list[Explanation]: ...


class RowSource(NamedTuple):
    file: str
    row_number: int  # As a spreadsheet counts.
    id: str = ""


@dataclass(frozen=True)
class PageRow:
    explanation: Explanation
    predicted: Any  # A label, a list of labels or a value. None if the model abstains.
    true_label: Any = None
    error: float | None = None  # The page opens on the largest. 0 if correct, and None if that is not known.
    source: RowSource | None = None
    details: Sequence[Explanation] = ()  # Explanations of the same text, shown instead of `explanation`.
    note: str = ""
    statuses: Sequence[str] = ()  # Further options of the status filter that select the row.

    @property
    def is_mistake(self) -> bool:
        return bool(self.error) and self.explanation.score is not None

    @property
    def is_abstained(self) -> bool:
        return self.predicted is None and not self.explanation.is_blank

    @property
    def shown_explanations(self) -> Sequence[Explanation]:
        return self.details or [self.explanation]

    @property
    def missed_labels(self) -> list[Any]:
        return _subtract_labels(self.true_label, self.predicted) if self.is_mistake else []

    @property
    def extra_labels(self) -> list[Any]:
        return _subtract_labels(self.predicted, self.true_label) if self.is_mistake else []


def _subtract_labels(labels: Any, excluded_labels: Any) -> list[Any]:
    return [label for label in to_label_list(labels) if label not in to_label_list(excluded_labels)]


def build_rows(
    explanations: Sequence[Explanation], truths: Sequence[Any] | None, sources: Sequence[RowSource] | None
) -> list[PageRow]:
    for name, values in ("true labels", truths), ("sources", sources):
        if values is not None and len(values) != len(explanations):
            raise ValueError(
                f"There are {len(values):,} {name} for {len(explanations):,} documents. Give one for each."
            )
    missing = [None] * len(explanations)
    true_labels = match_true_labels(missing if truths is None else truths, explanations[0].label_set)
    predictions, errors = [item.predicted for item in explanations], compute_errors(explanations, true_labels)
    return list(map(PageRow, explanations, predictions, true_labels, errors, sources or missing))


def explain_mistakes(rows: Sequence[PageRow], explainer: Explainer) -> list[PageRow]:
    """Add `details`: why the predicted label and not the true one; in a multi-label task, why each label or why not."""
    is_multi_label = rows[0].explanation.label_set.task is Task.MULTI
    requests = [(index, *pair) for index, row in enumerate(rows) for pair in _list_label_pairs(row)]
    if not requests:
        return list(rows)
    indices, labels, versus_labels = map(list, zip(*requests, strict=True))
    texts = [rows[index].explanation.text for index in indices]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* unknown to the model")  # These texts were explained before.
        explanations = explainer.explain(texts, labels, None if is_multi_label else versus_labels)
    details = defaultdict(list)
    for index, explanation in zip(indices, explanations, strict=True):
        details[index].append(explanation)
    rows = [replace(row, details=details[index]) for index, row in enumerate(rows)]
    return list(map(_rank_by_wrong_labels, rows)) if is_multi_label else rows


def _list_label_pairs(row: PageRow) -> list[tuple[Any, Any]]:
    """Return the `label` and `versus` of each of the row's details."""
    label_set = row.explanation.label_set
    missed_labels = [label for label in row.missed_labels if label_set.find_index(label) is not None]
    if row.explanation.is_blank or label_set.task is not Task.MULTI:
        return [(row.predicted, label) for label in missed_labels[:1]]
    labels = list(dict.fromkeys([*row.extra_labels, *missed_labels, *to_label_list(row.predicted)]))
    return [] if labels == [row.explanation.label] else [(label, None) for label in labels[:_MAX_LABELS_PER_ROW]]


def _rank_by_wrong_labels(row: PageRow) -> PageRow:
    """Put the most confident wrong label first, and make it the row's error. `row.explanation` need not explain it."""
    wrong_labels = row.missed_labels + row.extra_labels

    def compute_margin(explanation: Explanation) -> float:
        return abs(explanation.logit) if explanation.label in wrong_labels else 0.0

    details = sorted(row.shown_explanations, key=compute_margin, reverse=True)
    return replace(row, details=details, error=1 + compute_margin(details[0]) if row.is_mistake else row.error)
