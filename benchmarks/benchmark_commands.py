"""Time whole `hf-han` commands and the ONNX export on one thread, in CPU time, and write the results to a JSON file.

    python benchmarks/benchmark_commands.py --data reviews.parquet

The peers need `pip install ".[benchmark]"`. An existing result file keeps the sections that `--only` omits.
"""

import argparse
import gzip
import itertools
import json
import os
import platform
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from hf_han import HANPredictor
from hf_han.core.extras import import_optional
from hf_han.data import SAMPLE_PATH, ReadOptions, stream_batches
from hf_han.inference.model_files import REQUIRED_FILES, resolve_model_path

_COMMAND = "-m", "hf_han.cli"
_PREDICTOR_TEXT_COUNT, _ONNX_TEXT_COUNT = 20_000, 1600
# A child inherits its parent's peak memory, so the command runs under a small intermediate process.
_USAGE_SCRIPT = """
import resource, subprocess, sys
status = subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""
_MODEL2VEC_SCRIPT = """
from model2vec import StaticModel
StaticModel.from_pretrained("minishlab/potion-base-8M", force_download=False).encode(["A wonderful film."])
"""
_SHARD_COUNT = 4
_DATATROVE_SCRIPT = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

kind, model, label, shards, output = sys.argv[1:]
if kind == "han":
    from hf_han.integrations.datatrove import HANFilter
    step = HANFilter(model, label, 0.5)
else:
    FastTextClassifierFilter._requires_dependencies = []  # It asks for another build of the same library by name.
    step = FastTextClassifierFilter(model, (label, 0.5), save_labels_in_metadata=False, newline_replacement=" ")
LocalPipelineExecutor([JsonlReader(shards), step, JsonlWriter(output)], logging_dir=output + "/logs").run()
"""


class Usage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def measure_process(*arguments: str | Path, expected_status: int = 0) -> Usage:
    result = subprocess.run([sys.executable, "-c", _USAGE_SCRIPT, *arguments], capture_output=True, text=True)
    status, cpu_seconds, peak_megabytes = map(float, result.stdout.split())
    if status != expected_status:
        raise OSError(f"{arguments} exited with status {status:.0f}: {result.stderr}")
    return Usage(round(cpu_seconds, 3), round(peak_megabytes))


def measure_start_up(arguments: Namespace, texts: list[str], directory: Path) -> dict[str, Any]:
    """Return the median of five alternating rounds."""
    missing_path, model_flags = directory / "missing", ("--model", arguments.model)
    commands: dict[str, tuple[str | Path, ...]] = {
        "model2vec": ("-c", _MODEL2VEC_SCRIPT),
        "predict": (*_COMMAND, "predict", *model_flags, "A wonderful film."),
        "explain": (*_COMMAND, "explain", *model_flags, "A wonderful film."),
        "wrong_data_path": (*_COMMAND, "train", "--train", missing_path, "--output-dir", directory),
        "wrong_model_path": (*_COMMAND, "publish", "--model", missing_path, "org/name"),
        "wrong_flag": (*_COMMAND, "train", "--epoch", "3"),
        "wrong_flag_value": (*_COMMAND, "train", "--max_steps", "many"),
        "wrong_split": (*_COMMAND, "train", "--train", f"{SAMPLE_PATH}:train", "--output-dir", directory),
        "wrong_device": (*_COMMAND, "predict", "--device", "gpu", "A wonderful film."),
    }
    rounds = [
        [measure_process(*command, expected_status=name.startswith("wrong")) for name, command in commands.items()]
        for _ in range(5)
    ]
    usages = [Usage(*map(statistics.median, zip(*column, strict=True))) for column in zip(*rounds, strict=True)]
    return {
        name: usage._asdict() | {"ratio_to_model2vec": round(usage.cpu_seconds / usages[0].cpu_seconds, 2)}
        for name, usage in zip(commands, usages, strict=True)
    }


def measure_streaming(arguments: Namespace, texts: list[str], directory: Path) -> dict[str, Any]:
    """Compare `predict --input`, start-up included, with a warm predictor that is timed before and after it."""
    predictor, sample = HANPredictor.from_pretrained(arguments.model).warm_up(), texts[:_PREDICTOR_TEXT_COUNT]

    def time_predictor() -> float:
        start = time.process_time()
        predictor.predict_proba(sample)
        return (time.process_time() - start) / len(sample)

    rows = [*itertools.islice(itertools.cycle(texts), arguments.rows)]
    table = pa.table({"id": range(len(rows)), "text": rows})
    pyarrow.parquet.write_table(table, directory / "rows.parquet", row_group_size=25_000)
    pyarrow.csv.write_csv(table, directory / "rows.csv")
    with (directory / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps({"id": index, "text": text}) + "\n" for index, text in enumerate(rows))
    results: dict[str, Any] = {"rows": len(rows)}
    time_predictor()  # Loads what the first large input needs.
    seconds_per_text = [time_predictor()]
    for extension, has_output in itertools.product(("parquet", "csv", "jsonl"), (False, True)):
        flags = ["--input", f"{directory}/rows.{extension}"]
        flags += ["--output", f"{directory}/out.{extension}"] if has_output else []
        usage = measure_process(*_COMMAND, "predict", "--model", arguments.model, *flags)
        seconds_per_text.append(time_predictor())
        predictor_rate, rate = 1 / statistics.mean(seconds_per_text[-2:]), len(rows) / usage.cpu_seconds
        results[f"{extension}_to_{'file' if has_output else 'stdout'}"] = usage._asdict() | {
            "documents_per_second": round(rate),
            "predictor_documents_per_second": round(predictor_rate),
            "ratio": round(rate / predictor_rate, 2),
        }
    return results


