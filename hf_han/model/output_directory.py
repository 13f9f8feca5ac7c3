"""Decide which existing files a save may replace: those of an earlier HAN, and never the user's own."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hf_han.core.escaping import format_list
from hf_han.core.model_spec import MODEL_TYPE
from hf_han.inference.model_files import (
    CONFIG_FILE,
    METADATA_FILES,
    METRICS_FILE,
    MODEL_CARD_FILE,
    PRETRAINED_DIRECTORY,
    TRAINING_INFO_FILE,
    read_json_object,
)

# A file of ours is empty or has one of these keys.
_KEYS_BY_FILE = {
    METRICS_FILE: {"validation", "test", "partial_validation", "partial_test", "update"},
    TRAINING_INFO_FILE: {"recipe", "training_documents"},
}


def _try_read_json(path: Path) -> dict[str, Any] | None:
    try:
        return read_json_object(path)
    except OSError:
        return None


def has_user_card(directory: Path) -> bool:
    """Return whether `directory` holds a model card other than a bundled model's."""
    bundled_cards = map(Path.read_bytes, PRETRAINED_DIRECTORY.glob(f"*/{MODEL_CARD_FILE}"))
    return (path := directory / MODEL_CARD_FILE).is_file() and path.read_bytes() not in bundled_cards


def _belongs_to_model(directory: Path, name: str) -> bool:
    if name == MODEL_CARD_FILE:
        return not has_user_card(directory)
    if name in _KEYS_BY_FILE:
        content = _try_read_json(directory / name)
        if content is None or (content and _KEYS_BY_FILE[name].isdisjoint(content)):
            return False
    return (_try_read_json(directory / CONFIG_FILE) or {}).get("model_type") == MODEL_TYPE


def list_obsolete_files(directory: Path) -> list[str]:
    """Return the metadata files that describe the model in `directory`, and would misdescribe the next."""
    return [name for name in METADATA_FILES if (directory / name).exists() and _belongs_to_model(directory, name)]


def reject_foreign_files(directory: Path, file_names: Collection[str]) -> None:
    """Raise if writing `file_names` would replace a file that is not part of a HAN."""
    existing = sorted(name for name in file_names if (directory / name).exists())
    if foreign := [name for name in existing if not _belongs_to_model(directory, name)]:
        raise ValueError(
            f"Saving to {directory} would replace {format_list(foreign)}, which hf_han did not write. "
            "Choose another directory, or move those files."
        )


def stage_backup(directory: Path, temporary_directory: Path, obsolete_files: Collection[str]) -> Path | None:
    """Copy the files that the save will replace or delete to a new `previous-N`, and return its final path."""
    file_names = {*(path.name for path in temporary_directory.iterdir()), *obsolete_files}
    if _belongs_to_model(directory, CONFIG_FILE):  # The remote code of another release has other file names.
        file_names.update(path.name for path in directory.glob("*.py"))
    if not (paths := [path for name in file_names if (path := directory / name).is_file()]):
        return None
    backup_name = next(name for index in itertools.count(1) if not (directory / (name := f"previous-{index}")).exists())
    (temporary_directory / backup_name).mkdir()
    for path in paths:
        shutil.copy2(path, temporary_directory / backup_name)
    return directory / backup_name
