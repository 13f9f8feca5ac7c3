"""The headline metric with a weight for each row."""

import numpy as np
from sklearn.metrics import r2_score

from hf_han.core.task import Task
from hf_han.data.records import Split
from hf_han.inference.prediction import Prediction


def compute_weighted_score(prediction: Prediction, split: Split) -> float:
    """Return accuracy, micro-F1 or R², weighted by `split.weights`. A label that the model lacks is never predicted."""
    decisions, targets = prediction.decisions, split.targets
    weights = np.ones(len(split)) if split.weights is None else split.weights
    if prediction.spec.task is Task.REGRESSION:
        return float(r2_score(targets, decisions, sample_weight=weights))
    if prediction.spec.task is Task.SINGLE:
        return float(np.average(decisions == targets, weights=weights))
    unseen_weight = sum(weights[row_indices].sum() for row_indices in split.unseen.values())
    total_weight = weights @ (decisions.sum(1) + targets.sum(1)) + unseen_weight
    return float(2 * (weights @ (decisions & targets).sum(1)) / total_weight) if total_weight else 0.0
