"""Resolve a source to its splits: local paths and globs, a Hub dataset, standard input, or data in memory."""

import glob
import logging
import os
import re
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hf_han.core.errors import DataError, format_option
from hf_han.core.hub_ids import HUB_ID, is_hub_id
from hf_han.data.directories import ARCHIVE, PathResolver, is_system_file
from hf_han.data.files import DECOMPRESSORS, InputFile, get_extension
from hf_han.data.formats.dispatch import FORMAT_BY_EXTENSION, LINE_FORMATS, read_file
from hf_han.data.formats.excel import read_workbook
from hf_han.data.memory import read_examples
from hf_han.data.records import Examples, ReadOptions, SingleSource, Source
from hf_han.data.shards import Shard
from hf_han.data.split_readers import (
    SplitReader,
    Splits,
    chain_readers,
    merge_splits,
    normalize_split_name,
    wrap_datasets,
)

logger = logging.getLogger(__name__)

GLOB_CHARACTER = re.compile(r"[*?\[]")
_HUB_PREFIX = "hf://datasets/"


@dataclass
class SourceResolver:
    """Resolves sources to splits. Archives stay extracted until `exit_stack` closes."""

    options: ReadOptions
    exit_stack: ExitStack
    hub_ids: set[str | None] = field(default_factory=set)  # Of the resolved sources; None for a local one.
    _cache: dict[SingleSource, Splits] = field(default_factory=dict)

    def resolve_splits(self, source: Source) -> Splits:
        """Return a reader for each split name. A source without splits has the single key ""."""
        return merge_splits(pair for member in expand_source(source) for pair in self._resolve_member(member).items())

    def select_split(self, source: Source, split_name: str) -> SplitReader:
        """Return a reader that takes from each member of `source` its split `split_name`, or its only split."""
        readers = []
        for member in expand_source(source):
            splits = self._resolve_member(member)
            if split_name not in splits and len(splits) > 1:
                raise _build_missing_split_error(str(member), split_name, splits)
            # Training reports each split that it reads. Other commands would omit the rest without notice.
            if split_name == "test" and len(splits) > 1:
                logger.info("%s: reading only the test split, of %s", member, ", ".join(splits))
            readers.append(splits.get(split_name) or next(iter(splits.values())))
        return chain_readers(readers)

    def _resolve_member(self, source: SingleSource) -> Splits:
        if source not in self._cache:
            self._cache[source] = self._resolve_uncached(source)
        return self._cache[source]

    def _resolve_uncached(self, source: SingleSource) -> Splits:
        if isinstance(source, Examples):
            self.hub_ids.add(None)
            return {"": lambda _: [read_examples(source)]}
        name = os.fspath(source)
        path = Path(name).expanduser()
        if name == "-" or path.is_fifo():
            self.hub_ids.add(None)
            return {"": partial(self._read_pipe, name)}
        if name and path.exists():
            self.hub_ids.add(None)
            return PathResolver(self.options, self.exit_stack).resolve_path(path, name)
        base_name, suffix = _split_suffix(name)
        if not suffix:
            return self._resolve_hub_dataset(_parse_hub_id(source))
        splits = self._resolve_member(base_name if isinstance(source, str) else Path(base_name))
        base_path = Path(base_name).expanduser()
        if FORMAT_BY_EXTENSION.get(get_extension(base_path)) == "excel":
            return {"": lambda _: [read_workbook(InputFile(base_path, name, self.options), sheet_name=suffix)]}
        if normalize_split_name(suffix) not in splits:
            raise _build_missing_split_error(base_name, suffix, splits)
        return {"": splits[normalize_split_name(suffix)]}

    def _resolve_hub_dataset(self, hub_id: str) -> Splits:
        from datasets import load_dataset

        self.hub_ids.add(hub_id)
        try:
            return wrap_datasets(load_dataset(hub_id, self.options.subset), hub_id)
        except (OSError, RuntimeError, ValueError) as error:
            raise DataError(
                f"{hub_id} is not a file or directory, and could not be loaded as a Hub dataset: {error}\n"
                "Check the name and the connection. "
                f"If the dataset has several configurations, pass {format_option('subset')}."
            ) from None

    def _read_pipe(self, name: str, labelled: bool) -> list[Shard]:
        stream = sys.stdin.buffer if name == "-" else self.exit_stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
        # Detecting a format or a dialect reads the start twice, so those cases buffer the whole pipe.
        is_line_format = self.options.format in LINE_FORMATS
        is_plain_text = not (labelled or self.options.format or self.options.text_column or self.options.delimiter)
        content = stream if is_line_format or is_plain_text else stream.read()
        file = InputFile(Path(name), "standard input" if name == "-" else name, self.options, content)
        return [read_file(file, labelled=labelled)]


