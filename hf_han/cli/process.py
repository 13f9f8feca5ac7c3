"""Closed pipes and termination signals: neither may truncate an output file or leave a temporary one."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class OutputClosed(BaseException):
    """The reader of standard output, such as `head`, has exited, and the command has no other output."""


class Terminated(KeyboardInterrupt):
    """A termination signal. Whatever cleans up after Ctrl-C cleans up after this."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class _PipeGuard:
    """A stream that discards its output once its reader has exited."""

    def __init__(self, stream: Any, stops_command: bool) -> None:
        self._stream, self._stops_command = stream, stops_command

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_PipeGuard":
        return _PipeGuard(self._stream.buffer, self._stops_command)

    def write(self, text: str | bytes) -> int:
        self._call(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., object], *arguments: str | bytes) -> None:
        try:
            method(*arguments)
        except BrokenPipeError:
            with open(os.devnull, "wb") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self._stream.fileno())
            if self._stops_command:
                raise OutputClosed from None


@contextlib.contextmanager
def handle_closed_pipes(has_other_output: bool) -> Iterator[None]:
    """Continue when a standard stream is closed. Leave the block early only if standard output was the sole result."""
    with (
        contextlib.redirect_stderr(_PipeGuard(sys.stderr, stops_command=False)),
        contextlib.redirect_stdout(_PipeGuard(sys.stdout, stops_command=not has_other_output)),
        contextlib.suppress(OutputClosed),
    ):
        yield


@contextlib.contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM and SIGHUP, whose default action skips every `finally` block."""

    def handle_signal(signal_number: int, _: object) -> None:
        if not isinstance(sys.exception(), KeyboardInterrupt):  # A second signal would abort the cleanup.
            raise Terminated(signal_number)

    with contextlib.ExitStack() as exit_stack:
        for number in _TERMINATION_SIGNALS:
            # Under `nohup` SIGHUP is ignored, and only the main thread may set a handler.
            if signal.getsignal(number) is signal.SIG_DFL and threading.current_thread() is threading.main_thread():
                exit_stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield
