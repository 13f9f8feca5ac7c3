"""Infer the `LabelSet` of a training split, and encode any split's labels as its targets."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.core.labels import Label, LabelSet, is_number, normalize_label
from hf_han.core.task import Task
from hf_han.data.label_cells import Cell, list_labels
from hf_han.data.label_columns import LabelColumn
from hf_han.data.label_parsing import ParsedLabels, parse_labels
from hf_han.data.records import MAX_CLASSES, MAX_MULTI_LABEL_CELLS

_RARE_CLASS_THRESHOLD = 5
_MIN_ROWS_OF_ID_COLUMN = 20


class EncodedLabels(NamedTuple):
    """The targets of a column's distinct cells."""

    targets: np.ndarray  # By code, in the format of `Split.targets`.
    unseen: dict[Label, list[int]]  # For each label that is no class, the codes of the cells that hold it.
    notes: list[str]


def infer_label_set(column: LabelColumn, task: str | None, known: LabelSet | None) -> tuple[LabelSet, list[str]]:
    """Return the task and the classes, and lines that describe them. The classes of `known` keep their indices."""
    if task not in (None, *Task):
        raise DataError(f"{format_option('task', task)} is unknown. Choose single, multi or regression.")
    if known and task not in (None, known.task):
        raise DataError(f"The saved model's task is {known.task}, which conflicts with {format_option('task', task)}.")
    requested_task = known.task if known else Task(task) if task else None
    parsed = parse_labels(column, requested_task, known.classes if known else ())
    known = known or LabelSet(parsed.task)
    hint = "" if requested_task else f" (change it with {format_option('task')})"
    if parsed.task is Task.REGRESSION:
        values = np.array(parsed.cells, np.float32)
        if values.min() == values.max():
            raise DataError(f"{column.name}: every label is {values[0]:g}, so there is nothing to learn. Add others.")
        return LabelSet(parsed.task), [f"Task: regression{hint}, on values from {values.min():g} to {values.max():g}"]

    # A column of a 0/1 matrix is a class even if no row has it, so that predictions have the matrix's shape.
    names = known.resolve_names([*parsed.matrix_classes, *_list_distinct_labels(parsed.cells)])
    spellings = {normalize_label(names[label]): Counter({names[label]: 0}) for label in parsed.matrix_classes}
    for raw_cell, cell, row_count in zip(column.codes, parsed.cells, column.row_counts, strict=True):
        for label in map(names.__getitem__, list_labels(cell)):
            # A prediction must equal the caller's label, spaces included. In a CSV file they are only layout.
            if column.is_typed and isinstance(raw_cell, str) and raw_cell.strip() == label == cell:
                label = raw_cell
            spellings.setdefault(normalize_label(label), Counter())[label] += row_count
    added = [counts.most_common(1)[0][0] for key, counts in spellings.items() if known.find_index(key) is None]
    label_set = LabelSet(parsed.task, (*known.classes, *_sort_classes(added, column, known.classes)), known.renamed)
    _check_classes(column, label_set, is_task_explicit=requested_task is not None)
    return label_set, _describe_classes(label_set, spellings, len(known.classes), hint)


def encode_targets(column: LabelColumn, label_set: LabelSet) -> EncodedLabels:
    parsed = parse_labels(column, label_set.task, label_set.classes)
    cells = parsed.cells
    if label_set.task is Task.REGRESSION:
        return EncodedLabels(np.array(cells, np.float32), {}, [])
    indices, notes = _match_classes(column, parsed, label_set)
    unseen_names = _name_unseen_labels([label for label, index in indices.items() if index is None], column, label_set)
    is_multi_label = label_set.task is Task.MULTI
    targets: Any = np.zeros((len(cells), len(label_set.classes)), bool) if is_multi_label else np.full(len(cells), -1)
    unseen: dict[Label, list[int]] = {}
    for code, labels in enumerate(map(list_labels, cells)):
        if not is_multi_label and len(labels) != 1:
            raise DataError(
                f"{column.format_location(code)}: there are {len(labels)} labels, but the task is single-label. "
                f"Correct the row, or train with {format_option('task', 'multi')}."
            )
        for label in {normalize_label(label): label for label in labels}.values():
            if (index := indices[label]) is None:
                unseen.setdefault(unseen_names[normalize_label(label)], []).append(code)
            elif is_multi_label:
                targets[code, index] = True
            else:
                targets[code] = index
    return EncodedLabels(targets, unseen, notes)


def _list_distinct_labels(cells: list[Cell]) -> list[Label]:
    return list(dict.fromkeys(label for cell in cells for label in list_labels(cell)))


