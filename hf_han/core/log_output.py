"""Show the package's log on standard error. Modules log progress at INFO, to `logging.getLogger(__name__)`."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from hf_han.core.escaping import escape_control_characters

package_logger = logging.getLogger("hf_han")


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, since progress bars and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(*map(escape_control_characters, (prefix + record.getMessage()).split("\n")), sep="\n", file=sys.stderr)


@contextlib.contextmanager
def show_log(verbose: bool = True) -> Iterator[None]:
    """Print INFO records during the block if `verbose`. A program that has configured the logger is left alone."""
    if not verbose or package_logger.handlers or package_logger.level:
        yield
        return
    handler, previous_propagate = _StderrHandler(), package_logger.propagate
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # A handler on the root logger would print each record again.
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(logging.NOTSET)
        package_logger.propagate = previous_propagate
