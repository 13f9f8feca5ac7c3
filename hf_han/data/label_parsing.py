"""Parse a label column as a whole: whether a cell is a list, a number or a name depends on the other cells."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.core.labels import Label, normalize_label, parse_number
from hf_han.core.task import Task
from hf_han.data.label_cells import Cell, is_bracketed, list_labels, parse_cell
from hf_han.data.label_columns import LabelColumn
from hf_han.data.label_numbers import check_unambiguous_numbers, is_continuous, parse_values
from hf_han.data.label_separators import split_delimited_cells

_MATRIX_VALUES = {"0": False, "1": True, "false": False, "true": True}


class ParsedLabels(NamedTuple):
    task: Task
    cells: list[Cell]  # By code: a label, a tuple of labels, or a float in a regression.
    matrix_classes: tuple[Label, ...] = ()  # If the cells were rows of a 0/1 matrix: its column names or indices.


def parse_labels(column: LabelColumn, task: Task | None, classes: Sequence[Label] = ()) -> ParsedLabels:
    """Parse the cells for a model with `classes`. Without a `task`, infer it."""
    task = task or (Task.REGRESSION if column.decimal else None)
    class_keys = set(map(normalize_label, classes))
    if task is Task.REGRESSION:
        return ParsedLabels(task, parse_values(column, _parse_cells(column, task, class_keys)))
    # The cells of a source that declares its classes are already names.
    cells = list(column.codes) if column.source_classes else _parse_lists(column, task, class_keys)
    if matrix_classes := _find_matrix_classes(column, cells, class_keys):
        rows = ([_MATRIX_VALUES[normalize_label(value)] for value in list_labels(cell)] for cell in cells)
        return ParsedLabels(task or Task.MULTI, [tuple(compress(matrix_classes, row)) for row in rows], matrix_classes)
    if task is None and any(isinstance(cell, tuple) for cell in cells):
        _check_no_vectors(column, cells)
        return ParsedLabels(Task.MULTI, cells)
    if task is None and not column.source_classes and is_continuous(column, cells):
        return ParsedLabels(Task.REGRESSION, parse_values(column, cells))
    return ParsedLabels(task or Task.SINGLE, cells)


def _parse_cells(column: LabelColumn, task: Task | None, class_keys: set[str]) -> list[Cell]:
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in column.codes]
    # Unquoted, "[spam]" may be a class name, unless some cell is like "[spam, urgent]".
    allow_unquoted = task is Task.MULTI or (
        task is None and any(isinstance(cell, str) and is_bracketed(cell) and "," in cell for cell in cells)
    )
    for code, cell in enumerate(cells):
        if isinstance(cell, str) and not (class_keys and normalize_label(cell) in class_keys):
            if (parsed := parse_cell(cell, allow_unquoted=allow_unquoted)) is None:
                raise DataError(
                    f"{column.format_location(code)}: cannot read labels from {format_list([cell])}. Expected a name, "
                    'a complete list of names, an object of 0/1 values, or one answer of the form {"choices": [...]}. '
                    f"Correct the cell, or name another column with {format_option('label_column')}."
                )
            cells[code] = parsed
    return cells


def _parse_lists(column: LabelColumn, task: Task | None, class_keys: set[str]) -> list[Cell]:
    cells = _parse_cells(column, task, class_keys)
    # A column that has a list syntax of its own has no separator as well.
    if task is Task.SINGLE or any(isinstance(cell, tuple) and cell for cell in cells):
        return cells
    if task is None:
        check_unambiguous_numbers(column, cells)
    return split_delimited_cells(column, cells, task, class_keys)


def _find_matrix_classes(column: LabelColumn, cells: list[Cell], class_keys: set[str]) -> tuple[Label, ...]:
    """Return the classes of the columns if the cells are rows of a 0/1 matrix, or else ()."""
    rows = list(map(list_labels, cells))
    width, values = len(rows[0]), {value for row in rows for value in row}
    if (
        width < 2
        or any(len(row) != width for row in rows)
        or not _MATRIX_VALUES.keys() >= set(map(normalize_label, values))
    ):
        return ()
    if names := column.source_classes:
        if any(isinstance(value, str) for value in values):
            return ()
        if not class_keys or not class_keys.isdisjoint(map(normalize_label, names)) or len(class_keys) != width:
            return names
    if len(class_keys) > width and all(len(set(row)) == width for row in rows):
        return ()  # [0, 1] in every row names two of the classes.
    return tuple(range(width))


def _check_no_vectors(column: LabelColumn, cells: list[Cell]) -> None:
    """Refuse lists of numbers with a fraction or a repetition, which a set of class ids does not have."""
    for code, labels in enumerate(map(list_labels, cells)):
        numbers = [number for number in map(parse_number, labels) if number is not None]
        has_fraction = any(isinstance(label, float) and not label.is_integer() for label in labels)
        if len(numbers) == len(labels) > 1 and (has_fraction or len(set(labels)) < len(labels)):
            raise DataError(
                f"{column.format_location(code)}: [{format_list(labels)}] looks like several measurements, and a "
                f"regression predicts one. Train a model for each, or pass {format_option('task', 'multi')} if they "
                "are classes."
            )
