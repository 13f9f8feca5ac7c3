"""Report a missing dependency with the command that installs it."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

_INSTALL_HINT = "In a clone of hf_han, run: pip install"


def import_optional(module_name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'{module_name} is not installed. {_INSTALL_HINT} ".[{extra}]"') from error


@contextlib.contextmanager
def report_missing_dependencies() -> Iterator[None]:
    """Name the full installation if the block imports a package that the `runtime` dependency group omits."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None:  # From `import_optional`, which has named the extra.
            raise
        raise ModuleNotFoundError(
            f"{error.name.partition('.')[0]} is not installed: this needs the full installation. {_INSTALL_HINT} ."
        ) from error
