"""Print the wall-clock rates of `HANPredictor` on one and on two threads, as JSON. `benchmark.py` calls this.

    python benchmarks/time_threads.py MODEL < texts.json

It is a process of its own because, once torch has been imported, the predictor runs on torch's threads.
"""

import hashlib
import itertools
import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hf_han import HANPredictor

_ROUND_COUNT = 7
_CONTROL_BLOCKS = [bytes(2**23)] * 4


def measure_rate(count: int, function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return round(count / (time.perf_counter() - start), 1)


def hash_blocks(pool: ThreadPoolExecutor) -> None:
    """The control: hashing shares nothing between threads, so it shows how much of a second core the machine has."""
    list(pool.map(hashlib.sha256, _CONTROL_BLOCKS))


def main() -> None:
    warnings.filterwarnings("ignore", ".* of these words are unknown")
    texts, thread_counts = json.load(sys.stdin), {"one_thread": 1, "two_threads": 2}
    predictors = {
        name: HANPredictor.from_pretrained(sys.argv[1], thread_count=count).warm_up()
        for name, count in thread_counts.items()
    }
    pools = {name: ThreadPoolExecutor(count) for name, count in thread_counts.items()}
    rates: dict[str, list[float]] = {}
    for batch, name in itertools.product(itertools.batched(texts, -(-len(texts) // _ROUND_COUNT)), thread_counts):
        rate = measure_rate(len(batch), partial(predictors[name].predict_proba, list(batch)))
        rates.setdefault(name, []).append(rate)
        rate = measure_rate(len(_CONTROL_BLOCKS), partial(hash_blocks, pools[name]))
        rates.setdefault(f"control_{name}", []).append(rate)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
