"""Extract the label cells of a table, and dictionary-encode them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import compress
from typing import Any

import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import parse_number
from hf_han.data.column_types import INDICATOR_VALUES
from hf_han.data.label_cells import Cell
from hf_han.data.shards import RowBatch, Shard, serialize_value

MISSING_CLASS_ID = -1  # As in `datasets.ClassLabel`.


@dataclass
class LabelColumn:
    """The distinct label cells of a split, which are far fewer than its rows. A cell's code is its position."""

    name: str = ""  # Of the source, for messages.
    is_typed: bool = True  # False where the format cannot distinguish 1 from "1".
    decimal: str | None = None  # `ReadOptions.decimal`.
    delimiter: str | None = None  # Of a CSV file.
    source_classes: tuple[str, ...] = ()  # The classes in order, if the source declares them.
    codes: dict[Cell, int] = field(default_factory=dict)
    row_counts: list[int] = field(default_factory=list)
    first_locations: list[tuple[str, int]] = field(default_factory=list)  # The file name and row number.

    def add_cell(self, cell: Cell, file_name: str, row_number: int) -> int:
        """Count one occurrence of `cell`, and return its code."""
        code = self.codes.setdefault(cell, len(self.codes))
        if code == len(self.row_counts):
            self.row_counts.append(0)
            self.first_locations.append((file_name, row_number))
        self.row_counts[code] += 1
        return code

    def format_location(self, code: int) -> str:
        return "{}, row {}".format(*self.first_locations[code])


def extract_label_cells(shard: Shard, batch: RowBatch, names: list[str]) -> tuple[list[Any], dict[int, str]]:
    """Return each row's cell in the columns `names` (None if missing), and the classes that the source declares."""
    if len(names) > 1:
        rows = zip(*(_iter_indicators(shard, batch, name) for name in names), strict=True)
        classes = [name.strip() for name in names]
        return [None if None in row else tuple(compress(classes, row)) for row in rows], dict(enumerate(classes))
    cells = [to_cell(value) for value in batch.table[names[0]].to_pylist(maps_as_pydicts="lossy")]
    if shard.matrix_columns:
        return cells, dict(enumerate(shard.matrix_columns))
    class_names = _read_class_label_names(batch.table.schema, names[0])
    if not class_names and shard.class_names and all(cell is None or str(cell).isdecimal() for cell in cells):
        class_names = shard.class_names
    if class_names:
        cells = [
            _decode_class_ids(cell, class_names, shard, row) for cell, row in zip(cells, batch.row_numbers, strict=True)
        ]
    return cells, class_names


def to_cell(value: Any) -> Any:
    """Return `value` in a hashable, JSON-serializable form, or None if it is missing."""
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float | Decimal):
        return None if value != value else float(value)
    if isinstance(value, dict):
        return serialize_value(value) if any(item is not None for item in value.values()) else None
    if isinstance(value, list):
        if any(isinstance(item, dict | list) for item in value):
            return serialize_value(value)
        return tuple(item for item in map(to_cell, value) if item is not None)
    return str(value)


def _iter_indicators(shard: Shard, batch: RowBatch, name: str) -> Iterator[bool | None]:
    """Yield each row's indicator, or None for -1, which marks a row as unlabelled."""
    for value, row_number in zip(batch.table[name].to_pylist(), batch.row_numbers, strict=True):
        key = str(to_cell(value) or 0).strip().lower()
        indicator = INDICATOR_VALUES.get(key)
        if indicator is None and parse_number(key) != MISSING_CLASS_ID:
            raise DataError(
                f"{shard.name}, row {row_number}: column {name!r} holds {value!r}. Where "
                f"{format_option('label_column')} names several columns, each must hold 0 or 1."
            )
        yield indicator


def _read_class_label_names(schema: pa.Schema, column: str) -> dict[int, str]:
    """Return the names of a `ClassLabel` column, which `datasets` stores in the schema, in Parquet files too."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    feature = features.get(column, {})
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return dict(enumerate(feature["names"])) if feature.get("_type") == "ClassLabel" else {}


def _decode_class_ids(cell: Any, class_names: dict[int, str], shard: Shard, row_number: int) -> Any:
    if isinstance(cell, tuple):
        return tuple(
            _decode_class_ids(item, class_names, shard, row_number) for item in cell if item != MISSING_CLASS_ID
        )
    if cell is None or cell == MISSING_CLASS_ID:
        return None
    if int(cell) not in class_names:
        raise DataError(
            f"{shard.name}, row {row_number}: class {cell} has no name; classes.txt or the data set names only "
            f"{min(class_names)} to {max(class_names)}. Correct the row or the list of names."
        )
    return class_names[int(cell)]
