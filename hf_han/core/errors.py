"""Exception types, and option names as their user writes them: Python parameters, or flags of the command."""

import contextlib
from collections.abc import Iterator
from typing import Any

_NO_VALUE: Any = object()
_uses_flag_names = False  # Not a ContextVar, which worker threads would not inherit.


class DataError(ValueError):
    """The data cannot be used as it is. The message names the file, the row, the cause and the fix."""


@contextlib.contextmanager
def use_flag_names(enabled: bool = True) -> Iterator[None]:
    """Make `format_option` return command-line flags, or parameter names again if not `enabled`."""
    global _uses_flag_names
    previous, _uses_flag_names = _uses_flag_names, enabled
    try:
        yield
    finally:
        _uses_flag_names = previous


def format_flag(parameter: str) -> str:
    """Return the command-line flag of a Python parameter."""
    return "--from" if parameter == "from_model" else "--" + parameter.replace("_", "-")


def format_option(parameter: str, value: Any = _NO_VALUE) -> str:
    """Return `task='multi'` in the library and `--task multi` in the command. Without `value`, only the name."""
    if not _uses_flag_names:
        return parameter if value is _NO_VALUE else f"{parameter}={value!r}"
    if value is False:
        return format_flag(f"no_{parameter}")
    return format_flag(parameter) if value is _NO_VALUE or value is True else f"{format_flag(parameter)} {value}"
