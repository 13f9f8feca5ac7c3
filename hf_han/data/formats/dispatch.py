"""Detect a file's format, and call its reader."""

import re
from collections.abc import Callable
from itertools import islice

from hf_han.data.columns import get_known_column_names, normalize_column_name
from hf_han.data.files import InputFile, get_extension
from hf_han.data.formats.delimited import read_delimited
from hf_han.data.formats.excel import read_workbook
from hf_han.data.formats.json_records import read_json, read_json_lines
from hf_han.data.formats.parquet import read_parquet
from hf_han.data.formats.plain_text import FASTTEXT_LABEL, read_document, read_fasttext, read_lines, read_tang
from hf_han.data.shards import Shard

FORMAT_BY_EXTENSION = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "excel"),
    ".json": "json",
    ".ss": "tang",
}
_READER_BY_FORMAT: dict[str, Callable[[InputFile], Shard]] = {
    "csv": read_delimited,
    "excel": read_workbook,
    "parquet": read_parquet,
    "json": read_json,
    "jsonl": read_json_lines,
    "fasttext": read_fasttext,
    "tang": read_tang,
    "document": read_document,
    "lines": read_lines,
}
LINE_FORMATS = ("lines", "jsonl", "fasttext", "tang")  # They can be read from a pipe in one pass.
JSON_OBJECT_START = re.compile(r'\s*\{\s*(["}]|\Z)')  # A pipe may have delivered only the brace so far.
_SAMPLE_LINES = 20
_PARQUET_SIGNATURE = b"PAR1\x15"  # The magic number, and the first byte of a page header.


def detect_format(file: InputFile, *, labelled: bool) -> str:
    return file.options.format or FORMAT_BY_EXTENSION.get(get_extension(file.path)) or _sniff_format(file, labelled)


def read_file(file: InputFile, *, labelled: bool) -> Shard:
    file_format = detect_format(file, labelled=labelled)
    shard = _READER_BY_FORMAT[file_format](file)
    if file_format not in ("excel", "parquet"):
        shard.notes.extend(file.describe_encoding())
    return shard


def _sniff_format(file: InputFile, labelled: bool) -> str:
    if not file.is_seekable:
        return "lines"
    if file.options.delimiter:
        return "csv"
    with file.open_binary() as stream:
        if stream.read(len(_PARQUET_SIGNATURE)) == _PARQUET_SIGNATURE:
            return "parquet"
    lines = [line for _, line in islice(file.enumerate_lines(), _SAMPLE_LINES) if line.strip()] or [""]
    if any(FASTTEXT_LABEL.search(line) for line in lines):
        return "fasttext"
    if JSON_OBJECT_START.match(lines[0]):
        return "jsonl"
    if all(line.count("\t\t") == 3 for line in lines):
        return "tang"
    names = {normalize_column_name(cell.strip('"')) for cell in re.split(r"[\t;|]|,(?! )", lines[0])}
    return "csv" if labelled or (len(names) > 1 and names & get_known_column_names(file.options)) else "lines"
