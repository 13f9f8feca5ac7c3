"""CSV and TSV files, with any delimiter.

The standard library's strict reader is the reference. Arrow's is several times as fast, and is used wherever the two
agree. The dialect is detected by scoring trial parses, because library sniffers silently drop rows of a malformed file.
"""

import codecs
import csv
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import batched, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_han.core.errors import DataError, format_option
from hf_han.data.charsets import UTF_8
from hf_han.data.files import InputFile, get_extension
from hf_han.data.formats.grid import (
    SAMPLE_ROWS,
    Layout,
    Row,
    batch_rows,
    build_grid_shard,
    count_nonempty_cells,
    detect_layout,
)
from hf_han.data.records import MAX_CLASSES, MAX_DOCUMENT_BYTES
from hf_han.data.shards import RowBatch, Shard

Dialect = dict[str, Any]  # Keyword arguments of `csv.reader`.

_BLOCK_BYTES = 1 << 22
_ARROW_BLOCKS_PER_BATCH = 4  # Arrow reads 32 of its blocks ahead, so they are smaller than a batch.
_MAX_COLUMNS = 2 * MAX_CLASSES  # A wider row is a long text that was split at its commas.
_UNIT_SEPARATOR = "\x1f"
_ONE_COLUMN: Dialect = {"delimiter": _UNIT_SEPARATOR}
_DIALECTS: list[Dialect] = [
    *({"delimiter": delimiter} for delimiter in "\t,;|"),
    *({"delimiter": delimiter, "skipinitialspace": True} for delimiter in ",;"),
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
    {"delimiter": ",", "escapechar": "\\"},
    _ONE_COLUMN,
    _ONE_COLUMN | {"quoting": csv.QUOTE_NONE},
]


def read_delimited(file: InputFile) -> Shard:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    trials = [(*_score_dialect(file, dialect), dialect) for dialect in _list_dialects(file.options.delimiter)]
    _, layout, dialect = max(trials, key=lambda trial: trial[0])
    shard = build_grid_shard(file, layout, _iter_row_batches(file, dialect, layout))
    shard.delimiter = dialect["delimiter"]
    if file.keeps_lines:
        source_rows = _enumerate_source_rows(file, dialect)
        shard.header_lines = [text for _, text in islice(source_rows, layout.data_start)]
        shard.batches = (_add_lines(batch, source_rows) for batch in shard.batches)
    return shard


