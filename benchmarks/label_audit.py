"""Corrupt 5% of the labels, and measure the share of them among as many top rows of an audit, beside cleanlab.

    python benchmarks/label_audit.py --name banking77 --train train.parquet

It needs `pip install cleanlab`, and appends a line of JSON per seed to --output.
"""

import argparse
import json
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cleanlab import rank
from cleanlab.multilabel_classification import rank as multi_label_rank
from cleanlab.regression import rank as regression_rank
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from hf_han import HANClassifier
from hf_han.audit import audit_labels

_NOISE_RATE, _FOLD_COUNT = 0.05, 5
_INVERSE_PENALTY = 10  # The best of 1, 10 and 100 for the peer, on other corruptions.


def corrupt_labels(labels: list[Any], task: str, rng: np.random.Generator) -> tuple[list[Any], np.ndarray]:
    """Return the new labels and the changed indices. A class is drawn uniformly; a list or a value from another row."""
    pool, corrupted = sorted(set(labels)) if task == "single" else labels, list(labels)
    indices = rng.choice(len(labels), round(_NOISE_RATE * len(labels)), replace=False)
    for index in indices:
        while corrupted[index] == labels[index]:
            corrupted[index] = pool[rng.integers(len(pool))]
    return corrupted, indices


def rank_with_cleanlab(texts: list[str], labels: list[Any], task: str, seed: int) -> dict[str, np.ndarray]:
    """Return the indices from worst to best, for each of cleanlab's methods."""
    features = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32).fit_transform(texts)
    folds = (StratifiedKFold if task == "single" else KFold)(_FOLD_COUNT, shuffle=True, random_state=seed)
    if task == "regression":
        predictions = cross_val_predict(Ridge(), features, labels, cv=folds)
        return {
            method: regression_rank.get_label_quality_scores(labels, predictions, method=method).argsort()
            for method in ("outre", "residual")
        }
    targets: Any
    if task == "multi":
        model = OneVsRestClassifier(LogisticRegression(C=_INVERSE_PENALTY, solver="liblinear", dual=True))
        matrix = MultiLabelBinarizer().fit_transform(labels)
        targets, compute_scores = (
            [row.nonzero()[0].tolist() for row in matrix],
            multi_label_rank.get_label_quality_scores,
        )
    else:
        model = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cg")
        targets = matrix = np.unique(labels, return_inverse=True)[1]
        compute_scores = rank.get_label_quality_scores
    probabilities = cross_val_predict(model, features, matrix, cv=folds, method="predict_proba")
    methods = "self_confidence", "normalized_margin", "confidence_weighted_entropy"
    return {method: compute_scores(targets, probabilities, method=method).argsort() for method in methods}


def measure_run(texts: list[str], labels: list[Any], task: str, seed: int, times_training: bool) -> dict[str, Any]:
    corrupted, indices = corrupt_labels(labels, task, np.random.default_rng(seed))

    def compute_found_share(ranking: np.ndarray) -> float:
        return round(float(np.isin(ranking[: len(indices)], indices).mean()), 4)

    times = [time.process_time()]
    audit = audit_labels(texts, corrupted, task=task, seed=seed, verbose=False)
    ranking = audit.ranking["index"].to_numpy()
    times.append(time.process_time())
    audit.render_page()
    times.append(time.process_time())
    peer_rankings = rank_with_cleanlab(texts, corrupted, task, seed)
    times.append(time.process_time())
    if times_training:
        HANClassifier(task=task, seed=seed, verbose=False).fit(texts, corrupted)  # type: ignore[arg-type]
        times.append(time.process_time())
    suggestions = dict(zip(ranking.tolist(), audit.ranking["suggested_label"].to_pylist(), strict=True))
    found = np.intersect1d(ranking[: len(indices)], indices).tolist()
    restored = {"restored": round(np.mean([suggestions[index] == labels[index] for index in found]), 4)}
    return {
        "found": compute_found_share(ranking),
        **({} if task == "regression" else restored),
        f"cleanlab {version('cleanlab')}": {name: compute_found_share(order) for name, order in peer_rankings.items()},
        "cpu_seconds": dict(zip(("audit", "page", "cleanlab", "training"), np.diff(times).round(1), strict=False)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--name", required=True, help="the data set's name in the result file")
    parser.add_argument("--train", required=True, help="Parquet, with a column `text`")
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--task", choices=("single", "multi", "regression"), default="single")
    parser.add_argument("--rows", type=int, help="use a fixed sample of this size")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time-training", action="store_true", help="also time a default training on the same rows")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/label_audit.jsonl"))
    arguments = parser.parse_args()
    frame = pd.read_parquet(arguments.train).sample(frac=1, random_state=0)[: arguments.rows]
    labels = frame[arguments.label_column].tolist()
    labels = [sorted(row.tolist()) for row in labels] if arguments.task == "multi" else labels
    for seed in arguments.seeds:
        result = measure_run(frame.text.tolist(), labels, arguments.task, seed, arguments.time_training)
        line = json.dumps({"data": arguments.name, "task": arguments.task, "rows": len(frame), "seed": seed, **result})
        print(line, flush=True)
        with arguments.output.open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
