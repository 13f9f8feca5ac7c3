"""The stages of a run: supervised training, self-training, calibration, compression and the refit on all rows."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training import target_precision
from hf_han.training.compression import REFIT_LEARNING_RATE_RATIO, REFIT_LENGTH_RATIO, Compressor
from hf_han.training.finalization import CalibratedModel, finalize_model
from hf_han.training.initialization.passthrough import switch_to_refit_weights
from hf_han.training.options import Options
from hf_han.training.preparation import TrainingSetup
from hf_han.training.report import predict_documents, report_baseline, report_split, report_teacher
from hf_han.training.sampler import TrainingData
from hf_han.training.scope import compute_scope_statistics
from hf_han.training.stage_trainer import StageTrainer
from hf_han.training.teachers.networks import NetworkEnsemble
from hf_han.training.update_check import check_new_classes, check_saved_classes

logger = logging.getLogger(__name__)


def run_training_stages(
    setup: TrainingSetup, checkpoint_directory: Path | None = None
) -> tuple[HANForSequenceClassification, dict[str, Any]]:
    """Return the final model, and its metrics by split."""
    options, corpus, stage_indices = setup.options, setup.corpus, itertools.count()

    def run_stage(name: str, model: HANForSequenceClassification, options: Options, data: TrainingData) -> None:
        # `name` determines the stage's checkpoint directory, so it must not change.
        options = replace(options, seed=_derive_seed(options, next(stage_indices)))
        if (
            setup.replay and not data.transfer_set
        ):  # Selecting an epoch by the new rows' loss would favour the one that forgot most.
            data = setup.replay.add_to(data)
            options = replace(options, training_args={"eval_strategy": "no", **options.training_args})
        StageTrainer(name, model, setup, options, data, checkpoint_directory).run_stage()

    data, models = setup.linear_models.training_data, []
    round_count = options.self_training_rounds if corpus.unlabelled else 0
    for index in range(options.teachers if round_count else 1):
        models.append(setup.build_initial_model(_derive_seed(options, index)))
        run_stage(f"Teacher {index + 1}" if index else "Training", models[-1], options, data)
    for index in range(round_count):
        assert corpus.unlabelled
        ensemble = _calibrate_ensemble(setup, models)
        soft_targets = ensemble.compute_scores(corpus.unlabelled, setup.objective.task)
        data = replace(data, unlabelled=corpus.unlabelled, soft_targets=soft_targets)
        models.append(models.pop(0))  # Rotate the student, so that the ensemble stays diverse.
        run_stage(f"Self-training {index + 1}", models[-1], replace(options, epochs=options.self_training_epochs), data)

    large = selected = CalibratedModel.fit(models[-1], setup)
    compressor = Compressor(setup, run_stage)
    if options.compress:
        ensemble = _calibrate_ensemble(setup, models)
        selected = compressor.select_student(large, ensemble)
    final_model = finalize_model(selected, setup)
    scope_statistics = compute_scope_statistics(final_model, setup)
    metrics: dict[str, Any] = {}
    if corpus.validation and options.target_precision:
        prediction = predict_documents(final_model, corpus.validation.documents)
        metrics[target_precision.METRICS_KEY] = target_precision.set_threshold(
            final_model.config, prediction, corpus.validation.targets, options.target_precision
        )
    if corpus.validation:
        metrics |= report_split("validation", final_model, corpus.validation, setup)
        if setup.replay:
            check_new_classes(final_model, setup.replay, corpus.validation, "validation")
        if "validation" in metrics:
            report_baseline("validation", metrics["validation"], setup)
        metrics |= report_teacher("validation", final_model, corpus.validation, setup)
    if refit_data := setup.linear_models.refit_data:
        logger.info("Training on the held-out rows too")
        if features := setup.linear_models.features:
            switch_to_refit_weights(large.model, features)
        refit_data = replace(refit_data, unlabelled=data.unlabelled, soft_targets=data.soft_targets)
        run_stage("Refit", large.model, _derive_refit_options(options), refit_data)
        if selected is not large:
            large.model.eval()
            compressor.refit_student(selected.model, replace(ensemble, linear_model=refit_data.teacher), refit_data)
        final_model = finalize_model(selected, setup)
    final_model.config.scope_statistics = scope_statistics
    if corpus.test:
        metrics |= report_split("test", final_model, corpus.test, setup)
        if "test" in metrics and not setup.replay:
            report_baseline("test", metrics["test"], setup)
        metrics |= report_teacher("test", final_model, corpus.test, setup)
    if setup.replay:
        check_new_classes(final_model, setup.replay, corpus.train, "training")
        metrics["update"] = check_saved_classes(final_model, setup.replay, corpus.test)
    return final_model, metrics


def _derive_seed(options: Options, stage_index: int) -> int:
    return (options.seed + stage_index * 2**20) % 2**32


def _derive_refit_options(options: Options) -> Options:
    def scale_count(count: Any) -> int:
        return count and max(round(count * REFIT_LENGTH_RATIO), 1)

    training_args = {**options.training_args, "eval_strategy": "no"}
    if training_args.get("max_steps", 0) > 0:
        training_args["max_steps"] = scale_count(training_args["max_steps"])
    return replace(
        options,
        epochs=scale_count(options.epochs),
        distillation_steps=scale_count(options.distillation_steps),
        learning_rate=options.learning_rate * REFIT_LEARNING_RATE_RATIO,
        training_args=training_args,
    )


def _calibrate_ensemble(setup: TrainingSetup, models: list[HANForSequenceClassification]) -> NetworkEnsemble:
    ensemble = NetworkEnsemble([model.eval() for model in models], setup.linear_models.training_data.teacher)
    logits: Sequence[np.ndarray | None] = [None] * (len(models) + bool(ensemble.linear_model))
    if setup.corpus.validation:
        logits = ensemble.list_member_logits(setup.corpus.validation.documents)
    return replace(ensemble, calibrations=[*map(setup.fit_calibration, logits)])
