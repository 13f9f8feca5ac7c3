"""Time each interface of hf_han against its peers, on your own texts, and write the results to a JSON file.

    python benchmarks/benchmark.py --data reviews.parquet
    python benchmarks/benchmark.py --data test.csv --train train.csv --only predict pipeline

The peers need `pip install ".[benchmark]"`. docs/benchmarks.md explains the rows.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import random
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Exporting the ONNX peer logs many warnings.
os.environ["RAYON_NUM_THREADS"] = "1"  # model2vec is compared on one thread.

import benchmark_checks as checks
import benchmark_jobs as jobs
import benchmark_peers as peers
import torch
from benchmark_features import measure_features
from benchmark_jobs import BenchmarkContext, TimedCall
from benchmark_per_core import measure_per_core, measure_threads

from hf_han import HANPredictor
from hf_han.data import ReadOptions, stream_batches
from hf_han.inference.model_files import DEFAULT_MODEL
from hf_han.kernels.simd import LANES
from hf_han.model.serialization import disable_progress_bars

_MAX_TEXTS = 25_000
_PACKAGES = (
    "hf-han",
    "torch",
    "transformers",
    "tokenizers",
    "numba",
    "numpy",
    "onnxruntime",
    "fasttext-numpy2",
    "model2vec",
)
SECTIONS = "per_core", "threads", "start_up", "preparation", "word_costs", "features"
DEFAULT_SELECTION = "per_core", "threads", "start_up", "predict", "predict_single", "train"
_SHORT_TEXT_WORD_COUNT = 12


@dataclass(frozen=True)
class Row:
    prepare_call: Callable[[BenchmarkContext, list[str]], TimedCall]
    document_count: int
    peer: str | None = None


def _create_peer_row(
    build_job: Callable[..., peers.Job], document_count: int, is_training: bool = False, **options: int
) -> Row:
    """A peer caches nothing per text, so it is built and warmed up only once."""
    cached_calls: list[TimedCall] = []

    def prepare_call(context: BenchmarkContext, texts: list[str]) -> TimedCall:
        if not cached_calls:
            warm_up_texts = context.train_texts[: 8 if "hidden_size" in options else peers.BATCH_SIZE]
            job = build_job(context.train_texts, *([warm_up_texts + texts] if is_training else []), **options)
            job(warm_up_texts)
            cached_calls.append(partial(job, texts))
        return cached_calls[0]

    return Row(prepare_call, document_count)


def _create_rows() -> dict[str, Row]:
    rows = {
        "onnx": _create_peer_row(peers.build_onnx_job, 1024),
        "predict": Row(jobs.prepare_bulk_prediction, 5000, "onnx"),
        "predictor": Row(partial(jobs.prepare_bulk_prediction, interface=HANPredictor), 5000, "onnx"),
        "remote_code": Row(jobs.prepare_remote_code, 4096, "onnx"),
        "reference": Row(jobs.prepare_reference, 1024, "onnx"),
        "tfidf": _create_peer_row(peers.build_tfidf_job, 2048),
        "distilbert": _create_peer_row(peers.build_distilbert_job, 24),
        "onnx_single": _create_peer_row(peers.build_onnx_job, 512, batch_size=1),
        "predict_single": Row(jobs.prepare_single_prediction, 2048, "onnx_single"),
        "predictor_single": Row(partial(jobs.prepare_single_prediction, interface=HANPredictor), 2048, "onnx_single"),
        "pipeline": Row(jobs.prepare_pipeline, 1024, "onnx_single"),
        "train_bucketed": _create_peer_row(peers.build_training_job, 256, is_training=True),
        "train": Row(jobs.prepare_training, 3200, "train_bucketed"),
        "train_stock": Row(jobs.prepare_stock_training, 768, "train_bucketed"),
    }
    for name, hidden_size, layer_count, count in (
        ("stacked", 50, 2, 128),
        ("gru128", 128, 1, 64),
        ("gru256", 256, 1, 64),
    ):
        sizes: dict[str, Any] = {"hidden_size": hidden_size, "layer_count": layer_count}
        rows[f"bucketed_{name}"] = _create_peer_row(peers.build_bucketed_job, 2 * count, **sizes)
        rows[f"predict_{name}"] = Row(partial(jobs.prepare_bulk_prediction, **sizes), 16 * count, f"bucketed_{name}")
        rows[f"train_bucketed_{name}"] = _create_peer_row(peers.build_training_job, count, is_training=True, **sizes)
        rows[f"train_{name}"] = Row(partial(jobs.prepare_training, **sizes), 6 * count, f"train_bucketed_{name}")
    return rows


def _sample_texts(source: str, options: ReadOptions) -> list[str]:
    """Return a seeded sample of the first 200,000 texts."""
    texts: list[str] = []
    for batch in stream_batches(source, options):
        texts += batch.texts.to_pylist()
        if len(texts) >= 8 * _MAX_TEXTS:
            break
    if len(texts) < 2:
        raise ValueError(f"{source} has {len(texts)} texts. Timing needs at least two, and is best with thousands.")
    return random.Random(0).sample(texts, min(len(texts), _MAX_TEXTS))


def _get_source_name(source: str) -> str:
    return "/".join(Path(source).parts[-2:])


def _cut_short_texts(texts: list[str]) -> list[str]:
    words = " ".join(texts[:5000]).split()
    return [*map(" ".join, peers.iter_batches(words, _SHORT_TEXT_WORD_COUNT))]


def _compare_per_core(
    context: BenchmarkContext, arguments: argparse.Namespace, read_texts: Callable[[str], list[str]]
) -> dict[str, Any]:
    short_texts = read_texts(arguments.short) if arguments.short else _cut_short_texts(context.test_texts)
    short_name = _get_source_name(arguments.short) if arguments.short else "short_texts"
    corpora = {_get_source_name(arguments.data): context.test_texts, short_name: short_texts}
    return {
        name: measure_per_core(arguments.model, context.train_texts, texts, has_model2vec=True)
        for name, texts in corpora.items()
    } | {
        _get_source_name(test): measure_per_core(model, read_texts(train), read_texts(test), has_model2vec=False)
        for model, train, test in arguments.other_model
    }


def _describe_machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    fields = (
        dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", info.read_text(), re.M)) if info.exists() else {}
    )
    versions = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    return {
        "processor": fields or platform.processor(),
        "architecture": platform.machine(),
        "vector_lanes": LANES,
        "system": platform.system(),
        "versions": {"python": platform.python_version(), **{name: versions.get(name) for name in _PACKAGES}},
    }


def time_rows(context: BenchmarkContext, rows: dict[str, Row], round_count: int) -> dict[str, dict[str, Any]]:
    """Return documents per second. Rounds are interleaved, so that load on the machine affects all rows equally."""
    rates: dict[str, list[float]] = {name: [] for name in rows}
    for _ in range(round_count):
        for name, row in rows.items():
            texts = context.test_texts[: row.document_count]
            rates[name].append(round(len(texts) / checks.measure_seconds(row.prepare_call(context, texts)), 1))
    results: dict[str, dict[str, Any]] = {}
    for name, row in rows.items():
        results[name] = {"documents": min(row.document_count, len(context.test_texts)), "rounds": rates[name]}
        results[name]["threads"] = torch.get_num_threads()
        results[name]["documents_per_second"] = rate = statistics.median(rates[name])
        if row.peer:
            results[name] |= {"peer": row.peer, "ratio": round(rate / statistics.median(rates[row.peer]), 2)}
        ratio = f"{results[name]['ratio']:8.2f} x {row.peer}" if row.peer else ""
        print(f"{name:24}{rate:10,.0f} documents/s{ratio}", flush=True)
    return results


def main() -> None:
    rows = _create_rows()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="SRC", help="the texts to time")
    parser.add_argument("--train", metavar="SRC", help="texts for the vocabularies; by default, half of --data")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the model of per_core, threads, start_up and features")
    parser.add_argument("--short", metavar="SRC", help="short texts for per_core; by default, 12-word parts of --data")
    parser.add_argument(
        "--other-model",
        nargs=3,
        action="append",
        default=[],
        metavar=("MODEL", "TRAIN", "TEST"),
        help="for per_core: another model, and the texts of its data set",
    )
    parser.add_argument("--other", nargs="+", default=[], metavar="SRC", help="more kinds of text for word_costs")
    parser.add_argument("--feature", nargs="+", default=[], metavar="TEXT", help="the features whose names contain it")
    parser.add_argument("--text-column")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=["all", *rows, *SECTIONS],
        default=DEFAULT_SELECTION,
        metavar="ROW",
        help="any of: %(choices)s",
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="for each row")
    parser.add_argument("--output", type=Path, default=Path("benchmark.json"), help="it keeps what --only omits")
    arguments = parser.parse_args()
    selected = {*rows, *SECTIONS} if "all" in arguments.only else {*arguments.only}
    selected |= {row.peer for name, row in rows.items() if name in selected}

    read_texts = partial(_sample_texts, options=ReadOptions(text_column=arguments.text_column))
    texts = read_texts(arguments.data)
    train_texts, test_texts = (read_texts(arguments.train), texts) if arguments.train else (texts[::2], texts[1::2])
    torch.set_flush_denormal(True)  # The peers would otherwise be slowed by denormal gradients.
    report = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    report |= {"machine": _describe_machine(), "data": _get_source_name(arguments.data)}
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, disable_progress_bars():
        context = BenchmarkContext(train_texts, test_texts, Path(temporary_directory))
        sections: dict[str, Callable[[], dict[str, Any]]] = {
            "per_core": lambda: _compare_per_core(context, arguments, read_texts),
            "threads": lambda: measure_threads(arguments.model, test_texts),
            "start_up": lambda: checks.measure_start_up(context, arguments.model, arguments.data),
            "features": lambda: (
                report.get("features", {})
                | measure_features(arguments.model, test_texts, context.temporary_directory, arguments.feature)
            ),
            "preparation": lambda: checks.measure_preparation(context),
            "word_costs": lambda: checks.measure_word_costs(
                context, {_get_source_name(source): read_texts(source) for source in arguments.other}
            ),
        }
        for name in filter(selected.__contains__, SECTIONS):
            report[name] = sections[name]()
            print(name, json.dumps(report[name]), flush=True)
            arguments.output.write_text(json.dumps(report, indent=2) + "\n")
        selected_rows = {name: row for name, row in rows.items() if name in selected}
        report["rows"] = report.get("rows", {}) | time_rows(context, selected_rows, arguments.rounds)
    arguments.output.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
