"""Rows of string cells, as in a CSV file or a sheet: detect the header, and batch the rows below it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median_low

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import is_number
from hf_han.data.columns import get_known_column_names, normalize_column_name
from hf_han.data.files import InputFile
from hf_han.data.records import ReadOptions
from hf_han.data.shards import RowBatch, Shard, iter_batches

SAMPLE_ROWS = 300
_MAX_TITLE_ROWS = 20
_MAX_NAME_LENGTH = 80

Row = list[str]


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: Row | None
    data_start: int  # Index of the first data row.
    title_count: int  # Non-empty rows above the table.
    known_name_count: int  # Header cells that are in `get_known_column_names`.


def count_nonempty_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def detect_layout(sample: list[Row], options: ReadOptions) -> Layout:
    """Infer from the first rows where the table starts and how its columns are named."""
    nonempty = [index for index, row in enumerate(sample) if count_nonempty_cells(row)]
    if not nonempty:
        return Layout([], None, len(sample), 0, 0)
    # A title has one non-empty cell; a table row has several.
    min_cells = min(2, median_low(count_nonempty_cells(sample[index]) for index in nonempty[len(nonempty) // 2 :]))
    starts = [index for index in nonempty[:_MAX_TITLE_ROWS] if count_nonempty_cells(sample[index]) >= min_cells]
    starts = starts or nonempty
    known_names = get_known_column_names(options)
    known_counts = {
        index: sum(
            normalize_column_name(cell) in known_names for cell in sample[index] if len(cell) <= _MAX_NAME_LENGTH
        )
        for index in starts
        if options.header is not False and not _has_repeated_cell(sample, index)
    }
    # Below the first row, a single known name may be a label such as "y" or "comment".
    header_indices = [
        index
        for index, count in known_counts.items()
        if count > 1 or (count and (index == starts[0] or (index < nonempty[-1] and _is_header_like(sample[index]))))
    ]
    start = max(header_indices, key=known_counts.__getitem__, default=starts[0])
    has_header = options.header
    if has_header is None:
        has_header = bool(known_counts.get(start)) or (start in known_counts and _is_header_like(sample[start]))
    title_count = nonempty.index(start)
    if has_header:
        names = _make_unique_names(sample[start])
        return Layout(names, sample[start], start + 1, title_count, known_counts.get(start, 0))
    column_count = median_low(len(sample[index]) for index in nonempty[title_count:])
    if column_count == 1 and not title_count:
        start = 0  # Leading empty lines are blank texts.
    return Layout(_make_unique_names([""] * column_count), None, start, title_count, 0)


def build_grid_shard(file: InputFile, layout: Layout, batches: Iterable[RowBatch]) -> Shard:
    shard = Shard(file.name, batches, is_typed=False, is_headerless=layout.header is None)
    if layout.title_count:
        shard.notes.append(f"rows above the table, skipped: {layout.title_count}")
    if shard.is_headerless:
        shard.notes.append(f"no header row (if there is one, pass {format_option('header', True)})")
    elif not layout.known_name_count and file.options.header is None:
        shard.notes.append(
            f"the first row is read as the header (if it is data, pass {format_option('header', False)})"
        )
    classes_path = file.path.with_name("classes.txt")
    if shard.is_headerless and classes_path.is_file():
        class_names = map(str.strip, InputFile(classes_path, str(classes_path), file.options).iter_lines())
        shard.class_names = dict(enumerate(filter(None, class_names), 1))
    return shard


def batch_rows(file: InputFile, layout: Layout, numbered_rows: Iterable[tuple[int, Row]]) -> Iterator[RowBatch]:
    """Convert rows to tables. A table of several columns loses its empty rows and repeats of the header."""
    column_count = len(layout.names)
    if column_count == 1:
        data_rows = _strip_trailing_empty_lines(numbered_rows)
    else:
        data_rows = (
            (number, row) for number, row in numbered_rows if any(map(str.strip, row)) and row != layout.header
        )
    for batch in iter_batches(_fit_rows(file, column_count, data_rows), lambda item: sum(map(len, item[1]))):
        row_numbers, rows = zip(*batch, strict=True)
        columns = [pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)]
        yield RowBatch(pa.table(columns, layout.names), np.array(row_numbers))


def _fit_rows(file: InputFile, column_count: int, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """Pad or trim each row to `column_count` cells. A row that would lose a non-empty cell is rejected."""
    for row_number, row in rows:
        if count_nonempty_cells(row[column_count:]):
            error = DataError(
                f"{file.name}, row {row_number}: there are {len(row)} cells, but the table has {column_count} "
                "columns. Put double quotes around a text that contains the delimiter, or correct "
                f"{format_option('delimiter')}."
            )
            file.reject_row(row_number, error)
        else:
            yield row_number, row[:column_count] + [""] * (column_count - len(row))


def _strip_trailing_empty_lines(numbered_rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """In a one-column table an empty line is a blank text, unless no row follows it."""
    empty_count = 0
    for row_number, row in numbered_rows:
        if row:
            yield from ((number, []) for number in range(row_number - empty_count, row_number))
            yield row_number, row
        empty_count = 0 if row else empty_count + 1


def _has_repeated_cell(sample: list[Row], index: int) -> bool:
    """Return whether a cell of `sample[index]` occurs again in its column, as labels do and column names do not."""
    row = sample[index]
    cell_pairs = (pair for other_row in sample if other_row != row for pair in zip(row, other_row, strict=False))
    return any(cell.strip() and cell == other_cell for cell, other_cell in cell_pairs)


def _is_header_like(row: Row) -> bool:
    return not any(
        len(cell) > _MAX_NAME_LENGTH or is_number(cell) or len(cell.split()) > 3 or cell.endswith((".", "!", "。"))
        for cell in row
    )


def _make_unique_names(header: Row) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell if cell.strip() else f"column{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