def _match_classes(
    column: LabelColumn, parsed: ParsedLabels, label_set: LabelSet
) -> tuple[dict[Label, int | None], list[str]]:
    """Return each label's class index, matched by name or else by position, and notes for the report."""
    labels, positions = _list_distinct_labels(parsed.cells), tuple(range(len(label_set.classes)))
    if parsed.matrix_classes == positions:  # Column indices, even if the classes are other integers.
        notes = [] if label_set.classes == positions else [_describe_positions(positions, label_set)]
        return {index: index for index in positions}, notes
    indices = {label: label_set.find_index(name) for label, name in label_set.resolve_names(labels).items()}
    if not labels or any(index is not None for index in indices.values()):
        return indices, []
    # For a multi-label model, a scalar 0 or 1 is the indicator of one class, not a position.
    is_indicator = label_set.task is Task.MULTI and not any(isinstance(cell, tuple) for cell in parsed.cells)
    source_classes = parsed.matrix_classes or column.source_classes or positions
    matched = None if is_indicator else label_set.match_by_position(labels, source_classes)
    if matched is None:
        columns = "each class's column" if is_indicator else "another column"
        raise DataError(
            f"{column.name}: none of its labels ({format_list(labels)}) is one of the model's "
            f"({format_list(label_set.classes)}). Use the same names, or name {columns} with "
            f"{format_option('label_column')}."
        )
    return {label: matched.find_index(label) for label in labels}, [_describe_positions(source_classes, label_set)]


def _describe_positions(source_classes: Sequence[Label], label_set: LabelSet) -> str:
    pairs = format_list(f"{name} = {label}" for name, label in zip(source_classes, label_set.classes, strict=True))
    return f"labels matched to the model's by position: {pairs}"


def _name_unseen_labels(labels: list[Label], column: LabelColumn, label_set: LabelSet) -> dict[str, Label]:
    """Return, by normalized label, its first spelling, with the type that it would have as a class."""
    return {normalize_label(label): label for label in reversed(_unify_types(labels, column, label_set.classes))}


def _sort_classes(added: list[Label], column: LabelColumn, known_classes: Sequence[Label]) -> list[Label]:
    """Give the `added` classes one type, and sort them as the source declares them or else as scikit-learn would."""
    if column.source_classes:
        positions = {name: index for index, name in enumerate(column.source_classes)}
        return sorted(added, key=lambda label: positions.get(str(label), len(positions)))
    return sorted(_unify_types(added, column, known_classes))


def _unify_types(labels: list[Label], column: LabelColumn, known_classes: Sequence[Label]) -> list[Label]:
    if not column.is_typed and not any(isinstance(label, str) for label in known_classes):
        labels = _convert_to_numbers(labels)
    return list(map(str, labels)) if any(isinstance(label, str) for label in (*known_classes, *labels)) else labels


def _convert_to_numbers(labels: list[Label]) -> list[Label]:
    """Convert strings to ints or floats if every one survives the round trip."""
    for number_type in (int, float):
        with suppress(ValueError):
            if all(is_number(str(label)) and str(number_type(label)) == label for label in labels):
                return list(map(number_type, labels))
    return labels


def _check_classes(column: LabelColumn, label_set: LabelSet, *, is_task_explicit: bool) -> None:
    classes, is_multi_label = label_set.classes, label_set.task is Task.MULTI
    class_count, row_count = len(classes), sum(column.row_counts)
    fix = f"Check {format_option('label_column')}; for a quantity, pass {format_option('task', 'regression')}."
    if class_count < (1 if is_multi_label else 2):
        cause = f"every row has the label {classes[0]!r}" if classes else "every list of labels is empty"
        raise DataError(f"{column.name}: {cause}, so there is nothing to learn. Add rows of another class.")
    if class_count > MAX_CLASSES:
        raise DataError(f"{column.name} has {class_count:,} different labels, and the limit is {MAX_CLASSES:,}. {fix}")
    if not is_multi_label and class_count == row_count >= _MIN_ROWS_OF_ID_COLUMN and not is_task_explicit:
        raise DataError(f"{column.name}: each of the {row_count:,} rows has a label of its own. {fix}")
    if is_multi_label and class_count * row_count > MAX_MULTI_LABEL_CELLS:
        raise DataError(
            f"{column.name} has {row_count:,} rows and {class_count:,} classes, and for multi-label data their product "
            f"is limited to {MAX_MULTI_LABEL_CELLS:,}. Remove the rarest classes."
        )


def _describe_classes(
    label_set: LabelSet, spellings: dict[str, Counter[Label]], known_count: int, hint: str
) -> list[str]:
    classes = label_set.classes
    row_counts = {label: spellings.get(normalize_label(label), Counter()).total() for label in classes}
    distribution = format_list(f"{label} ({count:,})" for label, count in row_counts.items())
    lines = [f"Task: {label_set.task}-label{hint}, {len(classes):,} classes: {distribution}"]
    if merged := [" = ".join(map(repr, counts)) for counts in spellings.values() if len(counts) > 1]:
        lines.append(f"  spellings taken as one class: {format_list(merged)}")
    if rare := [label for label, count in row_counts.items() if 0 < count < _RARE_CLASS_THRESHOLD]:
        lines.append(f"  classes with fewer than {_RARE_CLASS_THRESHOLD} rows: {len(rare):,} ({format_list(rare)})")
    if 0 < known_count < len(classes):
        lines.append(f"  classes added to the saved model's: {format_list(classes[known_count:])}")
    return lines
