"""The pipeline before the first training step. Each step returns an immutable result that later steps read."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from hf_han.core.errors import format_option
from hf_han.data import apply_splits, assign_splits
from hf_han.evaluation.calibration import Calibration
from hf_han.model.configuration_han import HANConfig
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.tokenization.vocabulary import list_tokens
from hf_han.training import fine_tuning
from hf_han.training.class_weights import compute_class_weights
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.defaults import resolve_defaults
from hf_han.training.distillation import add_teacher_rows
from hf_han.training.initialization.embeddings import InitialEmbeddings, build_embeddings
from hf_han.training.initialization.linear_models import LinearModels, LinearProblem, fit_linear_models
from hf_han.training.initialization.new_classes import init_new_classes
from hf_han.training.initialization.passthrough import init_from_linear_model, select_passthrough
from hf_han.training.initialization.static_download import load_default_model, load_static_model
from hf_han.training.initialization.static_model import StaticModel
from hf_han.training.initialization.vocabulary import build_run_vocabulary, tokenize_corpus
from hf_han.training.inputs import TrainingInputs
from hf_han.training.model_builder import build_config, build_model
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.plan import RunPlan
from hf_han.training.pretrained import Pretrained
from hf_han.training.replay import Replay, build_replay
from hf_han.training.target_precision import check_saved_model, select_unseen_validation
from hf_han.training.teacher_model.ensemble import Ensemble, fit_ensemble
from hf_han.training.teacher_report import TeacherScores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSetup:
    """Everything that the training stages read."""

    plan: RunPlan
    corpus: TokenizedCorpus
    objective: Objective
    config: HANConfig
    class_weights: np.ndarray
    linear_models: LinearModels
    embeddings: InitialEmbeddings
    pretrained: Pretrained | None
    replay: Replay | None  # If the data covers only a part of what `pretrained` knows.
    teacher_scores: TeacherScores | None

    @property
    def options(self) -> Options:
        return self.plan.options

    def build_initial_model(self, seed: int) -> HANForSequenceClassification:
        vectors, corpus = self.embeddings.vectors, self.corpus
        passthrough = select_passthrough(corpus.train.documents.word_counts, len(corpus.windows or ()))
        if not self.pretrained:
            return build_model(self.config, vectors, self.linear_models.features, passthrough, seed)
        model = fine_tuning.build_model_from_pretrained(self.config, self.pretrained, self.objective, vectors, seed)
        if self.linear_models.features:
            init_from_linear_model(model, self.linear_models.features, passthrough)
        if self.replay:  # Trainable GRUs fit the pseudo-documents' random word order, and get worse on real text.
            model.han.word_level.requires_grad_(False)
            model.han.sentence_level.requires_grad_(False)
            if new_indices := self.pretrained.new_indices:
                init_new_classes(model, new_indices, self.replay.add_to(self.linear_models.training_data))
        return model

    def fit_calibration(self, validation_logits: np.ndarray | None) -> Calibration:
        """Return the identity if there are no validation rows, or if they cover only a part of the model."""
        if validation_logits is None or self.corpus.validation is None or self.replay:
            return Calibration()
        split = self.corpus.validation.split
        targets = self.objective.encode_targets(split.training_targets)
        return Calibration.fit(self.objective.task, validation_logits, targets, split.weights)

    def drop_texts(self) -> "TrainingSetup":
        return replace(self, corpus=self.corpus.drop_texts())


def prepare_training(inputs: TrainingInputs, plan: RunPlan | None = None) -> TrainingSetup:
    """Run the steps that follow `read_inputs`. A resumed run takes each result that its `plan` stores from there."""
    options, label_set = plan.options if plan else inputs.options, inputs.raw.label_set
    is_format_1 = plan is not None and plan.format_version == 1
    assignment = plan.assignment if plan else assign_splits(inputs.raw, options.validation_fraction, options.seed)
    source_corpus = select_unseen_validation(apply_splits(inputs.raw, assignment), inputs.raw, options.target_precision)
    if options.compress and not (options.student_hidden_size or source_corpus.validation):
        raise ValueError(
            f"{format_option('compress', True)} selects a size on validation rows, and there are none. Give some, or "
            f"set {format_option('student_hidden_size')}."
        )
    pretrained = inputs.pretrained and fine_tuning.align_pretrained(inputs.pretrained, label_set, options)
    if pretrained:
        check_saved_model(pretrained, source_corpus, options.target_precision)
    # A linear model of the new rows alone would overwrite what the saved classifier knows.
    has_new_classifier = not pretrained or not (is_format_1 or pretrained.keeps_classifier(options.from_mode))
    static_model = _load_static_model(inputs, plan) if has_new_classifier else None
    vocabulary = (
        plan.vocabulary
        if plan
        else build_run_vocabulary(source_corpus, options, inputs.pretrained_tokenizer, static_model, has_new_classifier)
    )
    corpus, tokens = tokenize_corpus(vocabulary, source_corpus), list_tokens(vocabulary.tokenizer.backend_tokenizer)
    if inputs.pretrained_tokenizer:
        corpus = corpus.add_saved_documents(inputs.pretrained_tokenizer)
    token_vectors = static_model.embed_tokens(tokens) if static_model else None
    replay = build_replay(pretrained, corpus, options) if pretrained and not is_format_1 else None
    objective = replay.objective if replay else Objective.fit(label_set, corpus.train.targets)
    teacher_scores, ensemble = None, _select_ensemble(inputs, corpus, objective, token_vectors, plan)
    if ensemble:
        cluster_ids = inputs.raw.cluster_ids
        groups = cluster_ids.get("unlabelled", np.zeros(0))[assignment.unlabelled_kept]
        groups = np.where(np.isin(groups, cluster_ids["train"]), -1, groups)
        corpus = add_teacher_rows(corpus, ensemble, objective, vocabulary.canonical_ids, groups)
        teacher_scores = TeacherScores.compute(ensemble, corpus, objective)

    file_vectors = None if plan and plan.embeddings else inputs.read_file_vectors(vocabulary.tokenizer.get_vocab())
    if plan is None:
        options, column_count = resolve_defaults(
            options, corpus, objective.output_count, file_vectors, has_new_classifier
        )
        if replay and inputs.options.distillation_steps is None:
            options = replace(options, distillation_steps=replay.count_steps(options, len(corpus.train)))
        plan = RunPlan(assignment, vocabulary, options, column_count, static_model.source if static_model else None)
        plan = replace(plan, teacher=inputs.teacher.identity if inputs.teacher and ensemble else None)

    config, column_count = build_config(options, label_set, len(tokens)), plan.feature_column_count
    class_weights = compute_class_weights(options.class_weights, objective, corpus.train.targets)
    if replay:  # The saved model is the teacher.
        config.thresholds = replay.pretrained.thresholds
    is_distilled = options.distillation_steps and not (replay or corpus.windows)
    uses_teacher = bool(is_distilled or (corpus.unlabelled and has_new_classifier))
    problem = LinearProblem.from_corpus(corpus, objective, options, token_vectors, plan.folds, not is_format_1)
    linear_models = fit_linear_models(corpus, objective, problem, column_count, plan.features, uses_teacher)
    embeddings = plan.embeddings or build_embeddings(
        corpus, options, config.embedding_size - column_count, file_vectors, token_vectors
    )
    if pretrained and not plan.embeddings:
        embeddings = fine_tuning.extend_embeddings(embeddings, pretrained, inputs.pretrained_tokenizer, tokens)
    plan = replace(
        plan, folds=linear_models.training_data.folds, features=linear_models.features, embeddings=embeddings
    )
    return TrainingSetup(
        plan, corpus, objective, config, class_weights, linear_models, embeddings, pretrained, replay, teacher_scores
    )


def _select_ensemble(
    inputs: TrainingInputs,
    corpus: TokenizedCorpus,
    objective: Objective,
    token_vectors: np.ndarray | None,
    plan: RunPlan | None,
) -> Ensemble | None:
    """Return None without a teacher, or if the run does better without it."""
    if inputs.teacher is None or (plan and not plan.teacher):
        return None
    if not inputs.has_labels:
        return Ensemble(inputs.teacher.cache, lambda logits: (logits - objective.mean) / objective.std)
    options = plan.options if plan else inputs.options
    problem = LinearProblem.from_corpus(corpus, objective, replace(options, refit=False), token_vectors)
    ensemble, is_better = fit_ensemble(inputs.teacher, corpus, objective, problem, options.seed)
    if is_better or plan:
        return ensemble
    logger.warning("On held-out rows the teacher adds nothing to the linear models, so the run continues without it")
    return None


def _load_static_model(inputs: TrainingInputs, plan: RunPlan | None) -> StaticModel | None:
    if source := plan.static_source if plan else inputs.static_source:
        return load_static_model(source)
    return load_default_model(inputs.raw.train.texts) if plan is None and inputs.options.vectors == "auto" else None
