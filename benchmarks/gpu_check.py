"""Check the product on a CUDA GPU, offline, and write the results to a JSON file.

    python benchmarks/gpu_check.py --train imdb/train.parquet --test imdb/test.parquet --cpu-accuracy ACCURACY

The GPU tests and six trainings run concurrently. Then the benchmarks run with exclusive use of the
GPU. The files are Parquet, with `text` and a `label` of 0 or 1. docs/gpu.md describes the result.
"""

import argparse
import functools
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from hf_han import HANConfig, HANForSequenceClassification, HANTokenizer
from hf_han.core.labels import LabelSet
from hf_han.core.ragged import Ragged, concatenate_ranges
from hf_han.core.task import Task
from hf_han.model.level import Level
from hf_han.model.serialization import disable_progress_bars
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.sampler import BatchSampler, TrainingData

ROOT = Path(__file__).parents[1]
# The reference would time out on the whole recipe, so it is compared with an equally short run of the kernels.
SHORT_RUN_FLAGS = ["--epochs", "1", "--distillation-steps", "200", "--no-refit"]
TRAINING_RUNS = {  # Each run's flags, and the baseline whose accuracy it must reach.
    "triton": (["--backend", "triton"], "cpu"),
    "triton-bf16": (["--backend", "triton", "--bf16"], "cpu"),
    "short triton": (["--backend", "triton", *SHORT_RUN_FLAGS], None),
    "short reference": (["--backend", "reference", *SHORT_RUN_FLAGS], "short triton"),
    "short reference-bf16": (["--backend", "reference", "--bf16", *SHORT_RUN_FLAGS], "short triton"),
    "short reference-fp16": (["--backend", "reference", "--fp16", *SHORT_RUN_FLAGS], "short triton"),
}
SPEED_TARGETS = {("training", 64): 4, ("training", 512): 4, ("prediction", 64): 5, ("prediction", 512): 5}
ACCURACY_MARGIN, SCORE_TOLERANCE = 0.003, 1e-4
PROCESS_TIMEOUT_SECONDS = 330  # Leaves the rest of 8 minutes for the scores and the benchmarks.
BENCHMARK_DOCUMENTS, SCORED_DOCUMENTS, TIMED_PASSES = 5120, 1000, 3

CheckResult = dict[str, Any]  # Has the key "passed".


def describe_machine(device: str) -> dict[str, Any]:
    packages = "hf-han", "torch", "triton", "transformers", "accelerate", "numpy"
    return {
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "cores": len(os.sched_getaffinity(0)),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }


