"""Map a function over threads. The functions release the GIL in their kernels.

The threads are a pool of this module's until `use_openmp_threads` is called. torch's OpenMP threads spin for
milliseconds after each of its operations, so a second pool would compete with them for the cores.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_OpenMPFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _ThreadState(threading.local):
    thread_count: int | None = None


def _count_default_threads() -> int:
    """Return the number of CPUs that the process may use, or `OMP_NUM_THREADS` if that is set."""
    configured = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if configured.isdecimal() and int(configured):
        return int(configured)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "hf-han")


_thread_state = _ThreadState()
_count_threads: Callable[[], int] = _count_default_threads
_openmp_parallel: Any = None
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # A forked child inherits no threads.


def use_openmp_threads(library_path: str, count_threads: Callable[[], int]) -> None:
    """Take the thread count from `count_threads`, and the threads from the library's OpenMP runtime if it has one."""
    global _count_threads, _openmp_parallel
    _count_threads, _openmp_parallel = count_threads, getattr(ctypes.CDLL(library_path), "GOMP_parallel", None)


def get_thread_count() -> int:
    """Return how many threads `parallel_map` would use: 1 inside another `parallel_map`."""
    return _thread_state.thread_count or _count_threads()


def call_with_threads(thread_count: int | None, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` so that its calls of `parallel_map` use `thread_count` threads. None changes nothing."""
    previous_count = _thread_state.thread_count
    _thread_state.thread_count = thread_count or previous_count
    try:
        return function(*arguments)
    finally:
        _thread_state.thread_count = previous_count


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each item, in order. torch's thread-local modes, such as `no_grad`, do not propagate."""
    if len(items) < 2 or (thread_count := get_thread_count()) == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    pending_indices = iter(range(len(items)))

    def run_worker(_: object = None) -> None:
        try:
            for index in pending_indices:
                if not errors:
                    results[index] = call_with_threads(1, function, items[index])
        except BaseException as error:  # Not even KeyboardInterrupt can propagate through OpenMP's frames.
            errors.append(error)

    if _openmp_parallel:
        _openmp_parallel(_OpenMPFunction(run_worker), None, thread_count, 0)
    else:
        futures = [_get_pool(thread_count - 1).submit(run_worker) for _ in range(min(thread_count, len(items)) - 1)]
        run_worker()
        for future in futures:
            if not future.cancel():  # A worker that is still queued behind another caller's has no items left.
                future.result()
    if errors:
        raise errors[0]
    return results
