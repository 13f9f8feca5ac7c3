"""The relative cost of a false negative in each class."""

import math
from typing import Any

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.escaping import format_list
from hf_han.core.labels import parse_number
from hf_han.core.task import Task
from hf_han.training.objective import Objective, count_class_rows
from hf_han.training.options import parse_mapping


def compute_class_weights(class_weights: Any, objective: Objective, targets: np.ndarray) -> np.ndarray:
    """Return one weight per output for the option `class_weights`: None, "balanced", or weights by label."""
    weights, option = np.ones(objective.output_count), format_option("class_weights")
    if class_weights is None:
        return weights
    if objective.task is Task.REGRESSION:
        raise ValueError(f"{option} needs classes, but the task is a regression.")
    if class_weights == "balanced":
        counts = count_class_rows(objective.task, targets, len(weights))
        weights[counts > 0] = counts.max() / counts[counts > 0]
        # A multi-label class competes with its own absence, so the full ratio would predict rare labels everywhere.
        return weights if objective.task is Task.SINGLE else np.sqrt(weights)
    for label, value in parse_mapping("class_weights", class_weights).items():
        weight = parse_number(value) or 0
        if (index := objective.label_set.find_index(label)) is None or not 0 < weight < math.inf:
            classes = format_list(objective.label_set.classes)
            raise ValueError(f"{option} has {label}={value}: give a positive weight to one of {classes}.")
        weights[index] = weight
    return weights
