"""Read in-memory data: lists, arrays, Series and `Dataset` columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_han.core.conversion import to_list, to_python
from hf_han.core.errors import DataError
from hf_han.core.texts import to_text_list
from hf_han.data.label_columns import MISSING_CLASS_ID
from hf_han.data.records import Examples
from hf_han.data.shards import MAX_BATCH_ROWS, Shard, number_tables, to_arrow_array


def read_examples(examples: Examples) -> Shard:
    columns: dict[str, list[Any]] = {"text": to_text_list(examples.texts)}
    row_count = len(columns["text"])
    for name, values in (("label", examples.labels), ("group", examples.groups), ("weight", examples.weights)):
        if values is not None:
            columns[name] = list(map(to_python, to_list(values, f"{name}s", allow_matrix=name == "label")))
            if len(columns[name]) != row_count:
                raise DataError(f"There are {row_count:,} texts but {len(columns[name]):,} {name}s. Give one per text.")
    if examples.soft_labels is not None:
        columns |= _read_soft_labels(examples.soft_labels, row_count)
    if type(getattr(examples.labels, "features", None)).__name__ == "ClassLabel":
        columns["label"] = [None if label == MISSING_CLASS_ID else label for label in columns["label"]]
    tables = (
        pa.table({name: to_arrow_array(values[start : start + MAX_BATCH_ROWS]) for name, values in columns.items()})
        for start in range(0, row_count, MAX_BATCH_ROWS)
    )
    matrix_columns = _get_matrix_columns(examples.labels, columns.get("label", []))
    return Shard("the given examples", number_tables(tables), has_fixed_columns=True, matrix_columns=matrix_columns)


def _read_soft_labels(soft_labels: Any, row_count: int) -> dict[str, Any]:
    """Return a column for each class of a DataFrame or a matrix, and otherwise one of numbers or mappings."""
    if len(soft_labels) != row_count:
        raise DataError(f"There are {row_count:,} texts but {len(soft_labels):,} soft_labels. Give one per text.")
    if hasattr(soft_labels, "columns"):
        return {f"soft_label_{name}": np.asarray(soft_labels[name]) for name in soft_labels.columns}
    if getattr(soft_labels, "ndim", 1) == 2:
        columns = np.asarray(soft_labels).T
        names = [f"soft_label_{index}" for index in range(len(columns))] if len(columns) > 1 else ["soft_label"]
        return dict(zip(names, columns, strict=True))
    return {"soft_label": list(map(to_python, to_list(soft_labels, "soft_labels")))}


def _get_matrix_columns(labels: Any, rows: list[Any]) -> tuple[str, ...]:
    """Return the column names of a DataFrame with one 0/1 column per class, or else ()."""
    names = tuple(getattr(labels, "columns", ()))
    if len(names) < 2 or not all(isinstance(name, str) for name in names):
        return ()
    return names if all(value in (0, 1) for row in rows for value in row) else ()
