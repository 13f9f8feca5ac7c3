"""Resolve a local file, archive or directory to its splits."""

import logging
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_han.core.errors import DataError
from hf_han.core.escaping import format_list
from hf_han.data.columns import has_text_column
from hf_han.data.files import DECOMPRESSORS, InputFile, get_extension
from hf_han.data.formats.dispatch import FORMAT_BY_EXTENSION, detect_format, read_file
from hf_han.data.formats.plain_text import build_text_shard
from hf_han.data.partitions import add_partition_column, is_partition, parse_partitions
from hf_han.data.records import ReadOptions
from hf_han.data.shards import Record, Shard
from hf_han.data.split_readers import (
    SplitReader,
    Splits,
    merge_splits,
    normalize_split_name,
    parse_split_name,
    wrap_datasets,
)

logger = logging.getLogger(__name__)

ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.gz|\.bz2|\.xz)?)$", re.IGNORECASE)
_SYSTEM_FILE = re.compile(
    r"\.|~\$|_(committed|started)_|(__MACOSX|_SUCCESS|_(common_)?metadata|thumbs\.db|desktop\.ini)$", re.IGNORECASE
)
_METADATA_FILE = re.compile(r"(readme|licen[sc]e)(\.(md|rst|txt))?|classes\.txt|dataset_infos?\.json", re.IGNORECASE)
_METADATA_DIRECTORIES = ("_delta_log", "_spark_metadata", "_temporary")
_SAMPLE_FILES = 100
_MAX_LISTED_FILES = 100


@dataclass
class PathResolver:
    """Archives stay extracted until `exit_stack` closes. The `name` of a path is what messages call it."""

    options: ReadOptions
    exit_stack: ExitStack

    def resolve_path(self, path: Path, name: str) -> Splits:
        if path.is_dir():
            return self._resolve_directory(path, name)
        if not ARCHIVE.search(path.name):
            return {"": lambda labelled: [read_file(InputFile(path, name, self.options), labelled=labelled)]}
        directory = Path(self.exit_stack.enter_context(TemporaryDirectory(prefix="hf-han-")))
        try:
            if path.suffix.lower() == ".zip":
                shutil.unpack_archive(path, directory, "zip")
            else:
                shutil.unpack_archive(path, directory, "tar", filter="data")
        except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile) as error:
            raise DataError(f"{name} cannot be extracted ({error}). Extract it, and pass the directory.") from None
        return self._resolve_directory(directory, name)

    def _resolve_directory(self, directory: Path, name: str) -> Splits:
        if (directory / "dataset_dict.json").is_file() or (directory / "state.json").is_file():
            from datasets import load_from_disk

            return wrap_datasets(load_from_disk(str(directory)), name)
        all_entries = _list_entries(directory)
        entries = [entry for entry in all_entries if not _is_metadata(entry) and any(_walk_files(entry))]
        if not entries:
            raise DataError(f"{name} contains no data files. Check the path.")
        subdirectories = [entry for entry in entries if entry.is_dir()]
        split_by_entry = self._find_splits(entries, subdirectories) or dict.fromkeys(
            self._find_tables(entries, subdirectories), ""
        )
        used_entries = {*(split_by_entry or subdirectories or entries), directory / "classes.txt"}
        if skipped_names := [entry.name for entry in all_entries if entry not in used_entries]:
            logger.info("%s: skipped %s", name, format_list(skipped_names, _MAX_LISTED_FILES))
        if split_by_entry:
            return merge_splits(self._resolve_entries(split_by_entry, name))
        if not subdirectories:
            return {"": self._build_document_reader(directory, name, entries, are_classes=False)}
        unlabelled = [entry for entry in subdirectories if normalize_split_name(entry.name) == "unlabelled"]
        classes = [entry for entry in subdirectories if entry not in unlabelled]
        readers = [("", self._build_document_reader(directory, name, classes, are_classes=True))]
        if unlabelled:
            readers.append(("unlabelled", self._build_document_reader(directory, name, unlabelled, are_classes=False)))
        return merge_splits(readers)

    def _resolve_entries(self, split_by_entry: dict[Path, str], name: str) -> Iterator[tuple[str, SplitReader]]:
        partitions = parse_partitions(split_by_entry)
        for entry, split_name in split_by_entry.items():
            for inner_name, reader in self.resolve_path(entry, f"{name.rstrip('/')}/{entry.name}").items():
                if entry in partitions:
                    reader = add_partition_column(reader, partitions[entry])
                # Unlabelled texts inside a split, as in aclImdb/train, are a split of their own.
                yield inner_name if inner_name == "unlabelled" else split_name or inner_name, reader

    def _find_splits(self, entries: list[Path], subdirectories: list[Path]) -> dict[Path, str]:
        """Return the split of each entry that is one. A split's word in a name is not enough: dev_tools.csv is none."""
        parsed = {entry: pair for entry in entries if not is_partition(entry) and (pair := _parse_entry_name(entry))}
        split_by_entry = {entry: split_name for entry, (split_name, _) in parsed.items()}
        # Without tables or nesting, these may be class directories or documents such as test1.txt.
        containers = [entry for entry in parsed if self._is_table(entry, sniff=True) or _has_subdirectory(entry)]
        paired_containers = _find_paired({entry: parsed[entry] for entry in containers})
        if paired_containers:
            members = {*containers, *_find_paired(parsed)}
            return {entry: split_name for entry, split_name in split_by_entry.items() if entry in members}
        if _find_paired(parsed) == set(subdirectories or entries) and (
            subdirectories or "train" in split_by_entry.values()
        ):
            return {entry: split_by_entry[entry] for entry in subdirectories or entries}
        split_names = {split_by_entry[entry] for entry in containers}
        if "train" in split_names or len(split_names) == 1:
            others = set(entries).difference(containers)
            if not any(entry.is_dir() or self._is_table_of_texts(entry) for entry in others):
                return {entry: split_by_entry[entry] for entry in containers}
        return {}

    def _find_tables(self, entries: list[Path], subdirectories: list[Path]) -> list[Path]:
        """Return the entries that form one table, or none if the directory contains documents."""
        tables = [entry for entry in entries if self._is_table(entry, sniff=len(entries) == 1)]
        if not subdirectories:
            has_row_format = self.options.delimiter or self.options.format not in (None, "document")
            return entries if has_row_format and not tables else tables
        if any(entry.is_file() and self._is_table_of_texts(entry) for entry in tables):
            return [entry for entry in tables if entry.is_file() or _has_table_extension(entry) or is_partition(entry)]
        return [entry for entry in tables if entry.is_dir()] or (subdirectories if len(entries) == 1 else [])

    def _is_table(self, path: Path, *, sniff: bool = False) -> bool:
        """Return whether `path` is a file with a document per row, or a directory mostly of such files."""
        if self.options.format == "document":
            return False
        if path.is_dir():
            sample = list(islice(_walk_files(path), _SAMPLE_FILES))
            return is_partition(path) or 2 * sum(map(_has_table_extension, sample)) >= len(sample)
        if _has_table_extension(path) or not sniff:
            return _has_table_extension(path)
        file = InputFile(path, str(path), self.options)
        return bool(self.options.format or ARCHIVE.search(path.name)) or detect_format(file, labelled=False) != "lines"

    def _is_table_of_texts(self, path: Path) -> bool:
        """Distinguish data from auxiliary tables such as sample_submission.csv."""
        if not self._is_table(path):
            return False
        try:
            batches = read_file(InputFile(path, str(path), self.options), labelled=False).batches
            return any(has_text_column(batch.table, self.options) for batch in islice(batches, 1))
        except DataError:
            return False

    def _build_document_reader(self, root: Path, name: str, entries: list[Path], *, are_classes: bool) -> SplitReader:
        def iter_records(notes: list[str]) -> Iterator[Record]:
            for entry in entries:
                for path in _walk_files(entry):
                    relative_path = path.relative_to(root).as_posix()
                    file = InputFile(path, f"{name}/{relative_path}", self.options)
                    record = {"file": relative_path, "text": file.read_document()}
                    notes.extend([note for note in file.describe_encoding() if note not in notes])
                    yield record | {"label": entry.name} if are_classes else record

        def read_shards(_: bool) -> list[Shard]:
            notes: list[str] = []
            return [build_text_shard(name, enumerate(iter_records(notes), 1), notes)]

        return read_shards


