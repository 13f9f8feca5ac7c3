"""Select the backend that runs a level."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_han.core.parallel import use_openmp_threads
from hf_han.model.backends.reference import run_level as run_reference
from hf_han.model.level import Level, LevelOutput

# (level, inputs, index, lengths, keep_states), as `level.py` describes them.
Backend = Callable[[Level, Tensor, np.ndarray | None, np.ndarray, bool], LevelOutput]

logger = logging.getLogger(__name__)

use_openmp_threads(torch._C.__file__, torch.get_num_threads)
if hasattr(os, "register_at_fork"):
    # A forked child inherits the OpenMP team but not its threads, and would deadlock on them.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@functools.cache  # One line for each cause, though a backend is selected on every call.
def _log_fallback(library: str, reason: str) -> None:
    logger.warning("The model is much slower without its %s kernels: %s", library, reason)


@functools.cache
def _load_numba_backend() -> Backend | None:
    try:
        from hf_han.model.backends.numba_autograd import run_level
    except ImportError as error:
        _log_fallback("Numba", str(error))
        return None
    return run_level


def _load_triton_backend(weight: Tensor, allow_fallback: bool) -> Backend | None:
    try:
        from hf_han.model.backends.triton_level import run_level, supports_level, supports_weight
    except ImportError as error:
        _log_fallback("Triton", str(error))
        return None

    def run_with_fallback(level: Level, *arguments: Any) -> LevelOutput:
        return (run_level if supports_level(level) else run_reference)(level, *arguments)

    return (run_with_fallback if allow_fallback else run_level) if supports_weight(weight) else None


def select_backend(name: str, weight: Tensor) -> Backend:
    """Return the backend `name`. "auto" means the kernels for `weight`'s device and dtype, else the reference."""
    if name == "reference":
        return run_reference
    if name == "triton" or (name == "auto" and weight.is_cuda):
        backend = _load_triton_backend(weight, allow_fallback=name == "auto")
    else:
        backend = _load_numba_backend() if weight.is_cpu and weight.dtype == torch.float32 else None
    if name == "auto":
        return backend or run_reference
    if name not in ("numba", "triton") or backend is None:
        raise ValueError(
            f"Backend {name!r} cannot run {weight.dtype} on {weight.device}. 'numba' needs Numba and float32 on a CPU; "
            "'triton' needs Triton, a C compiler and float32 on an NVIDIA GPU of compute capability 8.0 or later; "
            "'reference' runs anywhere."
        )
    return backend
