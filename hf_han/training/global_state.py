"""Restore the process-wide state that training changes."""

import contextlib
import gc
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def preserve_global_state() -> Iterator[None]:
    """Restore the random generators of Python, NumPy and torch, and torch's determinism mode, after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with torch.random.fork_rng(range(torch.accelerator.device_count())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch.are_deterministic_algorithms_enabled() != is_deterministic:  # The setter imports `torch._inductor`.
            torch.use_deterministic_algorithms(is_deterministic, warn_only=warn_only)


@contextlib.contextmanager
def freeze_existing_objects() -> Iterator[None]:
    """Limit garbage collection to the objects that the block creates, unless the caller has frozen some already.

    The Trainer forces a full collection in each stage, which would spend half a second on the imported modules.
    """
    if gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()  # The last stage's optimizer state is in a reference cycle.
        gc.unfreeze()
