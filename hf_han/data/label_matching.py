"""Match the labels of streamed batches to a model's classes, by the rules of evaluation."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hf_han.core.errors import DataError
from hf_han.core.labels import LabelSet
from hf_han.core.task import Task
from hf_han.data.label_columns import LabelColumn, to_cell
from hf_han.data.label_encoding import encode_targets
from hf_han.data.label_parsing import parse_labels
from hf_han.data.records import Batch


def match_labels(batches: Sequence[Batch], label_set: LabelSet, decimal: str | None = None) -> list[Any]:
    """Return each row's class, list of classes or value; None for a row without a label.

    A label that the model lacks is returned as written, and so is a column of another kind, such as ratings.
    """
    column = LabelColumn("the input", is_typed=False, decimal=decimal)
    codes: list[int | None] = []
    for batch in batches:
        column.source_classes = batch.source_classes or column.source_classes
        for cell in map(to_cell, batch.labels or [None] * len(batch.texts)):
            codes.append(None if cell is None else column.add_cell(cell, column.name, len(codes) + 1))
    try:
        labels = _decode_cells(column, label_set) if column.codes else []
    except DataError:
        labels = list(column.codes)
        with suppress(DataError):
            labels = parse_labels(column, None).cells
        labels = [list(cell) if isinstance(cell, tuple) else cell for cell in labels]
    return [None if code is None else labels[code] for code in codes]


def _decode_cells(column: LabelColumn, label_set: LabelSet) -> list[Any]:
    targets, unseen, _ = encode_targets(column, label_set)
    labels = label_set.decode_labels(targets)
    labels = labels if label_set.task is Task.MULTI else labels.tolist()
    for label, codes in unseen.items():
        for code in codes:
            labels[code] = [*labels[code], label] if label_set.task is Task.MULTI else label
    return labels