def expand_source(source: Source) -> list[SingleSource]:
    """Return the members of `source` in order, with globs expanded. A path that occurs twice is kept once."""
    members: dict[object, SingleSource] = {}
    for item in [source] if isinstance(source, str | os.PathLike | Examples) else source:
        for member in _expand_glob(item):
            members.setdefault(member if isinstance(member, Examples) else Path(member).expanduser().resolve(), member)
    if not members:
        raise DataError("The list of sources is empty. Specify a file, a directory or a Hub dataset.")
    return list(members.values())


def validate_source(source: Source, options: ReadOptions) -> None:
    """Raise if a member of `source` is neither present nor a Hub dataset id, or lacks the split that it names.

    Nothing is extracted or downloaded, so the splits of an archive or a Hub dataset are not checked.
    """
    for member in expand_source(source):
        if isinstance(member, Examples) or member == "-":
            continue
        if (path := get_local_path(member)) is None:
            _parse_hub_id(_split_suffix(member)[0] if isinstance(member, str) else member)
        elif path != Path(member).expanduser() and not ARCHIVE.search(path.name):
            with ExitStack() as exit_stack:
                exit_stack.callback(logging.disable, logging.root.manager.disable)
                logging.disable(logging.INFO)  # The skipped files are logged when the source is read.
                SourceResolver(options, exit_stack).resolve_splits(member)


def get_local_path(source: str | os.PathLike[str]) -> Path | None:
    """Return the existing file or directory that `source` refers to, with or without a ":split" suffix."""
    names = os.fspath(source), _split_suffix(os.fspath(source))[0]
    return next((path for name in names if name and (path := Path(name).expanduser()).exists()), None)


def _expand_glob(source: SingleSource) -> list[SingleSource]:
    if isinstance(source, Examples) or get_local_path(source) or not GLOB_CHARACTER.search(os.fspath(source)):
        return [source]
    pattern, suffix = _split_suffix(os.fspath(source))
    # `Path.glob` rejects absolute patterns.
    paths = map(Path, sorted(glob.glob(str(Path(pattern).expanduser()), recursive=True)))  # noqa: PTH207
    # "**" matches a directory as well as its files, which must not be read twice.
    paths_found = [path for path in paths if not is_system_file(path) and not ("**" in pattern and path.is_dir())]
    if not paths_found:
        raise DataError(f"{pattern!r}: no file or directory matches this pattern. Check the path.")
    return [f"{path}:{suffix}" if suffix else str(path) for path in paths_found]


def _split_suffix(name: str) -> tuple[str, str]:
    """Split "data:test" into ("data", "test"). A drive letter and a URL scheme are not separated."""
    match = re.fullmatch(r"(..+):([^/\\:*?\[]+)", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, "")


def _parse_hub_id(source: str | os.PathLike[str]) -> str:
    """Return the dataset id in `source`. A name that may be a mistyped path raises, so it is never sent to the Hub."""
    name = os.fspath(source)
    if name.startswith(_HUB_PREFIX) and HUB_ID.fullmatch(hub_id := name.removeprefix(_HUB_PREFIX)):
        return hub_id
    message = f"{name!r}: no such file or directory. Check the path."
    path = Path(name)
    if not isinstance(source, str) or ARCHIVE.search(name):
        raise DataError(message)
    if get_extension(path) in (*FORMAT_BY_EXTENSION, ".txt") or path.suffix.lower() in DECOMPRESSORS:
        raise DataError(message)
    if is_hub_id(name):
        return name
    if HUB_ID.fullmatch(name):
        raise DataError(f"{message} For the Hub dataset of that name, write {_HUB_PREFIX}{name}.")
    raise DataError(f"{message} A Hub dataset id has the form owner/name.")


def _build_missing_split_error(name: str, split_name: str, splits: Splits) -> DataError:
    if "" in splits:
        return DataError(f"{name} has no splits. Remove ':{split_name}'.")
    return DataError(
        f"{name} has no {split_name} split, only {', '.join(splits)}. Select one, as in {name}:{min(splits)}."
    )
