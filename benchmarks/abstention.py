"""Measure abstention, or `out_of_scope`, beside the linear baselines. Append a line of JSON per result to --output.

python benchmarks/abstention.py --name banking77 --train train.parquet --test test.parquet --rows 3000 --models out
python benchmarks/abstention.py --name clinc150 --train train.parquet --test test.parquet --models out \
    --out-of-scope-label oos --seeds 0
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from baselines import fit_baselines
from sklearn.metrics import roc_auc_score

from hf_han import HANPredictor
from hf_han.data import Examples, ReadOptions, assign_splits, read_corpus
from hf_han.evaluation.abstention import CoverageCurve
from hf_han.training.options import Options

_SAMPLE_TEST_ROWS, _TARGETS = 2_000, (0.95, 0.98)
# The weights do not depend on the target's value, so one run with a low target serves all of `_TARGETS`.
_TRAINING_TARGET = 0.9
_BASELINE = "words+characters"
_ROUNDS, _SINGLE_CALLS = 9, 200


def load_or_train(directory: Path, train: pd.DataFrame, **options: Any) -> HANPredictor:
    if not directory.exists():
        from hf_han import HANClassifier

        HANClassifier(verbose=False, **options).fit(train.text, train.label).save_pretrained(directory)
    return HANPredictor.from_pretrained(directory)


def compute_curve(predictor: HANPredictor, rows: pd.DataFrame) -> CoverageCurve:
    scores = predictor.predict_proba(rows.text)
    return CoverageCurve.from_answers(
        scores.max(1), predictor.classes_[scores.argmax(1)].astype(str) == rows.label.to_numpy()
    )


def find_max_coverage(curve: CoverageCurve, precision: float) -> float:
    """Return the coverage at the threshold that is best in hindsight."""
    is_met = curve.correct_counts / curve.answer_counts >= precision
    return float(curve.answer_counts[is_met].max(initial=0) / curve.answer_counts[-1])


def measure_abstention(arguments: argparse.Namespace, train: pd.DataFrame, test: pd.DataFrame) -> Iterator[dict]:
    classes, margins = fit_baselines(train, test, not arguments.multilingual, [_BASELINE])[_BASELINE]
    is_correct, ordered = classes[margins.argmax(1)] == test.label.to_numpy(), np.sort(margins)
    baseline_curves = {
        "top_score": CoverageCurve.from_answers(ordered[:, -1], is_correct),
        "lead_over_second": CoverageCurve.from_answers(ordered[:, -1] - ordered[:, -2], is_correct),
    }
    corpus = read_corpus(Examples(train.text, train.label), None, None, None, options=ReadOptions())
    for seed in arguments.seeds:
        directory = arguments.models / f"{arguments.name}-{seed}"
        predictor = load_or_train(directory, train, seed=seed, target_precision=_TRAINING_TARGET)
        validation = train[assign_splits(corpus, Options.validation_fraction, seed).held_out]
        validation_curve, test_curve = compute_curve(predictor, validation), compute_curve(predictor, test)
        for target in _TARGETS:
            threshold, best_precision = validation_curve.select_threshold(target)
            point = test_curve.describe_threshold(threshold)
            yield {
                "seed": seed,
                "target": target,
                "is_refused": best_precision < target,  # The threshold is then that of `best_precision`.
                "best_precision": best_precision,
                **point,
                "baseline_coverage": {
                    name: find_max_coverage(curve, point["precision"]) for name, curve in baseline_curves.items()
                },
                "best_coverage_at_target": {
                    name: find_max_coverage(curve, target)
                    for name, curve in {"han": test_curve, **baseline_curves}.items()
                },
            }


def time_scope_fields(predictor: HANPredictor, texts: list[str]) -> dict[str, dict[str, float]]:
    """Return the median CPU microseconds per text of alternating rounds, without and with the scope fields."""
    predict = predictor.warm_up().compute_prediction
    jobs = {
        "batch": lambda with_scope: len(predict(texts, with_scope=with_scope).scores),
        "one_text_to_records": lambda with_scope: len(
            [predict([text], with_scope=with_scope).to_records() for text in texts[:_SINGLE_CALLS]]
        ),
    }
    results = {}
    for name, run_job in jobs.items():
        durations = []
        for with_scope in [False, True] * _ROUNDS:
            start = time.process_time()
            text_count = run_job(with_scope)
            durations.append((time.process_time() - start) / text_count * 1e6)
        results[name] = {"without": float(np.median(durations[::2])), "with": float(np.median(durations[1::2]))}
    return results


def measure_scope(arguments: argparse.Namespace, train: pd.DataFrame, test: pd.DataFrame) -> Iterator[dict]:
    train, is_outside = train[train.label != arguments.out_of_scope_label], test.label == arguments.out_of_scope_label
    baselines = {
        name: roc_auc_score(is_outside, -margins.max(1))
        for name, (_, margins) in fit_baselines(train, test, not arguments.multilingual).items()
    }
    for seed in arguments.seeds:
        predictor = load_or_train(arguments.models / f"{arguments.name}-{seed}", train, seed=seed)
        records = pd.DataFrame(predictor.compute_prediction(test.text).to_records(top_k=1))
        yield {
            "seed": seed,
            "auroc": roc_auc_score(is_outside, records.out_of_scope),
            "auroc_of_top_score": roc_auc_score(is_outside, -records.score),
            "flagged_outside": (records.out_of_scope[is_outside.to_numpy()] > 0.5).mean(),
            "flagged_inside": (records.out_of_scope[~is_outside.to_numpy()] > 0.5).mean(),
            "baseline_auroc": baselines,
            "microseconds": time_scope_fields(predictor, test.text.tolist()),
        }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--name", required=True, help="the data set's name in the result file")
    parser.add_argument("--train", required=True, help="Parquet, with the columns `text` and `label`")
    parser.add_argument("--test", required=True)
    parser.add_argument("--models", required=True, type=Path, help="a directory of models, which a later run reuses")
    parser.add_argument("--rows", type=int, help="use the fixed samples of accuracy.py")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out-of-scope-label", help="train without this label, and detect its test rows")
    parser.add_argument("--multilingual", action="store_true", help="give the baseline the multilingual embeddings")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/abstention.jsonl"))
    arguments = parser.parse_args(argv)
    warnings.filterwarnings("ignore", ".* of these words")
    train, test = (
        pd.read_parquet(file, columns=["text", "label"]).astype(str).sample(frac=1, random_state=0)
        for file in (arguments.train, arguments.test)
    )
    if arguments.rows:
        train, test = train[: arguments.rows], test[:_SAMPLE_TEST_ROWS]
    for result in (measure_scope if arguments.out_of_scope_label else measure_abstention)(arguments, train, test):
        line = json.dumps({"data": arguments.name, **result})
        print(line, flush=True)
        with arguments.output.open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
