"""Resolve the option `vectors` without torch, so that the command refuses a wrong path at once."""

from pathlib import Path

from hf_han.core.errors import format_option
from hf_han.core.hub_ids import is_hub_id
from hf_han.training.options import BUILT_IN_VECTORS

_VECTOR_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".bz2")


def resolve_vector_source(name: str) -> Path | str | None:
    """Return the path of a vector file, the name of a model2vec model, or None for a built-in method."""
    if name in BUILT_IN_VECTORS:
        return None
    if (path := Path(name).expanduser()).is_file():
        return path
    if path.is_dir() or (is_hub_id(name) and path.suffix.lower() not in _VECTOR_FILE_SUFFIXES):
        return name
    raise FileNotFoundError(
        f"{format_option('vectors', name)} is not a file, a directory, a Hub id like org/name, or one of "
        f"{', '.join(BUILT_IN_VECTORS)}."
    )
