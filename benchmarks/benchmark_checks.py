"""Measurements without a peer in the same process: start-up, preparation, and time per word."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from benchmark_jobs import BenchmarkContext, prepare_training

from hf_han import HANClassifier, HANTokenizer
from hf_han.data import ReadOptions, load_corpus
from hf_han.training.dataset import TokenizedDataset

_LONG_DOCUMENT_WORD_COUNT, _SHORT_TEXT_COUNT = 500_000, 50_000
_WARM_UP_SCRIPT = """
import sys, time
from hf_han import HANPredictor
predictor = HANPredictor.from_pretrained(sys.argv[1])
start = time.process_time()
predictor.warm_up()
print(time.process_time() - start)
"""


def measure_seconds(function: Callable[[], object]) -> float:
    """Return wall-clock time or, on one thread, CPU time, which other processes disturb less."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    function()
    return clock() - start


def measure_start_up(context: BenchmarkContext, model: str, data: str) -> dict[str, Any]:
    """Time whole commands with an empty kernel cache, then `warm_up` as it fills that cache and as it reads it."""
    output = context.temporary_directory / "commands.json"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(context.temporary_directory / "numba")}
    script = Path(__file__).with_name("benchmark_commands.py")
    flags = "--data", data, "--model", model, "--only", "start_up", "--output", output
    subprocess.check_output([sys.executable, script, *flags], env=environment)
    warm_up_seconds = {
        name: round(float(subprocess.check_output([sys.executable, "-c", _WARM_UP_SCRIPT, model], env=environment)), 2)
        for name in ("empty_cache", "warm_cache")
    }
    return json.loads(output.read_text())["start_up"] | {"warm_up_cpu_seconds": warm_up_seconds}


def measure_preparation(context: BenchmarkContext) -> dict[str, float]:
    """Time reading, building the vocabulary and tokenising, and one epoch (extrapolated from a subset)."""
    file, subset = context.temporary_directory / "train.parquet", context.train_texts[:2560]
    pq.write_table(
        pa.table({"text": context.train_texts, "label": [index % 2 for index in range(len(context.train_texts))]}), file
    )

    def prepare_corpus() -> None:
        texts = load_corpus(file, options=ReadOptions(), validation_fraction=0).train.texts
        TokenizedDataset.from_texts(HANTokenizer.from_corpus(texts), texts)

    epoch_seconds = measure_seconds(prepare_training(context, subset)) * len(context.train_texts) / len(subset)
    return {"preparation_seconds": round(measure_seconds(prepare_corpus), 2), "epoch_seconds": round(epoch_seconds, 2)}


def measure_word_costs(context: BenchmarkContext, other_corpora: dict[str, list[str]]) -> dict[str, float]:
    """Return `predict_proba`'s nanoseconds per word for each kind of text, with a vocabulary built for it."""
    words = " ".join(context.test_texts[:5000]).split()
    corpora = {
        "data": context.test_texts[:5000],
        "ten_word_texts": [" ".join(words[start : start + 10]) for start in range(0, len(words), 10)][
            :_SHORT_TEXT_COUNT
        ],
        "one_long_document": [" ".join(itertools.islice(itertools.cycle(words), _LONG_DOCUMENT_WORD_COUNT))],
    }

    def measure_cost(texts: list[str], train_texts: list[str]) -> float:
        classifier = HANClassifier.from_pretrained(context.get_model_directory())
        classifier.tokenizer_ = HANTokenizer.from_corpus(train_texts, max_size=len(classifier.tokenizer_))
        min_seconds = min(measure_seconds(lambda: classifier.predict_proba(texts)) for _ in range(3))
        return round(1e9 * min_seconds / len(classifier.tokenizer_.encode_ragged(texts).ids))

    costs = {name: measure_cost(texts, context.train_texts) for name, texts in corpora.items()}
    return costs | {name: measure_cost(texts[:5000], texts) for name, texts in other_corpora.items()}
