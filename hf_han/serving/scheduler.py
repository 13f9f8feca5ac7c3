"""Run each request where it delays the others least: on the event loop, on a thread, or in a worker process."""

import asyncio
import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from hf_han.core.parallel import get_thread_count
from hf_han.inference.predictor import HANPredictor
from hf_han.serving.batcher import Batcher
from hf_han.serving.operations import Operation
from hf_han.serving.schemas import TextRequest

# A cost is the time of predicting so many characters. Up to about a millisecond, a thread would add more than it saves.
_MAX_INLINE_COST = 20_000
_COST_PER_TEXT, _COST_PER_SCORE = 50, 20
# The kernels release the GIL, but removing markup holds it for a whole text: about 0.1 s per million characters.
MAX_THREAD_TEXT_LENGTH = 250_000
_MIN_THREAD_COUNT = 4  # So that a small batch need not wait for a large one, even on one core.

_worker_predictor: HANPredictor  # Only in the worker process.


def _initialize_worker(predictor: HANPredictor) -> None:
    global _worker_predictor
    # A terminal or a service manager signals the whole process group, and the server still needs this response.
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    _worker_predictor = predictor


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(operation: Operation, request: TextRequest) -> bytes:
    return operation.compute_response(_worker_predictor, request)


class Scheduler:
    """The worker process starts with the first long text, and runs one request at a time, which bounds its memory."""

    def __init__(self, predictor: HANPredictor) -> None:
        self._predictor, self._batcher = predictor, Batcher(predictor)
        self._cost_per_text = _COST_PER_TEXT + _COST_PER_SCORE * predictor.spec.label_count
        self._thread_pool = ThreadPoolExecutor(max(get_thread_count(), _MIN_THREAD_COUNT))
        self._process_dispatcher = ThreadPoolExecutor(1)
        self._process_pool: ProcessPoolExecutor | None = None

    def submit_request(self, operation: Operation, request: TextRequest) -> asyncio.Future[bytes]:
        """The result is the response, or `BrokenProcessPool` if the worker dies. The next call then starts another."""
        lengths, loop = list(map(len, request.texts)), asyncio.get_running_loop()
        if operation.relative_cost * (sum(lengths) + self._cost_per_text * len(lengths)) <= _MAX_INLINE_COST:
            return self._batcher.submit_request(operation, request)
        if max(lengths) > MAX_THREAD_TEXT_LENGTH:
            return loop.run_in_executor(self._process_dispatcher, self._run_in_process, operation, request)
        return loop.run_in_executor(self._thread_pool, operation.compute_response, self._predictor, request)

    def _run_in_process(self, operation: Operation, request: TextRequest) -> bytes:
        """Blocks, also while a new process reads the model."""
        if self._process_pool is None:
            context = multiprocessing.get_context("spawn")  # A fork would inherit the sockets and the threads' locks.
            self._process_pool = ProcessPoolExecutor(1, context, _initialize_worker, (self._predictor,))
        try:
            return self._process_pool.submit(_run_in_worker, operation, request).result()
        except BrokenProcessPool:
            self._process_pool = None
            raise

    def stop_worker(self) -> None:
        if self._process_pool:
            self._process_pool.shutdown()
            self._process_pool = None
