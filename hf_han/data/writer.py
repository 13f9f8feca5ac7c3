"""Write the input's rows with added prediction columns."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_han.core.atomic_write import write_atomically
from hf_han.core.errors import DataError
from hf_han.data.columns import normalize_column_name
from hf_han.data.files import get_extension, open_output
from hf_han.data.records import Batch, Examples, Source
from hf_han.data.shards import Record, parse_record, serialize_value
from hf_han.data.sources import expand_source, get_local_path

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
_FORMULA_START = r"^([\s\p{Z}]*[-+=@－＋＝＠]|[\t\r])"
_SIGNED_NUMBER = r"^[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?$"


class TableWriter:
    """Writes CSV, TSV, JSON Lines or Parquet. The file appears only if the `with` block ends without an error.

    The format is that of `extension`, by default the path's, which may be followed by that of a compression.

    A later file or JSON row may add a column or change its type, so the output's schema is known only at the end.
    Until then the batches are spooled to an unlinked temporary file.
    """

    def __init__(self, path: str | os.PathLike[str], source: Source | None, extension: str | None = None) -> None:
        self._path = validate_output_path(path, source)
        self._extension = extension or get_extension(self._path)
        if self._extension not in (*_DELIMITERS, *_JSON_LINES_EXTENSIONS, ".parquet"):
            raise DataError(f"{path}: unknown output format. Use the extension .csv, .tsv, .jsonl or .parquet.")
        self._input_types: dict[str, set[pa.DataType]] = {}
        self._added_types: dict[str, set[pa.DataType]] = {}
        self._batch_count = 0

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._spool = tempfile.TemporaryFile(dir=self._path.parent, prefix=".hf-han-")
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> None:
        with self._spool:
            if error_type is None:
                with write_atomically(self._path.parent) as directory, open_output(directory / self._path.name) as file:
                    try:
                        self._write_output(file)
                    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                        raise DataError(
                            f"{self._path} cannot hold the input's columns ({error}). Write to a .jsonl file."
                        ) from None

    def write(self, batch: Batch, added_columns: dict[str, pa.Array]) -> None:
        """Append rows. An added column whose name is also in the input gets the prefix "predicted_"."""
        input_table, added_table = batch.table, pa.table(added_columns)
        for table, types_by_name in ((input_table, self._input_types), (added_table, self._added_types)):
            for field in table.schema:
                types_by_name.setdefault(field.name, set()).add(field.type)
        if self._extension in _JSON_LINES_EXTENSIONS:
            input_table = pa.table({"json": _to_json_objects(batch.records or _to_records(input_table))})
        elif self._extension in _DELIMITERS and batch.records:
            records = list(map(parse_record, batch.records))
            names = input_table.column_names
            input_table = pa.table({name: _serialize_cells(row.get(name) for row in records) for name in names})
        for table in (input_table, added_table):
            with pa.ipc.new_stream(self._spool, table.schema) as stream:
                stream.write_table(table)
        self._batch_count += 1

    def _iter_spooled_tables(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        self._spool.seek(0)
        for _ in range(self._batch_count):
            yield pa.ipc.open_stream(self._spool).read_all(), pa.ipc.open_stream(self._spool).read_all()

    def _write_output(self, file: IO[bytes]) -> None:
        output_names = _rename_added_columns(self._added_types, self._input_types)
        if self._extension in _JSON_LINES_EXTENSIONS:
            for input_table, added_table in self._iter_spooled_tables():
                added_table = added_table.rename_columns([output_names[name] for name in added_table.column_names])
                pairs = zip(input_table[0].to_pylist(), added_table.to_pylist(), strict=True)
                file.write(b"".join(itertools.starmap(_append_json_fields, pairs)))
            return
        names = [*self._input_types, *output_names.values()]
        if self._extension in _DELIMITERS:
            names = _escape_csv_formulas(pa.array(names, pa.string())).to_pylist()
            schema = pa.schema([(name, pa.large_string()) for name in names])
            options = pyarrow.csv.WriteOptions(delimiter=_DELIMITERS[self._extension])
            arrow_writer = pyarrow.csv.CSVWriter(file, schema, write_options=options)
        else:
            from pyarrow.parquet import ParquetWriter

            types = map(_unify_types, [*self._input_types.values(), *self._added_types.values()])
            schema = pa.schema(list(zip(names, types, strict=True)))
            arrow_writer = ParquetWriter(file, schema)
        with arrow_writer:
            for input_table, added_table in self._iter_spooled_tables():
                columns = _get_columns(input_table, self._input_types) + _get_columns(added_table, self._added_types)
                columns = list(map(_cast_column, columns, schema.types))
                if self._extension in _DELIMITERS:
                    columns = list(map(_escape_csv_formulas, columns))
                arrow_writer.write_table(pa.table(columns, schema=schema))


def validate_output_path(path: str | os.PathLike[str], source: Source | None) -> Path:
    """Return `path`, expanded. Raise if it is a directory, or if writing it would overwrite any part of `source`."""
    output_path = Path(path).expanduser()
    if output_path.is_dir():
        raise DataError(f"{path} is a directory. Specify a file.")
    if source is not None and output_path.exists() and _is_input(output_path, source):
        raise DataError(f"{path} is the input, or a part of it, and is never overwritten. Specify another file.")
    return output_path


def _is_input(path: Path, source: Source) -> bool:
    members = [member for member in expand_source(source) if not isinstance(member, Examples)]
    if "-" in members and os.path.samestat(path.stat(), os.fstat(0)):
        return True
    enclosing_paths = [path.resolve(), *path.resolve().parents]
    return any(
        any(map(input_path.samefile, enclosing_paths)) for input_path in filter(None, map(get_local_path, members))
    )


def _rename_added_columns(added_names: Iterable[str], input_names: Iterable[str]) -> dict[str, str]:
    """Added names are compared with each other exactly, since score_-1 and score_1 are equal once normalized."""
    used_names = set(map(normalize_column_name, input_names))
    output_names: dict[str, str] = {}
    for name in added_names:
        output_name = name
        while normalize_column_name(output_name) in used_names or output_name in output_names.values():
            output_name = f"predicted_{output_name}"
        output_names[name] = output_name
    return output_names


def _get_columns(table: pa.Table, names: Iterable[str]) -> list[pa.ChunkedArray]:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return [columns.get(name, pa.chunked_array([pa.nulls(len(table))])) for name in names]


def _unify_types(types: set[pa.DataType]) -> pa.DataType:
    """Return a Parquet type that holds each of `types`, which is a string if nothing else does."""
    schemas = [pa.schema({"column": data_type}) for data_type in sorted(types, key=str)]
    try:
        data_type = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.large_string()
    # Parquet cannot store an object without fields.
    return pa.large_string() if "struct<>" in str(data_type) else data_type


def _cast_column(column: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | pa.Array:
    # Lists become JSON, which the label parser reads back as lists.
    if data_type == pa.large_string() and (pa.types.is_nested(column.type) or "binary" in str(column.type)):
        return _serialize_cells(column.to_pylist())
    return column.cast(data_type, safe=False)


def _serialize_cells(values: Iterable[Any]) -> pa.Array:
    cells = [None if value is None else serialize_value(value).encode(errors="replace") for value in values]
    return pa.array(cells, pa.large_string())


def _escape_csv_formulas(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate. Signed numbers are unchanged."""
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA_START), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    if not pc.any(is_formula).as_py():
        return cells
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _to_records(table: pa.Table) -> list[Record]:
    """Return the rows of `table`, with null for NaN and infinity, which JSON cannot represent."""
    columns = [
        pc.if_else(pc.is_finite(column), column, None) if pa.types.is_floating(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names).to_pylist()


def _to_json_objects(records: Iterable[str | Record]) -> pa.Array:
    # "backslashreplace" writes a lone surrogate as the JSON escape that it came from.
    objects = (record.strip() if isinstance(record, str) else serialize_value(record) for record in records)
    return pa.array([text.encode(errors="backslashreplace") for text in objects], pa.large_binary())


def _append_json_fields(json_object: bytes, fields: Record) -> bytes:
    """Return a line with `fields` added to `json_object`, whose own text stays as it is."""
    members = json_object[1:-1].strip()
    added_members = msgspec.json.format(msgspec.json.encode(fields), indent=0)[1:-1]  # NaN becomes null.
    return b"{%s%s%s}\n" % (members, b", " if members and added_members else b"", added_members)
