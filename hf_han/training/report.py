"""The scores of a run on one split, beside those of the saved model that it started from."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from hf_han.core.task import Task
from hf_han.evaluation.abstention import format_abstention
from hf_han.evaluation.metrics import HEADLINE_METRICS, compute_metrics, format_metrics
from hf_han.inference.prediction import Prediction
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.corpus import TokenizedSplit
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.distributed import gather_logits
from hf_han.training.objective import count_class_rows
from hf_han.training.preparation import TrainingSetup
from hf_han.training.pretrained import Pretrained
from hf_han.training.teacher_report import compare_with_teacher

logger = logging.getLogger(__name__)


def predict_documents(model: HANForSequenceClassification, documents: TokenizedDataset) -> Prediction:
    spec = model.config.spec
    return Prediction(spec, spec.task.apply_activation(spec.clip_logits(gather_logits(model, documents))))


def predict_before_and_after(
    model: HANForSequenceClassification,
    pretrained: Pretrained,
    documents: TokenizedDataset,
    saved_documents: TokenizedDataset | None,
) -> tuple[Prediction, Prediction]:
    """Return the predictions of the saved model and of `model`, both in the classes of `model`."""
    after = predict_documents(model, documents)
    saved_spec = replace(after.spec, thresholds=pretrained.thresholds, abstention_threshold=None)
    return Prediction(saved_spec, pretrained.compute_scores(saved_documents or documents)), after


def report_split(
    name: str, model: HANForSequenceClassification, split: TokenizedSplit, setup: TrainingSetup
) -> dict[str, Any]:
    """Log and return `{name: metrics}`. The key is `partial_<name>` if the rows do not represent the whole model."""
    pretrained = setup.pretrained
    if not (pretrained and pretrained.is_comparable):
        metrics = compute_metrics(predict_documents(model, split.documents), split.split)
        logger.info(f"{name.capitalize()}: {format_metrics(metrics)}")
        _log_abstention(metrics)
        return {name: metrics}

    predictions = predict_before_and_after(model, pretrained, split.documents, split.saved_documents)
    before, after = (compute_metrics(prediction, split.split) for prediction in predictions)
    task, saved_count = pretrained.label_set.task, len(pretrained.indices)
    is_partial = bool(setup.replay) and name == "validation" and setup.corpus.held_out
    scope = "rows like the update's"
    if task is not Task.REGRESSION:
        counts = count_class_rows(task, split.targets, len(pretrained.label_set.classes))
        covered_count = int(np.count_nonzero(counts[pretrained.indices]))
        is_partial |= 2 * covered_count <= saved_count
        scope = f"{len(split):,} rows, with {covered_count} of the {saved_count} saved classes"
    title = f"Partial {name} (not a score of the whole model; {scope})" if is_partial else name.capitalize()
    logger.info(f"{title}: {format_metrics(after)}")
    _log_abstention(after)
    logger.info(f"  the saved model on the same rows: {format_metrics(before)}")
    metrics = after | {"before_update": before}
    if task is Task.SINGLE and 0 < (is_saved := np.isin(split.targets, pretrained.indices)).sum() < len(split):
        accuracies = [float((each.decisions == split.targets)[is_saved].mean()) for each in predictions]
        logger.info(f"  on the rows of saved classes: accuracy {accuracies[0]:.2%} before, {accuracies[1]:.2%} after")
        metrics["saved_classes"] = {
            "rows": int(is_saved.sum()),
            "accuracy_before": accuracies[0],
            "accuracy_after": accuracies[1],
        }
    return {f"partial_{name}" if is_partial else name: metrics}


def _log_abstention(metrics: dict[str, Any]) -> None:
    if "abstention" in metrics:
        logger.info(f"  {format_abstention(metrics['abstention'])}")


def report_teacher(
    name: str, model: HANForSequenceClassification, split: TokenizedSplit, setup: TrainingSetup
) -> dict[str, Any]:
    """Log and return the comparison with the teacher, if it is on the split `name`."""
    if (teacher := setup.teacher_scores) is None or teacher.split_name != name:
        return {}
    return {"teacher": compare_with_teacher(teacher, predict_documents(model, split.documents), split.split)}


def report_baseline(split_name: str, network_metrics: dict[str, Any], setup: TrainingSetup) -> None:
    """Log the score of the best linear model on the validation or the test split."""
    baselines, split = setup.linear_models.baselines, getattr(setup.corpus, split_name).split
    assert baselines
    if setup.options.target_precision and setup.objective.task is Task.MULTI:
        return  # The raised thresholds lower the network's F1, and not the linear models'.
    metrics = {
        name: compute_metrics(Prediction(setup.config.spec, setup.objective.compute_scores(logits)), split)
        for name, logits in baselines.logits[split_name].items()
    }
    key = HEADLINE_METRICS[setup.objective.task]
    name, row_count = max(metrics, key=lambda name: metrics[name][key]), baselines.training_row_count
    sample_note = f", fitted on {row_count:,} rows" if row_count < len(setup.corpus.train) else ""
    verdict = ", which is better on these rows" if metrics[name][key] > network_metrics[key] else ""
    logger.info(f"  the best linear model (on {name}{sample_note}): {format_metrics(metrics[name])}{verdict}")
