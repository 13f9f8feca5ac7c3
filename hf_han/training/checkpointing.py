"""Decide when to save a checkpoint, and stop on SIGINT, SIGTERM or SIGHUP without losing a step."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_han.training.distributed import reduce_any

_SAVE_INTERVAL_SECONDS = 60
_POLL_INTERVAL_STEPS = 10  # With several ranks, polling for a signal is a collective operation.


class CheckpointCallback(TrainerCallback):
    def __init__(self) -> None:
        self._received_signal = self._should_stop = self._is_save_due = False
        self._last_save_time = time.monotonic()

    @contextlib.contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Turn a termination signal into a `KeyboardInterrupt` after the next checkpoint."""

        def handle_signal(*_: Any) -> None:
            self._received_signal = True

        is_main_thread = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
        signal_numbers = [signal.SIGINT, signal.SIGTERM] if is_main_thread else []
        if is_main_thread and sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal_numbers.append(signal.SIGHUP)  # Unless `nohup` ignores it.
        previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
        if reduce_any(self._received_signal):
            raise KeyboardInterrupt

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.world_size == 1 or state.global_step % _POLL_INTERVAL_STEPS == 0:
            self._should_stop = reduce_any(self._received_signal)
        # Only the main process writes, so the ranks' clocks need not agree.
        has_interval_elapsed = time.monotonic() - self._last_save_time > _SAVE_INTERVAL_SECONDS
        self._is_save_due = control.should_save or self._should_stop or has_interval_elapsed
        self._is_save_due &= state.global_step < state.max_steps  # The end of a stage saves its own checkpoint.
        # After an epoch's last step, save only after the validation, which a resumed run would otherwise skip.
        control.should_save = self._is_save_due and not state.epoch.is_integer()

    def on_epoch_end(self, _: TrainingArguments, state: TrainerState, control: TrainerControl, **__: Any) -> None:
        control.should_save = (control.should_save or self._is_save_due) and state.global_step < state.max_steps

    def on_save(self, *_: Any, **__: Any) -> None:
        self._last_save_time, self._is_save_due = time.monotonic(), False
        if self._should_stop:
            raise KeyboardInterrupt
