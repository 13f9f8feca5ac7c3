"""Open an input file, compressed or not, as bytes or as text."""

import bz2
import io
import logging
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from isal import igzip, isal_zlib

from hf_han.core.errors import DataError, format_option
from hf_han.data.charsets import UTF_8, detect_encoding
from hf_han.data.records import MAX_DOCUMENT_BYTES, ReadOptions

logger = logging.getLogger(__name__)

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": igzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
}
_COMPRESSORS: dict[str, Callable[[Path], Any]] = {
    # On reviews, ISA-L is 17 times as fast as zlib's default level, and its output is 12% larger.
    ".gz": partial(igzip.IGzipFile, mode="wb", compresslevel=2, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
    ".zst": partial(pa.output_stream, compression="zstd"),
}
_READ_ERRORS: Any = OSError, EOFError, lzma.LZMAError, isal_zlib.error, pa.ArrowException
_MAX_LOGGED_BAD_ROWS = 3  # Per file.


class DocumentTooLongError(DataError):
    def __init__(self, location: str) -> None:
        super().__init__(
            f"{location}: the text is over the limit of {MAX_DOCUMENT_BYTES:,} bytes. Split it into several documents."
        )


def get_extension(path: Path) -> str:
    """Return the extension that identifies the format: ".csv" for reviews.CSV.gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in DECOMPRESSORS else suffix


def open_output(path: Path) -> IO[bytes]:
    """Open `path` for writing, with the compression that its extension names."""
    open_compressed = _COMPRESSORS.get(path.suffix.lower())
    return open_compressed(path) if open_compressed else path.open("wb")


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str  # For messages.
    options: ReadOptions
    piped_content: IO[bytes] | bytes | None = None  # Read instead of `path`.
    skipped_rows: set[int] | None = None  # If it is a set, the numbers of malformed rows go there and raise no error.
    keeps_lines: bool = False  # Whether the batches need `RowBatch.lines`, and the shard `header_lines`.

    @property
    def is_seekable(self) -> bool:
        return self.piped_content is None or isinstance(self.piped_content, bytes)

    @cached_property
    def codec(self) -> str:
        if self.options.encoding or not self.is_seekable:
            return self.options.codec
        with self.open_binary() as stream:
            return detect_encoding(stream, self.name)

    def describe_encoding(self) -> list[str]:
        """Return a report line if an encoding other than UTF-8 was detected."""
        if self.options.encoding or self.codec == UTF_8:
            return []
        return [f"encoding detected as {self.codec} (change it with {format_option('encoding')})"]

    def reject_row(self, row_number: int, error: DataError) -> None:
        """Raise `error`, or if malformed rows are skipped, record the row."""
        if self.skipped_rows is None:
            raise error from None
        if row_number not in self.skipped_rows and len(self.skipped_rows) < _MAX_LOGGED_BAD_ROWS:
            logger.warning("Skipped: %s", error)
        self.skipped_rows.add(row_number)

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        try:
            with self._open_stream() as stream:
                yield stream
        except UnicodeError:
            raise self._build_encoding_error(self.name) from None
        except _READ_ERRORS as error:
            raise DataError(f"{self.name} cannot be read: {error}. Check that the file is complete.") from None

    @contextmanager
    def open_text(self, newline: str | None = None, errors: str = "strict") -> Iterator[IO[str]]:
        with self.open_binary() as stream, io.TextIOWrapper(stream, self.codec, errors, newline) as text:
            yield text

    def iter_lines(self, newline: str | None = None) -> Iterator[str]:
        """Yield lines with their terminators. A line over the size limit raises before it is read in full."""
        with self.open_text(newline) as stream:
            for line_number, line in enumerate(iter(partial(stream.readline, MAX_DOCUMENT_BYTES + 2), ""), 1):
                if len(line) > MAX_DOCUMENT_BYTES + 1:
                    raise DocumentTooLongError(f"{self.name}, line {line_number}")
                yield line

    def enumerate_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number, from 1, and its content without the terminator. Unreadable lines are rejected."""
        with self.open_text(errors="surrogateescape") as stream:
            read_line = partial(stream.readline, MAX_DOCUMENT_BYTES + 2)
            for line_number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MAX_DOCUMENT_BYTES + 1:
                    self.reject_row(line_number, DocumentTooLongError(f"{self.name}, line {line_number}"))
                    while line and not line.endswith("\n"):
                        line = read_line()
                elif line.isascii() or not _has_surrogates(line):
                    yield line_number, line.removesuffix("\n")
                else:
                    self.reject_row(line_number, self._build_encoding_error(f"{self.name}, line {line_number}"))

    def read_document(self) -> str:
        with self.open_text(newline="") as stream:
            text = stream.read(MAX_DOCUMENT_BYTES + 1)
        if len(text) > MAX_DOCUMENT_BYTES:
            raise DocumentTooLongError(self.name)
        return text

    def _build_encoding_error(self, location: str) -> DataError:
        encoding = "UTF-8" if self.codec == UTF_8 else self.codec
        return DataError(
            f"{location} is not {encoding} text throughout. Save it as UTF-8, or specify its "
            f"encoding, as in {format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}."
        )

    def _open_stream(self) -> IO[bytes]:
        if self.piped_content is not None:
            return io.BytesIO(self.piped_content) if isinstance(self.piped_content, bytes) else self.piped_content
        open_compressed = DECOMPRESSORS.get(self.path.suffix.lower())
        return open_compressed(self.path) if open_compressed else self.path.open("rb")


def _has_surrogates(line: str) -> bool:
    """Return whether "surrogateescape" has replaced an invalid byte. Encoding is faster than a pattern search."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return True
    return False
