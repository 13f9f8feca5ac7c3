"""The filters and sort orders of a page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_han.core.labels import parse_number
from hf_han.core.task import Task
from hf_han.explanation.error_analysis import bin_values, group_labels, to_label_list
from hf_han.explanation.highlights import BLANK_TITLE, format_warning
from hf_han.explanation.page.rows import PageRow

UNRELIABLE_STATUS = "unknown words"
_ABSTAINED_NAME, _ABSTAINED_STATUS = "(no answer)", "abstained"


class PageTerms(NamedTuple):
    """A page's words for its two kinds of label, and for rows in which they differ or agree."""

    true: str = "true"
    predicted: str = "predicted"
    wrong: str = "wrong"
    correct: str = "correct"


class Filter(NamedTuple):
    title: str
    options: list[str]
    indices: list[list[int]]  # For each row, the options that select it.

    def list_names(self) -> list[list[str]]:
        return [[self.options[index] for index in row_indices] for row_indices in self.indices]


class SortOrder(NamedTuple):
    title: str
    indices: list[int]


def build_filters(rows: Sequence[PageRow], terms: PageTerms) -> dict[str, Filter]:
    """Return the filters that select at least one row, by the name of their control."""
    task, has_errors = rows[0].explanation.label_set.task, any(row.error is not None for row in rows)
    true_labels, predictions = [row.true_label for row in rows], list(map(_get_prediction, rows))
    options = None
    if task is Task.REGRESSION:
        # Equal bins for both, so that they form a confusion matrix.
        targets = [None if row.error is None else parse_number(row.true_label) for row in rows]
        options, (binned_targets, predictions) = bin_values([targets, predictions], 0 if has_errors else 1)
        true_labels = binned_targets if has_errors else true_labels
    filters = {"status": _build_filter("Show", [_list_statuses(row, terms) for row in rows])}
    if any(label is not None for label in true_labels):
        filters["true"] = _build_filter(terms.true.capitalize(), _to_lists(true_labels), options)
    filters["predicted"] = _build_filter(terms.predicted.capitalize(), _to_lists(predictions), options)
    if task is Task.MULTI:
        filters["missed"] = _build_filter("Missed", [row.missed_labels for row in rows])
        filters["extra"] = _build_filter("Extra", [row.extra_labels for row in rows])
    return {name: row_filter for name, row_filter in filters.items() if row_filter.options}


def _get_prediction(row: PageRow) -> Any:
    return BLANK_TITLE if row.explanation.is_blank else _ABSTAINED_NAME if row.predicted is None else row.predicted


def _list_statuses(row: PageRow, terms: PageTerms) -> list[str]:
    statuses = [UNRELIABLE_STATUS] if format_warning(row.explanation) else []
    if row.error is not None and row.explanation.score is not None:
        statuses.append(terms.wrong if row.is_mistake else terms.correct)
    if row.is_abstained:
        statuses.append(_ABSTAINED_STATUS)
    return [*statuses, *row.statuses]


def _to_lists(row_labels: list[Any]) -> list[list[Any]]:
    """A missing label and an empty list are options too."""
    return [to_label_list(labels) or [labels] for labels in row_labels]


def _build_filter(title: str, label_lists: list[list[Any]], leading_options: list[str] | None = None) -> Filter:
    options, indices = group_labels([label for labels in label_lists for label in labels], leading_options or ())
    index_iterator = iter(indices)
    return Filter(title, options, [[next(index_iterator) for _ in labels] for labels in label_lists])


def build_sort_orders(rows: Sequence[PageRow], terms: PageTerms) -> list[SortOrder]:
    """Return the orders that apply to `rows`. The first is the default."""
    indices, is_regression = list(range(len(rows))), rows[0].explanation.score is None
    orders = [SortOrder("source order", indices)]
    if any(row.error for row in rows):
        title = "largest errors first" if is_regression else f"{terms.wrong} first"
        orders.insert(0, SortOrder(title, sorted(indices, key=lambda index: -(rows[index].error or 0))))
    if not is_regression:
        keys = [(row.explanation.is_blank, _compute_confidence(row)) for row in rows]
        orders.append(SortOrder("least confident first", sorted(indices, key=keys.__getitem__)))
    return orders


def _compute_confidence(row: PageRow) -> float:
    if row.explanation.label_set.task is Task.SINGLE and row.predicted in (row.explanation.label, None):
        return row.explanation.logit  # Below zero if no class has half of the probability.
    return min(abs(explanation.logit) for explanation in (row.explanation, *row.details))