def _enumerate_source_rows(file: InputFile, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Yield each row's number, and the lines that the parser consumed for it, without the last line feed."""
    consumed_lines = []

    def record_line(line: str) -> str:
        consumed_lines.append(line)
        return line

    for row_number, _ in _enumerate_rows(file, dialect, map(record_line, file.iter_lines(newline=""))):
        yield row_number, "".join(consumed_lines).removesuffix("\n")
        consumed_lines.clear()


def _add_lines(batch: RowBatch, source_rows: Iterator[tuple[int, str]]) -> RowBatch:
    numbers = batch.row_numbers.tolist()
    return batch._replace(lines=[next(text for number, text in source_rows if number == row) for row in numbers])


def _list_dialects(delimiter: str | None) -> list[Dialect]:
    if delimiter is None:
        return _DIALECTS
    standard = {"delimiter": "\t" if delimiter in ("tab", "\\t") else delimiter}
    return [standard, standard | {"skipinitialspace": True}, standard | {"quoting": csv.QUOTE_NONE}]


def _parse_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    delimiter = dialect["delimiter"]
    if len(delimiter) == 1:
        return csv.reader(lines, strict=True, **dialect)
    # `csv` takes a single character, so one is substituted, and restored inside quoted cells.
    lines = (line.replace(delimiter, _UNIT_SEPARATOR) for line in lines)
    rows = csv.reader(lines, strict=True, **dialect | _ONE_COLUMN)
    return ([cell.replace(_UNIT_SEPARATOR, delimiter) for cell in row] for row in rows)


def _score_dialect(file: InputFile, dialect: Dialect) -> tuple[tuple[float, ...], Layout]:
    """Parse the first rows in `dialect`. Return a sort key for how table-like they are, and their layout."""
    sample: list[Row] = []
    is_malformed, sample_size = False, 0
    try:
        for row in islice(_parse_rows(file.iter_lines(newline=""), dialect), SAMPLE_ROWS):
            if len(row) > _MAX_COLUMNS:
                return (-1,), detect_layout([], file.options)
            sample.append(row)
            sample_size += sum(map(len, row))
            if sample_size > _BLOCK_BYTES and len(sample) >= 5:
                break
    except csv.Error:
        is_malformed = True
    if any("\0" in cell for row in sample[:1] for cell in row):
        raise DataError(
            f"{file.name} contains NUL bytes. If it is UTF-16 text, pass {format_option('encoding', 'utf-16-le')}."
        )
    layout = detect_layout(sample, file.options)
    column_count, is_standard = len(layout.names), len(dialect) == 1
    row_lengths = Counter(len(row) for row in sample[layout.data_start :] if count_nonempty_cells(row))
    regularity = row_lengths[column_count] / row_lengths.total() if row_lengths else 0.0
    if dialect["delimiter"] == _UNIT_SEPARATOR:
        # Every file is a regular one-column table, so this dialect must score below a nearly regular wider one.
        regularity = 0.8
    elif (column_count < 2 and not file.options.delimiter) or (is_malformed and not is_standard):
        return (-1,), layout
    is_comma = dialect["delimiter"] == ","
    matches_extension = is_comma == (get_extension(file.path) == ".csv")
    # Commas inside every text can be regular too, but they are followed by a space.
    splits_prose = is_comma and all(cell[:1] == " " for row in sample[:20] for cell in row[1:])
    if layout.header is None and (splits_prose or dialect.get("skipinitialspace")):
        regularity = min(regularity, 0.7)
    name_scores = min(layout.known_name_count, 1), column_count > 1 and layout.known_name_count
    return (*name_scores, regularity, not is_malformed, is_standard, matches_extension), layout


def _iter_row_batches(file: InputFile, dialect: Dialect, layout: Layout) -> Iterator[RowBatch]:
    resume_index: int | None = layout.data_start
    if _can_use_arrow(file, dialect, layout):
        resume_index = yield from _read_with_arrow(file, dialect, layout)
    if resume_index is not None:
        numbered_rows = _enumerate_rows(file, dialect, file.iter_lines(newline=""))
        yield from batch_rows(file, layout, islice(numbered_rows, resume_index, None))


def _enumerate_rows(file: InputFile, dialect: Dialect, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
    row_number = 0
    try:
        for row_number, row in enumerate(_parse_rows(lines, dialect), 1):
            yield row_number, row
    except csv.Error as error:
        raise DataError(
            f"{file.name}, row {row_number + 1}: a quoted cell is not closed properly, or is too long ({error}). "
            'Close the quote, and write a quote inside a quoted cell as "".'
        ) from None


def _can_use_arrow(file: InputFile, dialect: Dialect, layout: Layout) -> bool:
    # Arrow supports no other dialect options, and numbers rows differently below a title.
    if dialect.keys() - {"delimiter", "quoting"} or layout.data_start > 1 or not layout.names:
        return False
    if file.codec != UTF_8 or len(dialect["delimiter"].encode()) > 1:
        return False
    return "quoting" in dialect or _has_balanced_quotes(file, dialect["delimiter"])


def _has_balanced_quotes(file: InputFile, delimiter: str) -> bool:
    """Return whether every quote opens a cell, closes one or is doubled. Arrow merges rows after an unmatched one."""
    boundary_bytes = list(f'{delimiter}"\r\n'.encode())
    parity = 0  # 1 inside a quoted cell.
    with file.open_binary() as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES):
            # The appended newline follows the last byte and, at index -1, precedes the first.
            content = np.frombuffer(block.removeprefix(codecs.BOM_UTF8) + b"\n", np.uint8)
            quote_indices = np.flatnonzero(content == ord('"'))
            outer_indices = np.append(quote_indices[parity::2] - 1, quote_indices[1 - parity :: 2] + 1)
            if not np.isin(content[outer_indices], boundary_bytes).all():
                return False
            parity = (parity + len(quote_indices)) % 2
    return not parity


def _read_with_arrow(file: InputFile, dialect: Dialect, layout: Layout) -> Generator[RowBatch, None, int | None]:
    """Yield the same rows as `batch_rows`. If a block needs the strict reader, return its first row index."""
    row_index = layout.data_start
    read_options = pyarrow.csv.ReadOptions(
        column_names=layout.names,
        skip_rows_after_names=row_index,
        block_size=_BLOCK_BYTES // _ARROW_BLOCKS_PER_BATCH,
        use_threads=False,
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=dialect["delimiter"],
        quote_char=False if "quoting" in dialect else '"',
        newlines_in_values=True,
        ignore_empty_lines=False,
    )
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(layout.names, pa.large_string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    with file.open_binary() as stream, suppress(pa.ArrowInvalid):
        reader = pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options)
        for batch in map(pa.concat_batches, batched(reader, _ARROW_BLOCKS_PER_BATCH)):
            if batch.num_columns == 1 and batch[0].null_count:
                return row_index  # An empty line is a row only if another row follows.
            columns = [column.fill_null("") for column in batch.columns]
            blank_masks = (pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)) for column in columns)
            is_skipped = reduce(pc.and_, blank_masks) if len(columns) > 1 else batch[0].is_null()
            if layout.header and len(columns) > 1:
                is_skipped = pc.or_(is_skipped, reduce(pc.and_, map(pc.equal, columns, layout.header)))
            indices = np.flatnonzero(~is_skipped.to_numpy(zero_copy_only=False))
            table = pa.table(columns, layout.names)
            if len(indices):
                yield RowBatch(table if len(indices) == len(table) else table.take(indices), indices + row_index + 1)
            row_index += len(batch)
        return None
    return row_index
