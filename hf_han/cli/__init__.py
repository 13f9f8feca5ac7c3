"""The `hf-han` command. Each subcommand is a module with a `run_command`, imported once the arguments are parsed."""

import atexit
import functools
import gc
import importlib
import io
import logging
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from types import ModuleType

from hf_han.cli.parser import parse_arguments
from hf_han.cli.process import Terminated, handle_closed_pipes, raise_on_termination
from hf_han.cli.validation import validate_arguments
from hf_han.core.errors import use_flag_names
from hf_han.core.extras import report_missing_dependencies
from hf_han.core.log_output import show_log

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else list(argv))
    arguments.is_own_process = argv is None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with raise_on_termination(), handle_closed_pipes(_has_other_output(arguments)), use_flag_names(), show_log():
            return _run_and_report_errors(arguments)
    except KeyboardInterrupt as interrupt:
        return 128 + (interrupt.signal_number if isinstance(interrupt, Terminated) else signal.SIGINT)
    return 0  # Standard output was closed.


def _has_other_output(arguments: Namespace) -> bool:
    """Return whether the command has a result besides what it prints."""
    if arguments.command in ("predict", "explain", "evaluate", "audit"):
        return any(getattr(arguments, name, None) for name in ("output", "output_dir", "conflicts", "html"))
    return True


def _run_and_report_errors(arguments: Namespace) -> int:
    try:
        with warnings.catch_warnings(), report_missing_dependencies():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            validate_arguments(arguments)
            _import_command(arguments.command).run_command(arguments)
        sys.stdout.flush()
    except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
        if os.environ.get("HF_HAN_TRACEBACK"):
            raise
        logger.error("%s%s", "out of memory. " if isinstance(error, MemoryError) else "", error)
        return 1
    return 0


@functools.cache
def _import_command(name: str) -> ModuleType:
    """Import without garbage collection, which spends over a second on the objects of torch and transformers."""
    gc.disable()
    try:
        return importlib.import_module(f"hf_han.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Otherwise extension modules report leaks.
