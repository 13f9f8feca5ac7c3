"""Progress bars, on standard error."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from transformers import TrainerCallback, TrainerState

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _open_progress(disable: bool) -> Iterator[Progress]:
    """It shows in a terminal or a notebook, if INFO records are logged."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    is_visible = not disable and logger.isEnabledFor(logging.INFO) and (console.is_terminal or console.is_jupyter)
    console.quiet = not is_visible
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not is_visible, refresh_per_second=2) as progress:
        yield progress


@contextlib.contextmanager
def open_progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar."""
    with _open_progress(disable=False) as progress:
        yield functools.partial(progress.advance, progress.add_task(description, total=total))


class _ProgressCallback(TrainerCallback):
    def __init__(self, progress: Progress, description: str) -> None:
        self._progress, self._task_id = progress, progress.add_task(description, total=None)

    def on_step_end(self, _: Any, state: TrainerState, *__: Any, **___: Any) -> None:
        self._progress.update(self._task_id, completed=state.global_step, total=state.max_steps)


@contextlib.contextmanager
def show_progress_bar(description: str, disable: bool) -> Iterator[TrainerCallback]:
    """Yield a Trainer callback that advances the bar."""
    with _open_progress(disable) as progress:
        yield _ProgressCallback(progress, description)
