"""The fields of a column of objects, named as in "data.text".

`to_arrow_array` serializes the objects of a batch if one field's type differs between two of them, so such a column
holds either structs or JSON strings.
"""

import json

import pyarrow as pa

from hf_han.data.shards import Record, to_arrow_array


def list_nested_fields(table: pa.Table) -> list[str]:
    names = table.flatten().column_names
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            names += [f"{name}.{key}" for cell in column.drop_null()[:1].to_pylist() for key in _parse_object(cell)]
    return [name for name in names if name not in table.column_names]


def get_nested_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return the field `name`, with a null for each row that lacks it."""
    if name in (flat_table := table.flatten()).column_names:
        return flat_table[name]
    for parent, column in zip(table.column_names, table.columns, strict=True):
        if name.startswith(f"{parent}.") and pa.types.is_string(column.type):
            key = name.removeprefix(f"{parent}.")
            return pa.chunked_array([to_arrow_array([_parse_object(cell).get(key) for cell in column.to_pylist()])])
    return pa.chunked_array([pa.nulls(len(table))])


def _parse_object(cell: str | None) -> Record:
    try:
        return json.loads(cell) if cell and cell.startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
