"""Load `hf-han serve` on loopback, and write the results to a JSON file. It takes under three minutes.

    python benchmarks/benchmark_serving.py --data reviews.parquet --output benchmarks/results/serving.json

The server and its peers compute on one thread, and the clients need a second core. Each rate is the median of
alternating rounds, per second and per CPU second of the server. An existing result file keeps the other sections.
"""

import argparse
import asyncio
import itertools
import json
import os
import platform
import random
import re
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import numpy as np
import uvloop
from serving_load import LoadResult, RunningServer, create_deadline, encode_request, generate_load, start_server

from hf_han import HANPredictor
from hf_han.data import ReadOptions, stream_batches
from hf_han.serving import DEFAULT_MAX_BODY_BYTES

_TEXT_COUNT, _ROUND_COUNT, _SHORT_TEXT_LENGTH = 4096, 3, 80
_PATHS = "/", "/predict"
# The same uvicorn, event loop and HTTP parser, and no access log either. `async def` saves the hop to a thread.
_PIPELINE_SERVER = """
import signal, socket, sys, fastapi, pydantic, transformers, uvicorn
from hf_han.model.serialization import load_model

model, tokenizer = load_model(sys.argv[1])
classify = transformers.pipeline("text-classification", model, tokenizer=tokenizer, device="cpu")
classify(["Load the kernels. " * 5000, "A text."])
app = fastapi.FastAPI()

class Body(pydantic.BaseModel):
    inputs: str

@app.post("/def")
def classify_on_thread(body: Body):
    return classify(body.inputs)

@app.post("/async-def")
async def classify_on_event_loop(body: Body):
    return classify(body.inputs)

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
listener = socket.create_server(("127.0.0.1", 0))
print("127.0.0.1:%d" % listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
"""

Measurement = Callable[[], Awaitable[tuple[float, float]]]  # It returns a rate per second and per CPU second.


def build_load_measurement(
    server: RunningServer, path: str, inputs: list[Any], client_count: int, seconds: float
) -> Measurement:
    requests = [encode_request(path, item) for item in inputs]
    texts_per_request = 1 if isinstance(inputs[0], str) else len(inputs[0])

    async def measure_load() -> tuple[float, float]:
        start, cpu_start = time.perf_counter(), server.get_cpu_seconds()
        result = await generate_load(server, requests, client_count, create_deadline(seconds))
        if result.error_count:
            raise OSError(f"{result.error_count} requests to {path} failed.")
        text_count = texts_per_request * len(result.latencies)
        return text_count / (time.perf_counter() - start), text_count / (server.get_cpu_seconds() - cpu_start)

    return measure_load


def build_predictor_measurement(predictor: HANPredictor, texts: list[str], seconds: float) -> Measurement:
    async def measure_predictor() -> tuple[float, float]:
        start, cpu_start, text_count = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - start < seconds:
            text_count += len(predictor.predict_proba(texts))
        return text_count / (time.perf_counter() - start), text_count / (time.process_time() - cpu_start)

    return measure_predictor


async def compare_rates(measurements: dict[str, Measurement], peers: dict[str, Measurement]) -> dict[str, Any]:
    """Return the median rates in texts, and their ratios to those of the fastest of `peers`."""
    everything = measurements | peers
    rounds = [[await measure() for measure in everything.values()] for _ in range(_ROUND_COUNT)]
    rates = np.median(rounds, 0)
    ratios = (rates / rates[len(measurements) :].max(0)).round(2).tolist()
    return {
        name: {"per_second": round(rate[0]), "per_cpu_second": round(rate[1]), "ratio": ratio[0], "cpu_ratio": ratio[1]}
        for name, rate, ratio in zip(everything, rates, ratios, strict=True)
    }


async def measure_single_texts(arguments: Namespace, server: RunningServer, texts: list[str]) -> dict[str, Any]:
    """16 clients send one text per request."""
    with start_server("-c", _PIPELINE_SERVER, arguments.model) as peer:
        return await compare_rates(
            {path: build_load_measurement(server, path, texts, 16, arguments.seconds) for path in _PATHS},
            {
                f"pipeline, {name}": build_load_measurement(peer, f"/{name}", texts, 16, arguments.seconds)
                for name in ("def", "async-def")
            },
        )