def is_system_file(path: Path) -> bool:
    return _SYSTEM_FILE.match(path.name) is not None


def iter_data_files(path: Path) -> Iterator[Path]:
    """Yield `path`, or the files below it in order of name, without system and metadata files."""
    if not path.is_dir():
        yield path
        return
    for entry in _list_entries(path):
        if not _is_metadata(entry):
            yield from iter_data_files(entry)


def _is_metadata(path: Path) -> bool:
    return path.name in _METADATA_DIRECTORIES if path.is_dir() else _METADATA_FILE.fullmatch(path.name) is not None


def _has_table_extension(path: Path) -> bool:
    return get_extension(path) in FORMAT_BY_EXTENSION


def _has_subdirectory(path: Path) -> bool:
    return path.is_dir() and any(entry.is_dir() for entry in _list_entries(path))


def _list_entries(directory: Path) -> list[Path]:
    return sorted((entry for entry in directory.iterdir() if not is_system_file(entry)), key=lambda entry: entry.name)


def _walk_files(path: Path) -> Iterable[Path]:
    return chain.from_iterable(map(_walk_files, _list_entries(path))) if path.is_dir() else [path]


def _parse_entry_name(path: Path) -> tuple[str, str] | None:
    stem = Path(ARCHIVE.sub("", path.name))
    while stem.suffix.lower() in (*FORMAT_BY_EXTENSION, *DECOMPRESSORS, ".txt"):
        stem = Path(stem.stem)
    return parse_split_name(stem.name)


def _find_paired(parsed: dict[Path, tuple[str, str]]) -> set[Path]:
    """Return the entries whose name differs from another's only in the split, as imdb_train from imdb_test."""
    splits_by_words: dict[str, set[str]] = {}
    for split_name, other_words in parsed.values():
        splits_by_words.setdefault(other_words, set()).add(split_name)
    return {entry for entry, (_, other_words) in parsed.items() if len(splits_by_words[other_words]) > 1}