def run_python(arguments: list[Any]) -> CheckResult:
    """Run a subprocess on its share of the cores. `timeout` terminates its descendants too."""
    thread_count = str(max(1, len(os.sched_getaffinity(0)) // (len(TRAINING_RUNS) + 1)))
    start = time.perf_counter()
    process = subprocess.run(
        ["timeout", "--kill-after=10", str(PROCESS_TIMEOUT_SECONDS), sys.executable, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": thread_count, "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return {
        "passed": process.returncode == 0,
        "exit_status": process.returncode,
        "seconds": round(time.perf_counter() - start),
        "output": process.stdout.splitlines()[-60 if process.returncode else -1 :],
    }


def run_tests() -> CheckResult:
    tests = ROOT / "tests" / "gpu"
    return run_python(["-m", "pytest", "-q", "--tb=short", tests, "--ignore", tests / "test_triton_compiles.py"])


def run_training(flags: list[Any], directory: Path) -> CheckResult:
    launch = ["-m", "accelerate.commands.launch", "--num_processes", "1", ROOT / "scripts" / "train.py"]
    check_result = run_python([*launch, "--output-dir", directory, *flags])
    if check_result["passed"]:
        check_result["accuracy"] = json.loads((directory / "metrics.json").read_text())["test"]["accuracy"]
    return check_result


def compare_scores(directory: Path, backend: str, device: str, texts: list[str]) -> CheckResult:
    """Compare a saved model's probabilities on `device` with those on the CPU."""
    tokenizer, scores = HANTokenizer.from_pretrained(directory), []
    for model_device, model_backend in (device, backend), ("cpu", "auto"):
        model = HANForSequenceClassification.from_pretrained(directory, backend=model_backend).to(model_device)
        scores.append(TorchPredictor(model, tokenizer).predict_proba(texts))
    difference = float(np.abs(scores[0] - scores[1]).max())
    return {"passed": difference <= SCORE_TOLERANCE, "largest_difference": difference}


class PackedBatch:
    """A batch for the stock PyTorch implementation: padded, packed for `nn.GRU`, and padded again for attention.

    Padding the ids and copying them to the device are excluded from the timing.
    """

    def __init__(self, batch: Ragged, device: str) -> None:
        def build_layout(lengths: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
            mask = np.arange(lengths.max()) < lengths[:, None]
            flat_indices = concatenate_ranges(np.arange(len(lengths)) * lengths.max(), lengths)
            return (
                torch.from_numpy(lengths),
                torch.from_numpy(~mask).to(device),
                torch.from_numpy(flat_indices).to(device),
            )

        self.words, self.sentences = build_layout(batch.sentence_lengths), build_layout(batch.document_lengths)
        self.ids = self._pad_items(torch.from_numpy(batch.ids).to(device), *self.words[1:])

    @staticmethod
    def _pad_items(items: Tensor, padding: Tensor, flat_indices: Tensor) -> Tensor:
        flat_items = items.new_zeros(padding.numel(), *items.shape[1:])
        return flat_items.index_copy(0, flat_indices, items).unflatten(0, padding.shape)

    @staticmethod
    def _run_level(level: Level, items: Tensor, lengths: Tensor, padding: Tensor) -> Tensor:
        packed = pack_padded_sequence(items, lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(level.gru(packed)[0], batch_first=True)
        weights = (level.key(states).tanh() @ level.context).masked_fill(padding, -torch.inf).softmax(1)
        return (weights[..., None] * states).sum(1)

    def compute_logits(self, model: HANForSequenceClassification) -> Tensor:
        vectors = self._run_level(model.han.word_level, model.han.embeddings(self.ids), *self.words[:2])
        vectors = self._pad_items(vectors, *self.sentences[1:])
        return model.classifier(self._run_level(model.han.sentence_level, vectors, *self.sentences[:2]))


def measure_throughput(job: str, model: Any, batches: list[tuple[Ragged | PackedBatch, Tensor]]) -> float:
    """Return the median documents per second of several passes after a warm-up. Training includes Adam's step."""
    optimizer, seconds = torch.optim.Adam(model.parameters(), fused=True), []
    model.train(job == "training")
    for _ in range(1 + TIMED_PASSES):
        start = time.perf_counter()
        with torch.inference_mode(not model.training):
            for batch, labels in batches:
                logits = batch.compute_logits(model) if isinstance(batch, PackedBatch) else model(ragged=batch).logits
                if model.training:
                    F.cross_entropy(logits, labels).backward()
                    optimizer.step()
                    optimizer.zero_grad()
        logits.cpu()  # Synchronises with the device.
        seconds.append(time.perf_counter() - start)
    return sum(len(labels) for _, labels in batches) / statistics.median(seconds[1:])


def measure_sampler_throughput(batch_size: int, rows: pa.Table, tokenizer: HANTokenizer) -> float:
    """Return the documents per second that the trainer's sampler can batch."""
    documents = TokenizedDataset.from_texts(tokenizer, rows["text"].cast(pa.large_string()))
    training_data = TrainingData(Objective(LabelSet(Task.SINGLE, (0, 1))), documents, rows["label"].to_numpy())
    sampler = BatchSampler(
        training_data, Options(epochs=1, batch_size=batch_size, max_words=8192, distillation_steps=0)
    )
    start = time.perf_counter()
    return sum(len(sampler.build_batch(0, step).documents) for step in range(len(sampler))) / (
        time.perf_counter() - start
    )


def run_benchmark(job: str, batch_size: int, rows: pa.Table, tokenizer: HANTokenizer, device: str) -> CheckResult:
    """Time Triton against the faster of two uses of cuDNN: the stock one, and the reference backend's."""

    def create_model(backend: str) -> HANForSequenceClassification:
        torch.manual_seed(0)
        rates = {f"{name}_dropout": 0.0 for name in ("embedding", "layer", "sentence", "document")}
        return HANForSequenceClassification(HANConfig(vocab_size=len(tokenizer), backend=backend, **rates)).to(device)

    chunks = [rows.slice(start, batch_size).to_pydict() for start in range(0, len(rows), batch_size)]
    ragged = [(tokenizer.encode_ragged(chunk["text"]), torch.tensor(chunk["label"], device=device)) for chunk in chunks]
    packed = [(PackedBatch(batch, device), labels) for batch, labels in ragged]
    with torch.no_grad():  # Both implementations must compute the same logits, up to cuDNN's TF32.
        model = create_model("triton")
        torch.testing.assert_close(
            packed[0][0].compute_logits(model), model(ragged=ragged[0][0]).logits, atol=1e-3, rtol=0
        )

    speeds = {
        "cudnn": measure_throughput(job, create_model("reference"), [*packed]),
        **{name: measure_throughput(job, create_model(name), [*ragged]) for name in ("reference", "triton")},
    }
    ratio, target = speeds["triton"] / max(speeds["cudnn"], speeds["reference"]), SPEED_TARGETS[job, batch_size]
    passed = ratio >= target
    if job == "training":
        speeds["feeding"] = measure_sampler_throughput(batch_size, rows, tokenizer)
        passed &= speeds["feeding"] > speeds["triton"]
    return {"passed": passed, "times_cudnn": ratio, "target": target, "documents_per_second": speeds}


def sample_rows(file: Path, count: int) -> pa.Table:
    table = pq.read_table(file, columns=["text", "label"])
    return table.take(np.random.default_rng(0).permutation(len(table))[:count])


def write_excerpt(file: Path, destination: Path) -> Path:
    """Write the first words of a few reviews, which Triton's interpreter can process in seconds."""
    rows = sample_rows(file, 12).to_pydict()
    pq.write_table(pa.table(rows | {"text": [" ".join(text.split()[:3]) for text in rows["text"]]}), destination)
    return destination


def run_checks(arguments: argparse.Namespace, directory: Path) -> bool:
    device, train, test, flags = "cuda", arguments.train, arguments.test, []
    if arguments.rehearse:
        train, test = write_excerpt(train, directory / "train.parquet"), write_excerpt(test, directory / "test.parquet")
        device, flags = "cpu", ["--use-cpu", "--epochs", "1", "--distillation-steps", "0"]
    findings: dict[str, CheckResult] = {}
    result = {
        "rehearsal": arguments.rehearse,
        "machine": describe_machine(device),
        "cpu_accuracy": arguments.cpu_accuracy,
    }
    start = time.perf_counter()

    def record_result(name: str, run_step: Callable[[], CheckResult]) -> None:
        """Run one step and rewrite the output file. An exception fails only this step."""
        try:
            findings[name] = run_step()
        except Exception:
            findings[name] = {"passed": False, "output": traceback.format_exc().splitlines()}
        print(f"{'passed' if findings[name]['passed'] else 'FAILED'}  {name}", flush=True)
        report = result | {"seconds": round(time.perf_counter() - start), "findings": findings}
        arguments.output.write_text(json.dumps(report, indent=2) + "\n")

    flags += ["--train", train, "--test", test]
    with ThreadPoolExecutor(1 if arguments.rehearse else len(TRAINING_RUNS) + 1) as pool:
        tests = pool.submit(run_tests)
        runs = {
            name: pool.submit(run_training, run_flags + flags, directory / name)
            for name, (run_flags, _) in TRAINING_RUNS.items()
        }

        def check_accuracy(name: str) -> CheckResult:
            check_result, baseline = runs[name].result(), TRAINING_RUNS[name][1]
            if check_result["passed"] and baseline:
                accuracy = arguments.cpu_accuracy if baseline == "cpu" else runs[baseline].result()["accuracy"]
                check_result["passed"] = check_result["accuracy"] >= accuracy - ACCURACY_MARGIN
            return check_result

        record_result("tests", tests.result)
        for name in TRAINING_RUNS:
            record_result(f"train {name}", functools.partial(check_accuracy, name))

    texts = sample_rows(test, SCORED_DOCUMENTS)["text"].to_pylist()
    for name, backend in ("triton", "triton"), ("short reference", "reference"):
        record_result(f"scores {backend}", functools.partial(compare_scores, directory / name, backend, device, texts))

    rows = sample_rows(train, BENCHMARK_DOCUMENTS)
    tokenizer = HANTokenizer.from_corpus(pq.read_table(train)["text"].to_pylist(), max_size=50_000)
    for job, batch_size in SPEED_TARGETS:
        record_result(
            f"{job} at batch {batch_size}", functools.partial(run_benchmark, job, batch_size, rows, tokenizer, device)
        )
    return all(check_result["passed"] for check_result in findings.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--cpu-accuracy", type=float, required=True, help="the default recipe's on a CPU, from 0 to 1")
    parser.add_argument("--output", type=Path, default=Path("out/gpu_check.json"))
    parser.add_argument("--rehearse", action="store_true", help="run every step on a few words, without a GPU")
    arguments = parser.parse_args()
    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU. Use --rehearse to try the steps without one.")
    if not 0 <= arguments.cpu_accuracy <= 1:
        parser.error(f"--cpu-accuracy must be from 0 to 1, not {arguments.cpu_accuracy}.")
    for file in arguments.train, arguments.test:
        if not file.is_file():
            parser.error(f"{file} is not a file.")
    if arguments.rehearse and os.environ.get("TRITON_INTERPRET") != "1":  # Triton has read it already, so re-execute.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"TRITON_INTERPRET": "1"})
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as directory, disable_progress_bars():
        passed = run_checks(arguments, Path(directory))
    print(f"Wrote {arguments.output}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
