"""The load generator of `benchmark_serving.py`. It uses raw streams, since it shares the machine with the server."""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil

_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")


class RunningServer(NamedTuple):
    process: psutil.Process
    port: int

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def get_megabytes(self) -> float:
        """Return the resident memory of the server and its worker process."""
        processes = self.process, *self.process.children()
        return round(sum(process.memory_info().rss for process in processes) / 1e6, 1)


@dataclass
class LoadResult:
    latencies: list[float] = field(default_factory=list)
    error_count: int = 0


@contextlib.contextmanager
def start_server(*arguments: str) -> Iterator[RunningServer]:
    """Run Python with `arguments`. The first line that it prints must hold its URL."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            if not process.stdout or not (match := re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())):
                raise OSError(f"The server did not start: {arguments}")
            yield RunningServer(psutil.Process(process.pid), int(match[1]))
        finally:
            process.terminate()


def encode_request(path: str, inputs: Any) -> bytes:
    body = json.dumps({"inputs": inputs}).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


async def generate_load(
    server: RunningServer, requests: Sequence[bytes], client_count: int, is_finished: Callable[[], bool]
) -> LoadResult:
    """Each client keeps one connection, and sends the next of `requests` once it has a response; at least one."""
    result, pending_requests = LoadResult(), itertools.cycle(requests)

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        with contextlib.closing(writer):
            while True:
                start = time.perf_counter()
                writer.write(next(pending_requests))
                head = await reader.readuntil(b"\r\n\r\n")  # A dropped connection raises, and ends the benchmark.
                await reader.readexactly(int(_CONTENT_LENGTH.findall(head)[0]))
                result.latencies.append(time.perf_counter() - start)
                result.error_count += not head.startswith(b"HTTP/1.1 200")
                if is_finished():
                    return

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return result


def create_deadline(seconds: float) -> Callable[[], bool]:
    """Return a function that tells whether `seconds` have passed."""
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() >= deadline
