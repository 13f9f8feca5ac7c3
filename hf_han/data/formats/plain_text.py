"""Text formats without column names: one document, a document per line, fastText, and that of Tang et al. (2015)."""

import re
from collections.abc import Iterable, Iterator

from hf_han.core.errors import DataError, format_option
from hf_han.data.files import InputFile
from hf_han.data.shards import Record, Shard, batch_records

# The literal precedes the lookbehind, so that the regex engine can search for it directly.
FASTTEXT_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*")


def build_text_shard(
    name: str, numbered_records: Iterable[tuple[int, Record, *tuple[str, ...]]], notes: list[str] | None = None
) -> Shard:
    notes = [] if notes is None else notes
    return Shard(name, batch_records(numbered_records), is_typed=False, has_fixed_columns=True, notes=notes)


def read_document(file: InputFile) -> Shard:
    return build_text_shard(file.name, [(1, {"text": file.read_document()})])


def read_lines(file: InputFile) -> Shard:
    shard = build_text_shard(file.name, ((number, {"text": line}, line) for number, line in file.enumerate_lines()))
    if not file.options.format:
        shard.notes.append(f"each line is a document (change that with {format_option('format')})")
    return shard


def read_fasttext(file: InputFile) -> Shard:
    return build_text_shard(file.name, _iter_fasttext_records(file))


def read_tang(file: InputFile) -> Shard:
    return build_text_shard(file.name, _iter_tang_records(file))


def _iter_fasttext_records(file: InputFile) -> Iterator[tuple[int, Record, str]]:
    for line_number, line in file.enumerate_lines():
        if line.strip():
            labels = " ".join(f"__label__{label}" for label in FASTTEXT_LABEL.findall(line))
            yield line_number, {"label": labels, "text": FASTTEXT_LABEL.sub("", line).strip()}, line


def _iter_tang_records(file: InputFile) -> Iterator[tuple[int, Record, str]]:
    for line_number, line in file.enumerate_lines():
        cells = line.split("\t\t", 3)
        if len(cells) == 4:
            yield line_number, dict(zip(("user", "product", "label", "text"), cells, strict=True)), line
        elif line.strip():
            error = DataError(
                f"{file.name}, row {line_number}: expected user, product, rating and text, separated by two tabs. "
                f"Correct the row, or specify another {format_option('format')}."
            )
            file.reject_row(line_number, error)
