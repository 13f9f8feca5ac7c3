"""The option `target_precision`: choose a threshold on validation rows that the final weights have never seen."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.task import DEFAULT_THRESHOLD, Task
from hf_han.data import Corpus, RawCorpus
from hf_han.data.corpus import select_rows
from hf_han.evaluation.abstention import CoverageCurve, compute_max_precision, count_required_answers, format_abstention
from hf_han.inference.prediction import Prediction
from hf_han.model.configuration_han import HANConfig
from hf_han.training.pretrained import Pretrained

logger = logging.getLogger(__name__)

METRICS_KEY = "target_precision"


class TargetPrecisionError(ValueError):
    """The trained model cannot meet `target_precision`. Its threshold is that of `best_precision`."""

    best_precision: float
    result: Any  # The `TrainingResult`.
    classifier: Any  # A fitted copy of the `HANClassifier`, if its `fit` raised this.


def _round_down(precision: float) -> float:
    return math.floor(precision * 1000) / 1000


def select_unseen_validation(corpus: Corpus, raw: RawCorpus, target_precision: float | None) -> Corpus:
    """Return `corpus` without validation rows that duplicate training rows. Raise if no model could meet the target."""
    if target_precision is None:
        return corpus
    option, task = format_option("target_precision", target_precision), corpus.label_set.task
    if task is Task.REGRESSION:
        raise ValueError(f"{option} needs classes, but the task is a regression.")
    if corpus.validation and not corpus.held_out:
        is_seen = np.isin(raw.cluster_ids["validation"], raw.cluster_ids["train"])
        if is_seen.any():
            logger.info(f"Validation rows that duplicate a training row, left out: {is_seen.sum():,}")
            corpus = replace(corpus, validation=select_rows(corpus.validation, ~is_seen))
    count, unit = len(corpus.validation or ()), "rows"
    if task is Task.MULTI and corpus.validation:
        count, unit = int(corpus.validation.targets.sum()), "labels"
    if count < (required_count := count_required_answers(target_precision)):
        best = _round_down(compute_max_precision(count))
        raise ValueError(
            f"{option} needs at least {required_count:,} validation {unit} that training does not see, and there are "
            f"{count:,}, which can show at most {best:g}. Lower the target, raise "
            f"{format_option('validation_fraction')}, or give {format_option('validation')}."
        )
    return corpus


def check_saved_model(pretrained: Pretrained, corpus: Corpus, target_precision: float | None) -> None:
    """A saved threshold does not hold for new weights. A model records no texts, so it may know any held-out row."""
    option = format_option("target_precision")
    if target_precision and pretrained.indices and corpus.held_out:
        raise ValueError(
            f"{option} needs rows that the saved model was not trained on, and it may have been trained on any of "
            f"these. Give such rows, of all classes, as {format_option('validation')}."
        )
    if not target_precision and pretrained.model.config.abstention_threshold:
        logger.warning(f"The saved model abstains, and the new one will not. To choose a new threshold, set {option}")


def set_threshold(
    config: HANConfig, prediction: Prediction, targets: np.ndarray, target_precision: float
) -> dict[str, Any]:
    """Store the threshold for the target in `config`, or else that of the best precision. Return its metrics."""
    curve = CoverageCurve.from_prediction(prediction, targets)
    threshold, best_precision = curve.select_threshold(target_precision)
    if prediction.spec.task is Task.MULTI:
        config.thresholds = [
            max(each, threshold) for each in config.thresholds or [DEFAULT_THRESHOLD] * config.num_labels
        ]
    else:
        config.abstention_threshold = threshold
    return {"target": target_precision, "best_precision": best_precision, **curve.describe_threshold(threshold)}


def check_target(metrics: dict[str, Any], result: Any, has_checkpoint: bool) -> None:
    """Raise if the run had a target and missed it. The error holds `result`."""
    if (point := metrics.get(METRICS_KEY)) is None:
        return
    if point["best_precision"] >= point["target"]:
        logger.info(f"The target precision is met. On the validation rows, {format_abstention(point)}")
        return
    best = _round_down(point["best_precision"])
    if has_checkpoint:
        remedy = f"Repeat the command with {format_option('target_precision', best)} or less: it resumes from the "
        remedy += "finished training. More validation rows may allow a higher target."
    else:
        remedy = "This error's attribute `classifier` is the trained model, with that threshold."
    error = TargetPrecisionError(
        f"{format_option('target_precision', point['target'])} cannot be met. The best that the validation rows "
        f"support is {best:g}, at a coverage of {point['coverage']:.1%}. {remedy}"
    )
    error.best_precision, error.result = best, result
    raise error
