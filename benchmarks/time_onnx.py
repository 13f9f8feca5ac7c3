"""Print the CPU microseconds per text of ONNX exports, as JSON. It needs only onnxruntime and tokenizers.

    python benchmarks/time_onnx.py EXPORT_DIRECTORY... < texts.json

The exports run in turn on each batch, and the median is reported. `benchmark_commands.py` calls this.
"""

import itertools
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import tokenizers

_BATCH_SIZE, _SINGLE_CALL_COUNT = 256, 64


def load_export(directory: Path) -> Callable[[Sequence[str]], tuple[float, float]]:
    """Return a function that scores texts as docs/onnx.md does, and returns the tokenizer's and the graph's seconds."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(directory / "model.onnx", options)
    tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def time_call(texts: Sequence[str]) -> tuple[float, float]:
        start = time.process_time()
        documents = [encoding.ids for encoding in tokenizer.encode_batch(list(texts))]
        ids = np.array([token for document in documents for token in document], np.int64)
        lengths = np.array([len(document) for document in documents], np.int64)
        middle = time.process_time()
        session.run(["scores"], {"ids": ids, "lengths": lengths})
        return middle - start, time.process_time() - middle

    return time_call


def main() -> None:
    exports = {name: load_export(Path(name)) for name in sys.argv[1:]}
    samples = defaultdict(list)
    for texts, (name, time_call) in itertools.product(
        itertools.batched(json.load(sys.stdin), _BATCH_SIZE + _SINGLE_CALL_COUNT), exports.items()
    ):
        samples[name, "batch"].append(np.divide(time_call(texts[:_BATCH_SIZE]), len(texts[:_BATCH_SIZE])))
        samples[name, "single"].append(np.mean([time_call([text]) for text in texts[-_SINGLE_CALL_COUNT:]], 0))
    results: dict[str, dict] = defaultdict(dict)
    for (name, mode), seconds in samples.items():
        tokenizer_time, graph_time = (round(1e6 * statistics.median(column)) for column in np.transpose(seconds))
        results[name][mode] = {"tokenizer": tokenizer_time, "graph": graph_time, "total": tokenizer_time + graph_time}
    print(json.dumps({"tokenizers": tokenizers.__version__, "microseconds": [*results.values()]}))


if __name__ == "__main__":
    main()
