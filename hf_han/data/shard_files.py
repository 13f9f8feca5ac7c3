"""List the files of a sharded corpus, and copy the selected rows of one unchanged."""

import codecs
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.data.charsets import UTF_8
from hf_han.data.directories import ARCHIVE, iter_data_files
from hf_han.data.files import InputFile, get_extension
from hf_han.data.formats.dispatch import FORMAT_BY_EXTENSION, JSON_OBJECT_START, LINE_FORMATS, detect_format, read_file
from hf_han.data.records import Batch, ReadOptions
from hf_han.data.sources import GLOB_CHARACTER, expand_source
from hf_han.data.streaming import stream_shard

RowSelector = Callable[[Batch], np.ndarray]  # Returns whether each row is kept.


def iter_shard_paths(sources: Sequence[str], output_directory: Path | None) -> Iterator[tuple[str, Path]]:
    """Yield each file once, with its name: its path below the directory, or below the glob's first pattern."""
    seen_paths = set()
    for source in sources:
        source_path = Path(source).expanduser()
        if source_path.exists() or source == "-":
            root = source_path if source_path.is_dir() else source_path.parent
        else:
            root = Path(*itertools.takewhile(lambda part: not GLOB_CHARACTER.search(part), source_path.parts))
        # A repeated run must not take the outputs of the first for inputs.
        excluded_directory = output_directory.resolve() if output_directory else None
        has_nested_output = excluded_directory and root.resolve() in excluded_directory.parents
        for member in expand_source(source):
            if member != "-" and not Path(str(member)).expanduser().exists():
                raise DataError(f"{member} is not a local file or directory. Shards must be: download them first.")
            for path in [Path("-")] if member == "-" else iter_data_files(Path(str(member)).expanduser()):
                is_output = has_nested_output and excluded_directory in path.resolve().parents
                if path.resolve() not in seen_paths and not is_output:
                    seen_paths.add(path.resolve())
                    yield path.relative_to(root).as_posix(), path
    if not seen_paths:
        raise DataError(f"There are no files in {', '.join(sources)}.")


def open_shard(path: Path, options: ReadOptions, skips_bad_rows: bool, exit_stack: ExitStack) -> InputFile:
    """Return the file with its format in `options`. A pipe stays open until `exit_stack` closes."""
    name, content = str(path), None
    file_format = options.format or FORMAT_BY_EXTENSION.get(get_extension(path))
    if name == "-" or path.is_fifo():
        stream = sys.stdin.buffer if name == "-" else exit_stack.enter_context(path.open("rb"))
        if not file_format and JSON_OBJECT_START.match(stream.peek(1).decode(UTF_8, "replace")):  # type: ignore[union-attr]
            file_format = "jsonl"
        file_format = file_format or ("csv" if options.delimiter or options.text_column else "lines")
        name, content = "standard input" if name == "-" else name, stream
        if file_format not in (*LINE_FORMATS, "json"):  # Their readers make several passes.
            content = stream.read()
    # Detection would take one damaged row for evidence of another encoding.
    if file_format != "csv" and not options.delimiter:
        options = replace(options, encoding=options.encoding or "utf-8")
    file = InputFile(path, name, options, content, skipped_rows=set() if skips_bad_rows else None)
    file_format = "archive" if ARCHIVE.search(path.name) else file_format or detect_format(file, labelled=False)
    if file_format not in (*LINE_FORMATS, "json", "csv", "parquet"):
        raise DataError(
            f"{name} has the format {file_format}, whose rows cannot be copied. Use JSON Lines, CSV, Parquet or lines "
            f"of text, or label it with {format_option('output')}."
        )
    # Corpora such as C4 name their JSON Lines files .json.
    return replace(file, options=replace(options, format="jsonl" if file_format == "json" else file_format))


def copy_rows(file: InputFile, select_rows: RowSelector, output: IO[bytes], batch_rows: int) -> None:
    """Write the selected rows of `file`, a result of `open_shard`, to `output` in the same format."""
    shard = read_file(replace(file, keeps_lines=True), labelled=False)
    batches = stream_shard(shard, file.options, batch_rows, drops_blank_rows=True)
    if file.options.format == "parquet":
        _copy_parquet_rows(file, batches, select_rows, output)
        return
    encoder = codecs.getincrementalencoder(_select_output_codec(file))()
    selected_lines = ([*itertools.compress(batch.lines, select_rows(batch).tolist())] for batch in batches)
    for lines in filter(None, itertools.chain([shard.header_lines], selected_lines)):
        output.write(encoder.encode("\n".join([*lines, ""])))


def _select_output_codec(file: InputFile) -> str:
    """Return the codec of `file`. UTF-8 gets a byte-order mark only if the file has one."""
    if file.codec == UTF_8 and file.is_seekable:
        with file.open_binary() as stream:
            return UTF_8 if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else "utf-8"
    return "utf-8" if file.codec == UTF_8 else file.codec


def _copy_parquet_rows(file: InputFile, batches: Iterable[Batch], select_rows: RowSelector, output: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetFile, ParquetWriter

    with file.open_binary() as stream:
        parquet = ParquetFile(stream)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    compression = metadata.row_group(0).column(0).compression if metadata.num_row_groups else "SNAPPY"
    with ParquetWriter(output, schema, compression="NONE" if compression == "UNCOMPRESSED" else compression) as writer:
        for batch in batches:
            # Consecutive kept rows are sliced, because Arrow cannot filter every type, such as `string_view`.
            bounds = np.flatnonzero(np.diff(select_rows(batch), prepend=False, append=False)).tolist()
            if slices := [batch.table.slice(start, end - start) for start, end in itertools.batched(bounds, 2)]:
                writer.write_table(pa.concat_tables(slices).combine_chunks())
