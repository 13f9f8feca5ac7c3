"""JSON and JSON Lines files."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from hf_han.core.errors import DataError, format_option
from hf_han.data.files import InputFile
from hf_han.data.shards import Record, Shard, batch_records

_NumberedRecord = tuple[int, Record, str | None, str | Record]  # The items of `batch_records`.


def read_json(file: InputFile) -> Shard:
    return Shard(file.name, batch_records(_iter_document_records(file)))


def read_json_lines(file: InputFile) -> Shard:
    # A row is never a list, so this is a JSON document with the wrong extension.
    needs_lines = file.keeps_lines or file.skipped_rows is not None or not file.is_seekable
    if not needs_lines and next(file.enumerate_lines(), (1, ""))[1].startswith("["):
        return read_json(file)
    return Shard(file.name, batch_records(_iter_line_records(file)))


def _iter_line_records(file: InputFile) -> Iterator[_NumberedRecord]:
    decode = msgspec.json.Decoder(dict).decode
    for line_number, line in file.enumerate_lines():
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            record = None
        if record:
            yield line_number, record, line, line
        elif line and not line.isspace():
            try:
                value = _parse_line(file, line_number, line)
                record = _to_record(file, line_number, value)
            except DataError as error:
                file.reject_row(line_number, error)
            else:
                yield line_number, record, line, line if isinstance(value, dict) else record


def _parse_line(file: InputFile, line_number: int, line: str) -> Any:
    """The standard parser is slower than msgspec, but accepts NaN and lone surrogates, and gives an error's column."""
    try:
        return _parse_json(f"{file.name}, line {line_number}", line)
    except json.JSONDecodeError as error:
        raise _build_syntax_error(file, line_number, error) from None


def _iter_document_records(file: InputFile) -> Iterator[_NumberedRecord]:
    try:
        with file.open_text() as stream:
            content = _parse_json(file.name, stream.read())
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _build_syntax_error(file, error.lineno, error) from None
        yield from _iter_line_records(file)
        return
    for row_number, value in enumerate(_extract_rows(content), 1):
        record = _to_record(file, row_number, value)
        yield row_number, record, None, value if isinstance(value, dict) else record


def _parse_json(location: str, text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise DataError(f"{location}: its JSON is nested too deeply. Use one flat object per document.") from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:  # An integer of thousands of digits.
        raise DataError(f"{location}: {error}") from None


def _extract_rows(content: Any) -> list[Any]:
    """Return the rows of a list, of an object that wraps one list of objects, or of an object of columns."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    values = list(content.values())
    tables = [value for value in values if value and isinstance(value, list) and isinstance(value[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(content, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):  # The default of `DataFrame.to_json`.
        return [{name: column.get(index) for name, column in content.items()} for index in values[0]]
    return [content]


def _to_record(file: InputFile, row_number: int, value: Any) -> Record:
    if not value and isinstance(value, dict):
        return {"text": None}
    if isinstance(value, dict | str):
        return value if isinstance(value, dict) else {"text": value}
    raise DataError(f'{file.name}, row {row_number}: expected an object such as {{"text": "...", "label": "..."}}.')


def _build_syntax_error(file: InputFile, line_number: int, error: json.JSONDecodeError) -> DataError:
    return DataError(
        f"{file.name}, line {line_number}: not valid JSON ({error.msg}, column {error.colno}). "
        f"Correct the line, or specify another {format_option('format')}."
    )
