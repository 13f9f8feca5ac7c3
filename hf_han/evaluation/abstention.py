"""Precision against coverage, and the threshold that meets a target precision.

An answer is a label that the model gives without abstention: one per document, or any number in a multi-label task.
Coverage is the fraction of the answers whose score reaches a threshold, and precision the fraction of those that are
correct.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hf_han.core.task import DEFAULT_THRESHOLD, Task
from hf_han.inference.prediction import Prediction

_TAIL_PROBABILITY, _MAX_PRIOR_ANSWERS = 0.2, 100
_REPORTED_THRESHOLDS = 0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999


def compute_max_precision(answer_count: int) -> float:
    """Return the Clopper-Pearson lower bound of `answer_count` answers that are all correct."""
    return _TAIL_PROBABILITY ** (1 / answer_count) if answer_count else 0.0


def count_required_answers(target_precision: float) -> int:
    """The inverse of `compute_max_precision`."""
    return math.ceil(math.log(_TAIL_PROBABILITY) / math.log(target_precision))


@dataclass(frozen=True)
class CoverageCurve:
    """One point for each distinct score, in descending order."""

    thresholds: np.ndarray
    answer_counts: np.ndarray
    correct_counts: np.ndarray

    @classmethod
    def from_answers(cls, scores: np.ndarray, is_correct: np.ndarray) -> Self:
        order = np.argsort(-scores)
        last_indices = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        return cls(scores[order][last_indices], last_indices + 1, is_correct[order].cumsum()[last_indices])

    @classmethod
    def from_prediction(cls, prediction: Prediction, targets: np.ndarray) -> Self:
        if prediction.spec.task is Task.MULTI:
            return cls.from_answers(prediction.scores[prediction.decisions], targets[prediction.decisions])
        return cls.from_answers(prediction.scores.max(1), prediction.decisions == targets)

    def estimate_precisions(self, quantile: float) -> np.ndarray:
        """Return a `quantile` of the precision on new rows at each threshold, but at most the observed precision.

        The posterior is a beta distribution. Its prior is the mean calibrated score, because the count of errors alone
        is so noisy on a few hundred rows that it would refuse a third of the targets that can be met.
        """
        from scipy.special import betaincinv

        counts = self.answer_counts
        mean_scores = (self.thresholds * np.diff(counts, prepend=0)).cumsum() / counts
        prior_counts = np.minimum(counts, _MAX_PRIOR_ANSWERS)
        successes = self.correct_counts + prior_counts * mean_scores
        estimates = betaincinv(successes, counts + prior_counts - successes + 1, quantile)
        return np.minimum(np.nan_to_num(estimates), self.correct_counts / counts)

    def select_threshold(self, target_precision: float) -> tuple[float, float]:
        """Return the lowest threshold whose lower bound meets the target, or else the one with the highest bound.

        The second result is the best target that can be met: the median precision at the latter threshold.
        """
        if not len(bounds := self.estimate_precisions(_TAIL_PROBABILITY)):
            return 1.0, 0.0
        index = np.flatnonzero(bounds >= min(target_precision, bounds.max()))[-1]
        best_index = np.flatnonzero(bounds == bounds.max())[-1]
        # A few dozen answers may all be correct by chance, so their count limits what the median can add.
        median = min(self.estimate_precisions(0.5)[best_index], compute_max_precision(self.answer_counts[best_index]))
        return float(self.thresholds[index]), float(max(median, bounds[best_index]))

    def describe_threshold(self, threshold: float) -> dict[str, Any]:
        """Return the coverage and the precision at `threshold`. The precision of no answers is None."""
        index = np.count_nonzero(self.thresholds >= threshold) - 1
        if index < 0:
            return {"threshold": threshold, "coverage": 0.0, "precision": None}
        return {
            "threshold": threshold,
            "coverage": float(self.answer_counts[index] / self.answer_counts[-1]),
            "precision": float(self.correct_counts[index] / self.answer_counts[index]),
        }


def compute_coverage_metrics(prediction: Prediction, targets: np.ndarray) -> dict[str, Any]:
    curve = CoverageCurve.from_prediction(prediction, targets)
    points = list(map(curve.describe_threshold, _REPORTED_THRESHOLDS))
    if prediction.spec.task is Task.MULTI:  # A threshold below a label's own would add answers that `curve` lacks.
        min_threshold = max(prediction.spec.thresholds or [DEFAULT_THRESHOLD])
        points = [points[0] | {"threshold": None}, *(point for point in points if point["threshold"] >= min_threshold)]
    metrics: dict[str, Any] = {"precision_coverage": [point for point in points if point["coverage"]]}
    if threshold := prediction.abstention_threshold:
        metrics["abstention"] = curve.describe_threshold(threshold)
    return metrics


def format_abstention(point: dict[str, Any]) -> str:
    """Return a result of `describe_threshold` on one line."""
    precision = "" if point["precision"] is None else f", precision {point['precision']:.2%}"
    return f"at the threshold {point['threshold']:.4f}: coverage {point['coverage']:.2%}{precision}"
