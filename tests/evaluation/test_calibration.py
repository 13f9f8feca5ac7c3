import numpy as np
import pytest
from sklearn.metrics import f1_score

from hf_han.core.task import Task, softmax
from hf_han.evaluation.calibration import Calibration, select_threshold
from hf_han.evaluation.metrics import compute_calibration_error


def test_calibration_recovers_the_true_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    calibration = Calibration.fit(Task.SINGLE, logits * 3, np.eye(3)[labels])
    assert calibration.scale == pytest.approx(1 / 3, rel=0.06)
    error_before, error_after = (
        compute_calibration_error(scores.max(1), scores.argmax(1) == labels)
        for scores in (softmax(logits * 3), softmax(calibration.scale_logits(logits * 3)))
    )
    assert error_after < 0.03 < 0.1 < error_before


def test_threshold_matches_the_best_of_a_grid_search():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.2, 2, (4000, 5))
    targets = rng.random(probabilities.shape) < probabilities
    thresholds = select_threshold(probabilities), *np.arange(0.05, 0.7, 0.05)
    actual, *grid_scores = (f1_score(targets, probabilities >= threshold, average="micro") for threshold in thresholds)
    assert actual > max(grid_scores) - 0.005
