"""Write files so that neither a reader nor a crash finds a partial one."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

_MIN_FREE_BYTES = 2**20


@contextlib.contextmanager
def write_atomically(
    directory: Path, *, commit_file: str | None = None, obsolete_files: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a temporary directory. If the block succeeds, flush its entries to disk and rename them into `directory`.

    Subdirectories are renamed first, and must not exist yet. Then `commit_file` and `obsolete_files` are deleted, and
    the new `commit_file` is renamed last: a reader that requires it never sees a mix of old and new files. A file
    takes the permissions of the one that it replaces.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".hf-han-") as name:
        temporary_directory = Path(name)
        yield temporary_directory
        for path in filter(Path.is_file, temporary_directory.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for path in filter(Path.is_file, temporary_directory.iterdir()):
            with contextlib.suppress(OSError):  # There is no file to replace, or the file system has no modes.
                shutil.copymode(directory / path.name, path)
        for path in [*filter(Path.is_dir, temporary_directory.iterdir())]:
            path.rename(directory / path.name)
        for file_name in filter(None, (commit_file, *obsolete_files)):
            (directory / file_name).unlink(missing_ok=True)
        for path in sorted(temporary_directory.iterdir(), key=lambda path: path.name == commit_file):
            path.replace(directory / path.name)


@contextlib.contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Raise a failed write as an `OSError` with its cause. torch and safetensors raise their own exception types."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError | RuntimeError) and "os error" not in str(error):
            raise
        is_full = directory.is_dir() and shutil.disk_usage(directory).free < _MIN_FREE_BYTES
        cause = "the disk is full" if is_full or "No space left" in str(error) else error
        raise OSError(f"Cannot write to {directory}: {cause}. Existing files are unchanged.") from error
