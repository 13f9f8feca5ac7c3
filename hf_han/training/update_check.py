"""Refuse an update that lost what the saved model knew, or that did not learn a new class."""

import logging

import numpy as np

from hf_han.core.escaping import format_list
from hf_han.core.task import Task
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.corpus import TokenizedSplit
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.replay import Replay, build_refusal
from hf_han.training.report import predict_before_and_after, predict_documents

logger = logging.getLogger(__name__)

_MAX_TEST_DROP = 0.02
_MAX_PSEUDO_DROP = 0.1  # Pseudo-documents are nearer to the decision boundaries than real texts.
_MIN_RECALL, _MIN_RECALL_ROWS = 0.5, 5
_Documents = tuple[TokenizedDataset, TokenizedDataset | None]  # As the new and the saved model read them.
_METRIC_NAMES = {Task.SINGLE: "accuracy", Task.MULTI: "micro-F1", Task.REGRESSION: "R²"}


def check_new_classes(model: HANForSequenceClassification, replay: Replay, split: TokenizedSplit, name: str) -> None:
    """Raise `DataError` if `model` misses most of the rows of a new class in `split`, which is called `name`."""
    objective, indices = replay.objective, replay.pretrained.new_indices
    if not indices:
        return
    decisions = objective.encode_targets(predict_documents(model, split.documents).decisions)
    targets = objective.encode_targets(split.targets)
    for group in *([index] for index in indices), indices:  # Together too, since each may have few rows.
        row_count, correct_count = int(targets[:, group].sum()), int((targets * decisions)[:, group].sum())
        if row_count >= _MIN_RECALL_ROWS and correct_count < _MIN_RECALL * row_count:
            label = format_list([objective.label_set.classes[index] for index in group])
            raise build_refusal(
                f"it recognises only {correct_count} of the {row_count} {name} rows of {label}", replay.remedy
            )


def check_saved_classes(
    model: HANForSequenceClassification, replay: Replay, test: TokenizedSplit | None
) -> dict[str, float]:
    """Return the drops in score on the saved classes, or raise `DataError` if one is too large.

    Validation rows are not used, because the saved model may have been trained on them. New classes must pass
    `check_new_classes` on `test` too.
    """
    objective, metric = replay.objective, _METRIC_NAMES[replay.objective.task]
    # The saved model's scores are the expected labels of the pseudo-documents.
    pseudo_targets = replay.pretrained.compute_scores(replay.held_out)
    checks: list[tuple[str, str, _Documents, np.ndarray, float]]
    checks = [("pseudo_documents", "pseudo-documents", (replay.held_out, None), pseudo_targets, _MAX_PSEUDO_DROP)]
    if test:
        check_new_classes(model, replay, test, "test")
        targets = objective.encode_targets(test.targets) * objective.std + objective.mean
        checks.append(("test", "the test rows", (test.documents, test.saved_documents), targets, _MAX_TEST_DROP))
    drops = {}
    for key, name, documents, targets, max_drop in checks:
        drops[f"{key}_drop"] = drop = _compute_drop(model, replay, documents, targets)
        if round(drop, 6) > max_drop:
            raise build_refusal(f"the saved model's {metric} on {name} falls by {100 * drop:.1f} points", replay.remedy)
    logger.info(f"Change in {metric} on held-out pseudo-documents: {-100 * drops['pseudo_documents_drop']:+.1f} points")
    return drops


def _compute_drop(
    model: HANForSequenceClassification, replay: Replay, documents: _Documents, targets: np.ndarray
) -> float:
    """Return the decrease in accuracy, micro-F1 or R² on the saved classes. `targets` may be probabilities."""
    objective, indices, scores = replay.objective, replay.pretrained.indices, []
    targets = targets[:, indices].astype(float)
    for prediction in predict_before_and_after(model, replay.pretrained, *documents):
        if objective.task is Task.REGRESSION:
            scores.append(1 - np.mean((prediction.scores - targets) ** 2) / objective.std**2)
            continue
        decisions = objective.encode_targets(prediction.decisions)[:, indices]
        total = targets.sum() if objective.task is Task.SINGLE else (targets.sum() + decisions.sum()) / 2
        scores.append((decisions * targets).sum() / max(total, 1))
    return float(scores[0] - scores[1])
