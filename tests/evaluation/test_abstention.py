"""The choice of a threshold, on simulated scores whose true precision is known."""

import numpy as np
import pytest

from hf_han.core.model_spec import ModelSpec
from hf_han.evaluation.abstention import (
    CoverageCurve,
    compute_coverage_metrics,
    compute_max_precision,
    count_required_answers,
)
from hf_han.inference.prediction import Prediction


def select_thresholds(row_count, target, overconfidence=0.0):
    """Return the thresholds of many samples that met `target`, and the true precision of each."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(100):
        scores = 1 - rng.random(row_count) ** 3 / 2
        curve = CoverageCurve.from_answers(scores, rng.random(row_count) < scores - overconfidence)
        threshold, best_precision = curve.select_threshold(target)
        if best_precision >= target:
            assert curve.describe_threshold(threshold)["precision"] >= target
            thresholds.append(threshold)
    return np.array(thresholds), 1 - (1 - np.array(thresholds)) / 4 - overconfidence


@pytest.mark.parametrize("target", [0.95, 0.98])
def test_threshold_is_more_conservative_on_fewer_rows(target):
    (few_thresholds, few_precisions), (thresholds, precisions) = (select_thresholds(n, target) for n in (300, 3000))
    assert len(few_thresholds) > 90
    assert np.mean(few_precisions < target - 0.015) <= 0.03
    assert np.median(few_thresholds) > np.median(thresholds)
    assert target < np.median(precisions) < target + 0.01


def test_overconfident_scores_do_not_outweigh_observed_errors():
    assert len(select_thresholds(1000, 0.98, overconfidence=0.1)[0]) <= 5  # Of 100: runs of correct rows by chance.


def test_best_precision_of_a_missed_target_can_be_met():
    curve = CoverageCurve.from_answers(np.linspace(0.99, 0.5, 200), np.arange(200) % 10 != 3)
    threshold, best = curve.select_threshold(0.99)
    assert 0.85 < best < 0.95
    assert curve.select_threshold(best) == (threshold, best)


def test_equal_scores_are_answered_together():
    curve = CoverageCurve.from_answers(np.float32([0.9, 0.6, 0.9, 0.9]), np.array([True, True, False, True]))
    assert curve.describe_threshold(0.9) == {"threshold": 0.9, "coverage": 0.75, "precision": 2 / 3}
    assert curve.describe_threshold(0.95) == {"threshold": 0.95, "coverage": 0, "precision": None}


def test_multi_label_table_agrees_with_predictions_at_each_threshold():
    spec = ModelSpec(id2label={0: "a", 1: "b"}, problem_type="multi_label_classification", thresholds=[0.4, 0.85])
    scores, uniform_values = np.random.default_rng(0).random((2, 200, 2))
    targets = uniform_values < scores
    points = compute_coverage_metrics(Prediction(spec, scores), targets)["precision_coverage"]
    assert [point["threshold"] for point in points[:2]] == [None, 0.9]
    for point in points:
        assert point["precision"] == targets[Prediction(spec, scores, threshold=point["threshold"]).decisions].mean()


@pytest.mark.parametrize("target", [0.5, 0.95, 0.999])
def test_required_answer_count_is_minimal(target):
    count = count_required_answers(target)
    assert compute_max_precision(count - 1) < target <= compute_max_precision(count)
