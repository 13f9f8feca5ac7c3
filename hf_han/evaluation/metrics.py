"""Evaluation metrics, with the keys of `metrics.json`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_han.core.labels import Label
from hf_han.core.task import Task
from hf_han.data.records import Split
from hf_han.evaluation.abstention import compute_coverage_metrics
from hf_han.evaluation.intervals import compute_f1_interval, compute_rmse_interval, compute_wilson_interval
from hf_han.inference.prediction import Prediction

HEADLINE_METRICS = {Task.SINGLE: "accuracy", Task.MULTI: "micro_f1", Task.REGRESSION: "r2"}
_MAX_CONFUSIONS = 5
_CONFIDENCE_BIN_COUNT = 15
_INTERVAL_ROW_LIMIT = 1000


def compute_metrics(prediction: Prediction, split: Split) -> dict[str, Any]:
    """Return the metrics of `prediction` on `split`. A label that the model lacks is a class that it never predicts."""
    if prediction.spec.task is Task.REGRESSION:
        return _compute_regression_metrics(prediction.decisions, split.targets)
    decisions, classes = prediction.decisions, (*prediction.spec.label_set.classes, *split.unseen)
    if prediction.spec.task is Task.MULTI:
        is_correct = (decisions == split.targets).all(1)
        for row_indices in split.unseen.values():
            is_correct[row_indices] = False
        true_positives, predicted, actual = (
            np.pad(matrix.sum(0), (0, len(split.unseen)))
            for matrix in (decisions & split.targets, decisions, split.targets)
        )
        actual[decisions.shape[1] :] = list(map(len, split.unseen.values()))
        task_metrics: dict[str, Any] = {}
    else:
        targets = split.targets.copy()
        for class_index, row_indices in enumerate(split.unseen.values(), len(classes) - len(split.unseen)):
            targets[row_indices] = class_index
        is_correct = decisions == targets
        true_positives, predicted, actual = (
            np.bincount(indices, minlength=len(classes)) for indices in (decisions[is_correct], decisions, targets)
        )
        task_metrics = {
            "calibration_error": compute_calibration_error(prediction.scores.max(1), is_correct),
            **_count_confusions(targets, decisions, classes),
        }
    f1, occurring = _divide_counts(2 * true_positives, predicted + actual), np.flatnonzero(predicted + actual)
    per_class = {
        "precision": _divide_counts(true_positives, predicted),
        "recall": _divide_counts(true_positives, actual),
        "f1": f1,
        "rows": actual,
    }
    metrics: dict[str, Any] = {
        "accuracy": float(is_correct.mean()),
        "macro_f1": float(_divide_counts(f1.sum(), len(occurring))),
        "micro_f1": float(_divide_counts(2 * true_positives.sum(), predicted.sum() + actual.sum())),
        "rows": len(split),
        **task_metrics,
        **compute_coverage_metrics(prediction, split.targets),
        "classes": [
            {"label": classes[index], **{name: values[index].item() for name, values in per_class.items()}}
            for index in occurring
        ],
    }
    if len(split) < _INTERVAL_ROW_LIMIT:
        metrics["intervals"] = {"accuracy": compute_wilson_interval(metrics["accuracy"], len(split))}
        if prediction.spec.task is Task.MULTI:
            union_size = int((predicted + actual - true_positives).sum())
            metrics["intervals"]["micro_f1"] = compute_f1_interval(metrics["micro_f1"], min(union_size, len(split)))
    return metrics


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over equal-width bins of `confidences`."""
    bins = np.minimum((confidences * _CONFIDENCE_BIN_COUNT).astype(int), _CONFIDENCE_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins))


def format_metrics(metrics: dict[str, Any]) -> str:
    """Return the main metrics on one line, the first with its interval if it has one."""

    def format_metric(key: str, format_spec: str) -> str:
        bounds = [format(bound, format_spec) for bound in metrics.get("intervals", {}).get(key, ())]
        return format(metrics[key], format_spec) + (f" (95% interval {' to '.join(bounds)})" if bounds else "")

    if "rmse" in metrics:
        return f"RMSE {format_metric('rmse', '.4g')}, mean absolute error {metrics['mae']:.4g}"
    name, key = ("accuracy", "accuracy") if "confusions" in metrics else ("micro-F1", "micro_f1")
    return f"{name} {format_metric(key, '.2%')}, macro-F1 {metrics['macro_f1']:.2%}"


def _compute_regression_metrics(values: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    errors = values.astype(float) - targets
    mse, variance = float(np.mean(errors**2)), float(targets.var(dtype=float))
    r2 = 1 - mse / variance if variance else float(mse == 0)
    metrics: dict[str, Any] = {"rmse": mse**0.5, "mae": float(np.abs(errors).mean()), "r2": r2, "rows": len(targets)}
    if len(targets) < _INTERVAL_ROW_LIMIT:
        metrics["intervals"] = {"rmse": compute_rmse_interval(errors)}
    return metrics


def _count_confusions(targets: np.ndarray, decisions: np.ndarray, classes: Sequence[Label]) -> dict[str, Any]:
    """The matrix omits its zeros, so that its size is bounded by the row count too."""
    counts = Counter(zip(targets.tolist(), decisions.tolist(), strict=True))
    matrix: dict[str, dict[str, int]] = {}
    for (target, decision), count in sorted(counts.items()):
        matrix.setdefault(str(classes[target]), {})[str(classes[decision])] = count
    confusions = [
        {"label": classes[target], "predicted": classes[decision], "rows": count}
        for (target, decision), count in counts.most_common()
        if target != decision
    ]
    return {"confusions": confusions[:_MAX_CONFUSIONS], "confusion_matrix": matrix}


def _divide_counts(numerator: Any, denominator: Any) -> np.ndarray:
    """Divide, with 0 / 0 = 0."""
    return np.asarray(numerator) / np.maximum(denominator, 1)