async def measure_batches(arguments: Namespace, server: RunningServer, texts: list[str]) -> dict[str, Any]:
    """Two clients send batches. The predictor gets all texts in one call."""
    predictor, results = HANPredictor.from_pretrained(arguments.model).warm_up(), {}
    short_texts = [text[:_SHORT_TEXT_LENGTH] for text in texts]
    for name, sample, sizes in ("whole_texts", texts, (64, 256)), ("short_texts", short_texts, (1024,)):
        measurements = {}
        for path, size in itertools.product(_PATHS, sizes):
            batches = [sample[start : start + size] for start in range(0, len(sample), size)]
            measurements[f"{path}, {size} texts"] = build_load_measurement(server, path, batches, 2, arguments.seconds)
        peers = {"predict_proba": build_predictor_measurement(predictor, sample, arguments.seconds)}
        results[name] = await compare_rates(measurements, peers)
    return results


def summarize_load(result: LoadResult) -> dict[str, Any]:
    milliseconds = (1000 * np.percentile(result.latencies, [50, 99, 100])).round(1).tolist()
    summary = {"requests": len(result.latencies), "errors": result.error_count}
    return summary | dict(zip(("median_ms", "p99_ms", "max_ms"), milliseconds, strict=True))


async def measure_sustained_load(arguments: Namespace, server: RunningServer, texts: list[str]) -> dict[str, Any]:
    """64 clients send single texts to both scoring routes, and 1% each of batches and of explanations."""
    requests = [encode_request(path, text) for path, text in zip(itertools.cycle(_PATHS), texts)]
    for index in range(0, len(texts), 100):
        requests += encode_request("/predict", texts[index : index + 64]), encode_request("/explain", texts[index])
    random.Random(0).shuffle(requests)
    load = asyncio.create_task(generate_load(server, requests, 64, create_deadline(arguments.sustained_seconds)))
    megabytes = [server.get_megabytes()]
    for _ in range(6):
        await asyncio.sleep(arguments.sustained_seconds / 6)
        megabytes.append(server.get_megabytes())
    return summarize_load(await load) | {"seconds": arguments.sustained_seconds, "megabytes": megabytes}


async def measure_huge_text(arguments: Namespace, server: RunningServer, texts: list[str]) -> dict[str, Any]:
    """One client sends single texts, alone and while another waits for an HTML text near the body limit."""
    requests = [encode_request("/", text) for text in texts]
    page = "".join(f"<p>{text}</p>" for text in texts)
    length = int(0.95 * DEFAULT_MAX_BODY_BYTES)
    huge_request = encode_request("/", (page * (length // len(page) + 1))[:length])
    results = {"alone": summarize_load(await generate_load(server, requests, 1, create_deadline(arguments.seconds)))}
    for name in "beside_first_huge_text", "beside_second_huge_text":  # The first starts the worker process.
        huge_load = asyncio.create_task(generate_load(server, [huge_request], 1, lambda: True))
        results[name] = summarize_load(await generate_load(server, requests, 1, huge_load.done))
        results[name]["errors"] += huge_load.result().error_count
        results[name]["huge_text_seconds"] = round(huge_load.result().latencies[0], 2)
    return results | {"huge_text_characters": length, "megabytes": server.get_megabytes()}


def main() -> None:
    sections = {
        "single_texts": measure_single_texts,
        "batches": measure_batches,
        "sustained_load": measure_sustained_load,
        "huge_text": measure_huge_text,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="SRC", help=f"the first {_TEXT_COUNT} texts are sent")
    parser.add_argument("--model", default="han-imdb")
    parser.add_argument("--only", nargs="+", choices=sections, default=[*sections])
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round")
    parser.add_argument("--sustained-seconds", type=float, default=60)
    parser.add_argument("--output", type=Path, default=Path("serving.json"))
    arguments = parser.parse_args()

    all_texts = (text for batch in stream_batches(arguments.data, ReadOptions()) for text in batch.texts.to_pylist())
    texts = list(itertools.islice(itertools.cycle(all_texts), _TEXT_COUNT))
    cpu_info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    report = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    report |= {
        "processor": next(iter(re.findall(r"model name\s*: (.*)", cpu_info)), platform.processor()),
        "cores": os.cpu_count(),
        "load_average_at_start": round(os.getloadavg()[0], 1),
        "python": platform.python_version(),
        "data": "/".join(Path(arguments.data).parts[-2:]),
        "model": Path(arguments.model).name,
    }
    with start_server("-m", "hf_han.cli", "serve", "--model", arguments.model, "--port", "0") as server:
        for name in arguments.only:
            report[name] = uvloop.run(sections[name](arguments, server, texts))
            print(name, json.dumps(report[name]), flush=True)
            arguments.output.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
