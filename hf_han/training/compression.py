"""The option `compress`: distil the trained networks into the smallest one that validation accepts."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hf_han.core.errors import format_option
from hf_han.core.ragged import Ragged
from hf_han.evaluation.metrics import HEADLINE_METRICS, compute_metrics, format_metrics
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.tokenization.rules import SPECIAL_TOKENS
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.finalization import CalibratedModel, finalize_model
from hf_han.training.initialization.student import build_student, list_student_configs
from hf_han.training.options import Options
from hf_han.training.preparation import TrainingSetup
from hf_han.training.report import predict_documents
from hf_han.training.sampler import TrainingData
from hf_han.training.teachers.networks import NetworkEnsemble
from hf_han.training.transfer_set import TransferSet

logger = logging.getLogger(__name__)

StageRunner = Callable[[str, HANForSequenceClassification, Options, TrainingData], None]

_MAX_DROP = 0.005
_STEP_RANGE, _STEPS_PER_ROOT_DOCUMENT = (800, 8_000), 30
_LEARNING_RATE_RATIO = 4.0  # A small network on exact targets takes larger steps.
_SELF_TRAINING_RATE_RATIO = 0.5
REFIT_LENGTH_RATIO, REFIT_LEARNING_RATE_RATIO = 0.25, 0.3  # Relative to a network's first stage.


@dataclass(frozen=True)
class Compressor:
    setup: TrainingSetup
    run_stage: StageRunner

    @property
    def _has_scored_texts(self) -> bool:
        """Whether there are texts for the ensemble to score, or texts that a `teacher_model` has scored."""
        return bool(self.setup.corpus.unlabelled or self.setup.corpus.windows)

    def select_student(self, large: CalibratedModel, ensemble: NetworkEnsemble) -> CalibratedModel:
        """Return the smallest student within `_MAX_DROP` of `large` on the validation rows, or else `large`."""
        setup, options, validation = self.setup, self.setup.options, self.setup.corpus.validation
        transfer_set = self._build_transfer_set(ensemble, setup.linear_models.training_data)
        scored_data = self._add_soft_targets(ensemble, setup.linear_models.training_data)
        key, large_metrics = HEADLINE_METRICS[setup.objective.task], None
        for config in list_student_configs(setup.config, options):
            name = f"Student {config.word_hidden_size}"
            model = build_student(config, large.model, transfer_set, options.seed)
            self._distil(name, model, transfer_set, 1, 1)
            if self._has_scored_texts:
                self._self_train(f"{name} self-training", model, scored_data, options)
            student = CalibratedModel.fit(model, setup)
            if options.student_hidden_size or not validation:
                return student
            metrics, large_metrics = self._evaluate_model(student), large_metrics or self._evaluate_model(large)
            logger.info(f"{name}: {format_metrics(metrics)}; uncompressed: {format_metrics(large_metrics)}")
            if round(large_metrics[key] - metrics[key], 6) <= _MAX_DROP:
                return student
        logger.info(
            "No smaller network stays within half a point on the validation rows, so the model keeps its size. With "
            f"few rows that can be chance: give more, or set {format_option('student_hidden_size')}."
        )
        return large

    def refit_student(
        self, student: HANForSequenceClassification, ensemble: NetworkEnsemble, data: TrainingData
    ) -> None:
        """Follow `ensemble`, which has now been trained on the held-out rows too."""
        if self._has_scored_texts:
            options = replace(self.setup.options, self_training_epochs=1)
            options = replace(options, training_args={**options.training_args, "eval_strategy": "no"})
            data = self._add_soft_targets(ensemble, data)
            self._self_train("Student refit", student, data, options, REFIT_LEARNING_RATE_RATIO)
            return
        transfer_set = self._build_transfer_set(ensemble, data)
        _scale_logits(student, 1 / transfer_set.temperature)
        self._distil("Student refit", student, transfer_set, REFIT_LENGTH_RATIO, REFIT_LEARNING_RATE_RATIO)

    def _evaluate_model(self, model: CalibratedModel) -> dict[str, Any]:
        validation = self.setup.corpus.validation
        assert validation
        prediction = predict_documents(finalize_model(model, self.setup), validation.documents)
        return compute_metrics(prediction, validation.split)

    def _add_soft_targets(self, ensemble: NetworkEnsemble, data: TrainingData) -> TrainingData:
        """Return `data` without its linear models, and with the unlabelled texts as `ensemble` scores them."""
        data = replace(data, teacher=None, folds=None, out_of_fold_weights=())
        if not (unlabelled := self.setup.corpus.unlabelled):
            return data
        soft_targets = ensemble.compute_scores(unlabelled, data.objective.task)
        return replace(data, unlabelled=unlabelled, soft_targets=soft_targets)

    def _self_train(
        self, name: str, model: HANForSequenceClassification, data: TrainingData, options: Options, rate: float = 1.0
    ) -> None:
        """Imitation copies the ensemble's errors and adds its own. Labels, dropout and perturbations remove some."""
        learning_rate = options.learning_rate * _SELF_TRAINING_RATE_RATIO * rate
        options = replace(
            options, epochs=options.self_training_epochs, learning_rate=learning_rate, freeze_vectors=False
        )
        self.run_stage(name, model, options, data)

    def _build_transfer_set(self, ensemble: NetworkEnsemble, data: TrainingData) -> TransferSet:
        setup, canonical_ids = self.setup, self.setup.plan.vocabulary.canonical_ids
        sources = [data.labelled, setup.corpus.unlabelled, setup.replay.documents if setup.replay else None]
        token_ids = np.unique(canonical_ids[len(SPECIAL_TOKENS) :])
        assert setup.options.max_words
        return TransferSet([*filter(None, sources)], ensemble, setup.objective.task, token_ids, setup.options.max_words)

    def _distil(
        self, name: str, model: HANForSequenceClassification, transfer_set: TransferSet, length: float, rate: float
    ) -> None:
        options, document_count = self.setup.options, sum(map(len, transfer_set.sources))
        step_count = options.student_steps or np.clip(_STEPS_PER_ROOT_DOCUMENT * document_count**0.5, *_STEP_RANGE)
        options = replace(
            options,
            epochs=1,
            distillation_steps=max(round(step_count * length), 1),
            learning_rate=options.learning_rate * _LEARNING_RATE_RATIO * rate,
            freeze_vectors=False,
            training_args={**options.training_args, "eval_strategy": "no", "label_smoothing_factor": 0.0},
        )
        no_rows = TokenizedDataset.from_ragged(Ragged.empty(spans=False))
        data = TrainingData(self.setup.objective, no_rows, np.zeros(0), transfer_set=transfer_set)
        self.run_stage(name, model, options, data)
        _scale_logits(model, transfer_set.temperature)


@torch.no_grad()
def _scale_logits(model: HANForSequenceClassification, factor: float) -> None:
    for parameter in model.classifier.parameters():
        parameter.mul_(factor)
