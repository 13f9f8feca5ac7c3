"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from hf_han.core.errors import DataError
from hf_han.core.escaping import format_list
from hf_han.data.files import InputFile
from hf_han.data.formats.grid import SAMPLE_ROWS, Row, batch_rows, build_grid_shard, detect_layout
from hf_han.data.shards import Shard

MergedRange = tuple[tuple[int, int], tuple[int, int]]  # The first and the last (row, column), from 0.

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(file: InputFile, sheet_name: str | None = None) -> Shard:
    """Read the sheet `sheet_name`, or else the first visible one with known column names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with file.open_binary() as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        all_names = [sheet.name for sheet in worksheets]
        visible_names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
        names = [name for name in all_names if name == sheet_name] if sheet_name else visible_names
        if not names:
            raise DataError(
                f"{file.name}: no such sheet. Append one of these to the path, after a colon: {format_list(all_names)}."
            )
        sheets = {name: _read_sheet(file, workbook, name) for name in names}
    except CalamineError as error:
        raise DataError(f"{file.name} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    layouts = {name: detect_layout(rows[:SAMPLE_ROWS], file.options) for name, rows in sheets.items()}
    best_name = max(sheets, key=lambda name: (min(layouts[name].known_name_count, 2), min(len(layouts[name].names), 2)))
    layout = layouts[best_name]
    numbered_rows = islice(enumerate(sheets[best_name], 1), layout.data_start, None)
    shard = build_grid_shard(file, layout, batch_rows(file, layout, numbered_rows))
    if not sheet_name and (other_names := [name for name in all_names if name != best_name]):
        shard.notes.append(
            f"read sheet {best_name!r}, skipped {format_list(map(repr, other_names))} "
            f"(select one as in {file.name}:{other_names[0]})"
        )
    return shard


def _read_sheet(file: InputFile, workbook: Any, name: str) -> list[Row]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged_ranges = _iter_ods_merged_ranges(file, name)
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    _fill_merged_rows(rows, merged_ranges)
    return rows


def _fill_merged_rows(rows: list[Row], merged_ranges: Iterable[MergedRange]) -> None:
    """Copy a merged cell to each row that it spans. An otherwise empty row belongs to the one above and stays empty."""
    for (first_row, column), (last_row, _) in merged_ranges:
        for row in rows[first_row + 1 : last_row + 1]:
            if any(row) and column < len(row):
                row[column] = rows[first_row][column]


def _iter_ods_merged_ranges(file: InputFile, sheet_name: str) -> Iterator[MergedRange]:
    """Calamine reads merged ranges only from Excel's formats."""
    with file.open_binary() as stream, zipfile.ZipFile(stream) as archive:
        tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet_name)
    row_index = 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            if (row_span := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                yield (row_index, column_index), (row_index + row_span - 1, column_index)
            column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        row_index += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))


def _format_cell(cell: Any) -> str:
    # A workbook stores every number as a float.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
