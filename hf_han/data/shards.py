"""What every format is read into: a shard (one file, directory of documents or Hub split) of row batches."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_han.core.texts import replace_surrogates

MAX_BATCH_ROWS = 4096
MAX_BATCH_SIZE = 16_000_000  # In characters or bytes, so that a batch of long documents has fewer rows.
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)

Record = dict[str, Any]


class RowBatch(NamedTuple):
    table: pa.Table
    row_numbers: np.ndarray  # From 1, as a spreadsheet or a text editor counts.
    lines: Sequence[str] = ()  # Each row's source text without the last line feed. CSV has them on request.
    # JSON input only: each row's source text or parsed object. `table` adds nulls for absent keys and unifies numbers.
    records: Sequence[str | Record] = ()


@dataclass
class Shard:
    name: str
    batches: Iterable[RowBatch]
    is_typed: bool = True  # False if the format cannot distinguish 1 from "1".
    is_headerless: bool = False
    has_fixed_columns: bool = False  # The format has no column names; the reader calls them "text" and "label".
    delimiter: str | None = None  # Of a CSV file.
    class_names: dict[int, str] = field(default_factory=dict)  # From classes.txt.
    matrix_columns: tuple[str, ...] = ()  # The class names, if the label cells are rows of a 0/1 DataFrame.
    header_lines: list[str] = field(default_factory=list)  # The rows above the data, as in `RowBatch.lines`.
    notes: list[str] = field(default_factory=list)  # Lines for the data report.


def iter_batches[Item](items: Iterable[Item], get_size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Yield lists that end at `MAX_BATCH_ROWS` items or at a total size of `MAX_BATCH_SIZE`."""
    batch, batch_size = [], 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if len(batch) == MAX_BATCH_ROWS or batch_size >= MAX_BATCH_SIZE:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch


def number_tables(tables: Iterable[pa.Table]) -> Iterator[RowBatch]:
    """Number the rows of consecutive `tables` from 1."""
    first_row_number = 1
    for table in tables:
        yield RowBatch(table, np.arange(first_row_number, first_row_number + len(table)))
        first_row_number += len(table)


def batch_records(numbered_records: Iterable[tuple[int, Record, *tuple[Any, ...]]]) -> Iterator[RowBatch]:
    """Convert (row number, record) pairs to tables whose columns are the union of all keys so far.

    A third and a fourth item, if there are any, go to `RowBatch.lines` and `RowBatch.records`.
    """
    names: dict[str, None] = {}
    for batch in iter_batches(numbered_records, _count_characters):
        row_numbers, records, *originals = zip(*batch, strict=True)
        names |= dict.fromkeys(itertools.chain.from_iterable(records))
        columns = {replace_surrogates(name): to_arrow_array([record.get(name) for record in records]) for name in names}
        yield RowBatch(pa.table(columns), np.array(row_numbers), *originals)


def parse_record(record: str | Record) -> Record:
    return json.loads(record) if isinstance(record, str) else record


def to_arrow_array(values: Sequence[Any]) -> pa.Array:
    """Return `values` with their common type, or serialized as strings if they have none."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        # UTF-8 cannot encode a lone surrogate. "replace" substitutes one character, so offsets stay valid.
        strings = [None if value is None else serialize_value(value).encode(errors="replace") for value in values]
        return pa.array(strings, pa.string())


def serialize_value(value: Any) -> str:
    """Return a number, boolean, None or container as JSON, and any other value as `str(value)`."""
    return _JSON_ENCODER.encode(value) if isinstance(value, int | float | list | tuple | dict | None) else str(value)


def _count_characters(item: tuple[int, Record, *tuple[Any, ...]]) -> int:
    line = item[2] if len(item) > 2 else None
    return len(line) if line else sum([len(value) for value in item[1].values() if type(value) is str])
