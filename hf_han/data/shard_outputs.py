"""A directory with one output per shard, which a repeated or a concurrent run completes.

DIR/<name>                   a finished shard: it is renamed into place when it is complete
DIR/.hf-han/<hash>/.record   its name, the run's settings, its input's size and time, and its row counts
DIR/.hf-han/<hash>/.lock     held while it is written. The operating system releases the lock of a killed run
"""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from hf_han.core.atomic_write import write_atomically
from hf_han.core.errors import DataError, format_option

_STATE_DIRECTORY, _RECORD_FILE, _LOCK_FILE = ".hf-han", ".record", ".lock"


def _describe_input(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class ShardOutputs:
    directory: Path
    settings: dict[str, Any]  # All that determines an output, by option name, as JSON values.

    def validate_shards(self, shards: Iterable[tuple[str, Path]]) -> None:
        """Raise if writing these (name, input path) pairs would replace a file, or mix the results of two runs."""
        for record_path in self.directory.glob(f"{_STATE_DIRECTORY}/*/{_RECORD_FILE}"):
            record = json.loads(record_path.read_bytes())
            if (self.directory / record["name"]).exists():
                self._validate_settings(record)
        paths_by_name: dict[str, Path] = {}
        for name, path in shards:
            if not path.is_file():
                raise DataError(f"{path} is a pipe, so its output has no name. Omit {format_option('output_dir')}.")
            if paths_by_name.setdefault(name, path) != path:
                raise DataError(
                    f"{paths_by_name[name]} and {path} would both be written to {self.directory / name}. "
                    "Give their common directory, or a quoted pattern, so that the outputs keep the subdirectories."
                )
            self._read_finished_counts(name, path)

    def write_shard(
        self, name: str, path: Path, write_output: Callable[[Path], Counter[str]], blocking: bool
    ) -> tuple[Counter[str], bool]:
        """Call `write_output` with a temporary path, unless the shard is finished. Return its counts, and if it was.

        If another process is writing the shard, wait if `blocking`, and else raise `filelock.Timeout`.
        """
        state_directory, output_path = self._get_state_directory(name), self.directory / name
        state_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(state_directory / _LOCK_FILE, blocking=blocking):
            if (counts := self._read_finished_counts(name, path)) is not None:
                return counts, True
            for leftover_directory in filter(Path.is_dir, state_directory.iterdir()):  # Of a killed run.
                shutil.rmtree(leftover_directory)
            record = {"name": name, "settings": self.settings, "input": _describe_input(path)}
            with write_atomically(state_directory) as temporary_directory:
                counts = write_output(temporary_directory / output_path.name)
                (temporary_directory / _RECORD_FILE).write_text(json.dumps(record | {"counts": counts}))
            output_path.parent.mkdir(parents=True, exist_ok=True)
            (state_directory / output_path.name).replace(output_path)
        return counts, False

    def _get_state_directory(self, name: str) -> Path:
        return self.directory / _STATE_DIRECTORY / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]

    def _read_finished_counts(self, name: str, path: Path) -> Counter[str] | None:
        """Return None if the shard has no output. Raise if the output is not from this input and these settings."""
        output_path, record_path = self.directory / name, self._get_state_directory(name) / _RECORD_FILE
        if not os.path.lexists(output_path):
            return None
        fix = f"choose another {format_option('output_dir')}"
        if not record_path.exists():
            raise DataError(f"{output_path} was not written by this command, and is never overwritten: {fix}.")
        record = json.loads(record_path.read_bytes())
        self._validate_settings(record)
        if output_path.exists() and output_path.samefile(path):
            raise DataError(f"{output_path} is the input, and is never overwritten: {fix}.")
        if record["input"] != _describe_input(path):
            raise DataError(
                f"{output_path} was written from an input of another size or modification time than {path}. "
                f"Delete that output to write it again, or {fix}."
            )
        return Counter(record["counts"])

    def _validate_settings(self, record: dict[str, Any]) -> None:
        previous = record["settings"]
        if names := [name for name in previous | self.settings if previous.get(name) != self.settings.get(name)]:
            changes = (
                f"{format_option(name)} was {previous.get(name)} and is now {self.settings.get(name)}" for name in names
            )
            raise DataError(
                f"{self.directory} holds the results of another model or other options: {'; '.join(changes)}. "
                f"Repeat the earlier command to finish them, or choose another {format_option('output_dir')}."
            )