def measure_onnx(arguments: Namespace, texts: list[str], directory: Path) -> dict[str, Any]:
    export_directory, model_directory = directory / "onnx", resolve_model_path(arguments.model)
    measure_process(*_COMMAND, "export", "--model", arguments.model, "--onnx", export_directory)
    exports = {"export": export_directory} | {path.name: path for path in arguments.other_exports}
    command = arguments.onnx_python, Path(__file__).with_name("time_onnx.py"), *exports.values()
    timings = json.loads(subprocess.check_output(command, input=json.dumps(texts[:_ONNX_TEXT_COUNT]), text=True))
    return {
        "tokenizers": timings["tokenizers"],
        "model_bytes": sum((model_directory / name).stat().st_size for name in REQUIRED_FILES),
        **{
            name: {"bytes": sum(file.stat().st_size for file in path.iterdir()), "microseconds": microseconds}
            for (name, path), microseconds in zip(exports.items(), timings["microseconds"], strict=True)
        },
    }


def measure_filtering(arguments: Namespace, texts: list[str], directory: Path) -> dict[str, Any]:
    """Filter gzipped shards, start-up included. fastText learns the model's labels, so it keeps about as many rows."""
    predictor, sample = HANPredictor.from_pretrained(arguments.model), texts[:4000]
    examples = zip(predictor.predict(sample), sample, strict=True)
    train_path, peer_path = directory / "fasttext.txt", directory / "fasttext.bin"
    train_path.write_text("".join(f"__label__{label} {' '.join(text.split())}\n" for label, text in examples))
    settings = {"wordNgrams": 2, "dim": 10, "lr": 1.0, "thread": 1, "verbose": 0}
    import_optional("fasttext", "benchmark").train_supervised(str(train_path), **settings).save_model(str(peer_path))
    os.environ["HF_ASSETS_CACHE"] = str(directory / "assets")  # datatrove copies the model there.

    (shard_directory := directory / "shards").mkdir()
    rows = itertools.islice(enumerate(itertools.cycle(texts)), arguments.rows)
    for shard_index, shard_rows in enumerate(itertools.batched(rows, -(-arguments.rows // _SHARD_COUNT))):
        lines = "".join(json.dumps({"id": str(index), "text": text}) + "\n" for index, text in shard_rows)
        (shard_directory / f"{shard_index}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))

    label, output_directory = str(predictor.classes_[-1]), directory / "kept"
    flags = "--model", arguments.model, "--keep", label, "--threshold", "0.5"
    commands = {
        "datatrove_fasttext": ("-c", _DATATROVE_SCRIPT, "fasttext", peer_path, label, shard_directory),
        "command": (*_COMMAND, "predict", *flags, "--input", shard_directory, "--output-dir"),
        "datatrove_han": ("-c", _DATATROVE_SCRIPT, "han", arguments.model, label, shard_directory),
    }
    results: dict[str, Any] = {"rows": arguments.rows}
    for name, command in commands.items():
        usage, outputs = measure_process(*command, output_directory), [*output_directory.glob("*.gz")]
        results[name] = usage._asdict() | {
            "documents_per_second": round(arguments.rows / usage.cpu_seconds),
            "kept_rows": sum(gzip.decompress(path.read_bytes()).count(b"\n") for path in outputs),
            "output_bytes": sum(path.stat().st_size for path in outputs),
        }
        results[name]["ratio"] = round(results["datatrove_fasttext"]["cpu_seconds"] / usage.cpu_seconds, 2)
        shutil.rmtree(output_directory)
    return results


def main() -> None:
    sections = {
        "start_up": measure_start_up,
        "streaming": measure_streaming,
        "onnx": measure_onnx,
        "filtering": measure_filtering,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="SRC", help="the texts, which are repeated to fill --rows")
    parser.add_argument("--model", default="han-imdb")
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--only", nargs="+", choices=sections, default=[*sections])
    parser.add_argument("--onnx-python", default=sys.executable, help="a Python with onnxruntime and tokenizers")
    parser.add_argument("--other-exports", nargs="+", type=Path, default=[], metavar="DIR", help="to compare with")
    parser.add_argument("--output", type=Path, default=Path("commands.json"))
    arguments = parser.parse_args()

    texts = [text for batch in stream_batches(arguments.data, ReadOptions()) for text in batch.texts.to_pylist()]
    random.Random(0).shuffle(texts)
    cpu_info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    report = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    report |= {
        "processor": next(iter(re.findall(r"model name\s*: (.*)", cpu_info)), platform.processor()),
        "python": platform.python_version(),
        "data": "/".join(Path(arguments.data).parts[-2:]),
        "model": Path(arguments.model).name,
    }
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            report[name] = sections[name](arguments, texts, Path(directory))
        print(name, json.dumps(report[name]), flush=True)
        arguments.output.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
