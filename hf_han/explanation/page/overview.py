"""The tables beside a page's documents. Each count links to the filters that select its rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_han.core.task import Task
from hf_han.explanation.highlights import format_label
from hf_han.explanation.page.filters import Filter, PageTerms
from hf_han.explanation.page.rows import PageRow

_MAX_MATRIX_SIZE = 10
_MAX_CONFUSION_COUNT = 8
_MAX_HEADER_CHARACTERS = 32  # Of all column names together. Longer ones are replaced by letters.

LabelPairs = Counter[tuple[str, str]]  # Rows by true and predicted label.


class Cell(NamedTuple):
    row_count: int
    query: str  # The filters, as a URL query string.
    is_error: bool = False
    intensity: float = 0.0  # From 0 to 1.


class Matrix(NamedTuple):
    columns: list[str]
    rows: dict[str, list[Cell]]
    other_counts: list[int]  # For each row, of predictions that have no column.
    label_count: int  # Before any were omitted.
    uses_letters: bool


class Overview:
    def __init__(self, rows: Sequence[PageRow], filters: dict[str, Filter], terms: PageTerms) -> None:
        self.rows, self.filters, self.terms = rows, filters, terms
        self.task = rows[0].explanation.label_set.task
        self.has_errors = any(row.error is not None for row in rows)
        self.pairs: LabelPairs = Counter()
        if "true" in filters and self.task is not Task.MULTI:
            names = filters["true"].list_names(), filters["predicted"].list_names()
            self.pairs.update(
                (true_name, predicted_name)
                for row, true_names, [predicted_name] in zip(rows, *names, strict=True)
                for true_name in true_names
                if row.error is not None or not self.has_errors
            )
        self.confusions = [pair for pair, _ in self.pairs.most_common() if self._is_error(*pair)]
        self._option_indices = {
            name: {option: index for index, option in enumerate(row_filter.options)}
            for name, row_filter in filters.items()
        }

    def format_query(self, **options: str) -> str:
        """Return the query that sets each named filter to an option, or "" if one of them selects no row."""
        indices = {name: self._option_indices.get(name, {}).get(option) for name, option in options.items()}
        return "" if None in indices.values() else "&".join(f"{name}={index}" for name, index in indices.items())

    def _is_error(self, true_name: str, predicted_name: str) -> bool:
        return self.has_errors and true_name != predicted_name

    def build_matrix(self) -> Matrix | None:
        if not self.pairs:
            return None
        row_names, column_names, label_count = self._select_matrix_labels()
        max_counts = Counter[bool]()  # Errors have their own scale: they are rare beside the diagonal.
        for pair, count in self.pairs.items():
            max_counts[self._is_error(*pair)] = max(max_counts[self._is_error(*pair)], count)

        def build_cell(true_name: str, predicted_name: str) -> Cell:
            count, is_error = self.pairs[true_name, predicted_name], self._is_error(true_name, predicted_name)
            query = self.format_query(true=true_name, predicted=predicted_name)
            return Cell(count, query, is_error, count / (max_counts[is_error] or 1))

        other_counts = Counter[str]()
        for (true_name, predicted_name), count in self.pairs.items():
            other_counts[true_name] += count * (predicted_name not in column_names)
        return Matrix(
            column_names,
            {name: [build_cell(name, column_name) for column_name in column_names] for name in row_names},
            [other_counts[name] for name in row_names],
            label_count,
            len("".join(column_names)) > _MAX_HEADER_CHARACTERS,
        )

    def _select_matrix_labels(self) -> tuple[list[str], list[str], int]:
        """Return the row and column labels, and the number of all labels. Of many, keep the most confused."""
        true_names, predicted_names = (
            list(dict.fromkeys(pair[axis] for pair, _ in self.pairs.most_common())) for axis in (0, 1)
        )
        options = list(dict.fromkeys(self.filters["true"].options + self.filters["predicted"].options))
        if self.has_errors:
            names = list(dict.fromkeys([*(name for pair in self.confusions for name in pair), *true_names]))
            if len(names) > _MAX_MATRIX_SIZE:  # In this order, each confused pair is adjacent.
                return names[:_MAX_MATRIX_SIZE], names[:_MAX_MATRIX_SIZE], len(names)
            true_names = predicted_names = names
        row_names, column_names = (
            sorted(names[:_MAX_MATRIX_SIZE], key=options.index) for names in (true_names, predicted_names)
        )
        return row_names, column_names, len(true_names)

    def list_confusions(self) -> list[tuple[str, str, Cell]]:
        """Return the most frequent (true, predicted) pairs, if the matrix is too large to show them at a glance."""
        if self.task is not Task.SINGLE or len(set().union(*self.pairs)) <= 3:
            return []
        return [
            (true, predicted, Cell(self.pairs[true, predicted], self.format_query(true=true, predicted=predicted)))
            for true, predicted in self.confusions[:_MAX_CONFUSION_COUNT]
        ]

    def count_errors_by_label(self) -> dict[str, list[Cell]]:
        """Return each label's true, missed and extra rows, starting with the label that has the most errors."""
        if not self.has_errors or self.task is Task.REGRESSION:
            return {}
        true_counts = _count_names(self.filters["true"].list_names())
        missed_counts = _count_names([list(map(format_label, row.missed_labels)) for row in self.rows])
        extra_counts = _count_names([list(map(format_label, row.extra_labels)) for row in self.rows])
        error_counts, wrong = missed_counts + extra_counts, self.terms.wrong
        max_count = max([1, *missed_counts.values(), *extra_counts.values()])

        def build_cells(name: str) -> list[Cell]:
            queries = self.format_query(missed=name), self.format_query(extra=name)
            if self.task is Task.SINGLE:
                queries = self.format_query(true=name, status=wrong), self.format_query(predicted=name, status=wrong)
            counts = missed_counts[name], extra_counts[name]
            cells = [Cell(count, query, True, count / max_count) for count, query in zip(counts, queries, strict=True)]
            return [Cell(true_counts[name], self.format_query(true=name)), *cells]

        names = sorted(true_counts | error_counts, key=lambda name: -error_counts[name])
        return {name: build_cells(name) for name in names}

    def count_predictions(self) -> dict[str, list[Cell]]:
        counts = _count_names(self.filters["predicted"].list_names())
        names = self.filters["predicted"].options
        names = names if self.task is Task.REGRESSION else sorted(names, key=lambda name: -counts[name])
        max_count = counts.most_common(1)[0][1]
        return {
            name: [Cell(counts[name], self.format_query(predicted=name), False, counts[name] / max_count)]
            for name in names
        }

    def summarize_rows(self) -> dict[str, Any]:
        errors = [row.error for row in self.rows if row.error is not None]
        wrong_count = sum(row.is_mistake for row in self.rows)
        return {
            "wrong_count": wrong_count,
            "blank_count": sum(row.explanation.is_blank for row in self.rows),
            "abstained_count": sum(row.is_abstained for row in self.rows),
            "accuracy": 1 - wrong_count / len(errors) if errors else None,
            "mean_error": sum(errors) / len(errors) if errors else None,
            "status_counts": _count_names(self.filters["status"].list_names() if "status" in self.filters else []),
            "files": list(dict.fromkeys(row.source.file for row in self.rows if row.source and row.source.file)),
        }


def _count_names(name_lists: list[list[str]]) -> Counter[str]:
    return Counter(name for names in name_lists for name in names)
