"""Fold all post-processing into the classifier's weights, so that every interface returns the same scores."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch

from hf_han.core.task import Task
from hf_han.evaluation.calibration import Calibration, select_thresholds
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.distributed import gather_logits
from hf_han.training.preparation import TrainingSetup


@dataclass(frozen=True)
class CalibratedModel:
    """The refit stage trains `model` further. The other fields stay those of rows that it had not seen."""

    model: HANForSequenceClassification
    calibration: Calibration
    validation_logits: np.ndarray | None

    @classmethod
    def fit(cls, model: HANForSequenceClassification, setup: TrainingSetup) -> "CalibratedModel":
        logits = gather_logits(model, setup.corpus.validation.documents) if setup.corpus.validation else None
        return cls(model, setup.fit_calibration(logits), logits)


@torch.no_grad()
def finalize_model(calibrated: CalibratedModel, setup: TrainingSetup) -> HANForSequenceClassification:
    """Return a copy of the model with its typo aliases, calibration, class weights, regression scale and thresholds.

    Training with class weights would, at its optimum, add their logarithms to the logits (Menon et al., 2021). Adding
    them afterwards does the same without raising the variance of the gradients.
    """
    model, objective = copy.deepcopy(calibrated.model).requires_grad_(), setup.objective
    calibration, validation_logits = calibrated.calibration, calibrated.validation_logits
    if objective.task is Task.MULTI and validation_logits is not None and not setup.replay:
        probabilities = objective.compute_scores(calibration.scale_logits(validation_logits))
        model.config.thresholds = select_thresholds(probabilities)
    if objective.task is Task.REGRESSION:
        model.config.value_range = _compute_value_range(setup)
    embeddings, canonical_ids = model.han.embeddings.weight, setup.plan.vocabulary.canonical_ids
    alias_ids = np.flatnonzero(canonical_ids != np.arange(len(canonical_ids)))
    embeddings[alias_ids] = embeddings[canonical_ids[alias_ids]]
    head = model.classifier
    head.weight.mul_(calibration.scale * objective.std)
    head.bias.mul_(calibration.scale).add_(torch.tensor(calibration.shift + np.log(setup.class_weights)).to(head.bias))
    if setup.replay:
        head.bias[setup.replay.pretrained.new_indices] -= setup.replay.margin
    head.bias.mul_(objective.std).add_(objective.mean)
    if setup.options.half_precision:
        # A regression's head has the scale of the targets: float16 would round a mean of 2019 with a std of 1 badly.
        _round_to_float16(model.han if objective.task is Task.REGRESSION else model)
    return model.eval()


def _compute_value_range(setup: TrainingSetup) -> list[float] | None:
    """Return the range of the labels. The linear features of a short text can extrapolate far beyond it."""
    corpus = setup.corpus
    splits = filter(None, (corpus.train, corpus.validation if corpus.held_out else None))
    values = [float(value) for split in splits for value in (split.targets.min(), split.targets.max())]
    if setup.pretrained and setup.pretrained.is_comparable:
        if (saved_range := setup.pretrained.model.config.value_range) is None:
            return None
        values += saved_range
    # Rounding outward keeps the published config from showing the exact extreme labels.
    step = 10.0 ** math.floor(math.log10((max(values) - min(values)) or 1) - 1)
    return [math.floor(min(values) / step) * step, math.ceil(max(values) / step) * step]


def _round_to_float16(module: torch.nn.Module) -> None:
    """Round each parameter that neither overflows nor underflows in float16. `save_model` then stores it as such."""
    for parameter in module.parameters():
        rounded = parameter.half().float()
        if (rounded - parameter).norm() <= torch.finfo(torch.float16).eps * parameter.norm():
            parameter.copy_(rounded)
