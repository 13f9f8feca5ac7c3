"""Measure test scores over several seeds. Append a line of JSON per run to --output.

python benchmarks/accuracy.py --name imdb --train train.parquet --test test.parquet --rows 500 3000
"""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from baselines import score_baselines

from hf_han import HANClassifier
from hf_han.data import Examples

_SAMPLE_TEST_ROWS, _MIN_TYPO_LENGTH = 2_000, 4


def add_typos(text: str, rate: float, rng: np.random.Generator) -> str:
    """Delete, double or transpose one inner letter in a share `rate` of the words of four letters or more."""
    words = text.split(" ")
    for index, word in enumerate(words):
        if len(word) >= _MIN_TYPO_LENGTH and word.isalpha() and rng.random() < rate:
            at = int(rng.integers(1, len(word) - 1))
            edits = word[at + 1 :], word[at] + word[at:], word[at + 1] + word[at] + word[at + 2 :]
            words[index] = word[:at] + edits[rng.integers(3)]
    return " ".join(words)


def measure_run(train: pd.DataFrame, test: pd.DataFrame, settings: dict[str, Any], typo_rate: float) -> dict[str, Any]:
    start = time.process_time()
    classifier = HANClassifier(verbose=False, **settings).fit(train.text, train.label)
    cost = {"cpu_seconds": round(time.process_time() - start, 1), "threads": torch.get_num_threads()}
    metrics = classifier.evaluate(Examples(test.text, test.label))
    if typo_rate:
        rng = np.random.default_rng(0)
        metrics["score_with_typos"] = classifier.score(
            [add_typos(text, typo_rate, rng) for text in test.text], test.label
        )
    with tempfile.TemporaryDirectory() as directory:
        classifier.save_pretrained(directory)
        cost["megabytes"] = round(sum(path.stat().st_size for path in Path(directory).iterdir()) / 1e6, 1)
    return {name: round(value, 5) for name, value in metrics.items() if isinstance(value, float)} | cost


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True, help="the data set's name in the result file")
    parser.add_argument("--train", required=True, help="Parquet, with a column `text`")
    parser.add_argument("--test", required=True)
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--vectors", help="svd to train without a download")
    parser.add_argument("--pooling", nargs="+", default=["attention"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[None], help="train on fixed samples, beside the baselines"
    )
    parser.add_argument("--multilingual", action="store_true", help="give the baseline the multilingual embeddings")
    parser.add_argument(
        "--typos", type=float, default=0, metavar="RATE", help="also score with typos in the test texts"
    )
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/accuracy.jsonl"))
    arguments = parser.parse_args(argv)
    splits = [
        pd.read_parquet(file, columns=["text", arguments.label_column]).set_axis(["text", "label"], axis=1)
        for file in (arguments.train, arguments.test)
    ]
    for row_count in arguments.rows:
        (train, test), baselines = splits, {}
        if row_count:
            train, test = (split.astype(str).sample(frac=1, random_state=0) for split in splits)
            train, test = train[:row_count], test[:_SAMPLE_TEST_ROWS]
            baselines = {"baselines": score_baselines(train, test, not arguments.multilingual)}
        for seed in arguments.seeds:
            for pooling in arguments.pooling:
                settings = {"recipe": arguments.recipe, "vectors": arguments.vectors, "pooling": pooling, "seed": seed}
                result = measure_run(train, test, settings, arguments.typos)
                line = json.dumps(
                    {"data": arguments.name, **settings, "training_rows": len(train), **result, **baselines}
                )
                print(line, flush=True)
                with arguments.output.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
