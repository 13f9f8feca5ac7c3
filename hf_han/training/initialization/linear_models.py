"""Fit all the linear models of a run, and assemble the training data that they annotate."""

from dataclasses import dataclass, replace

import numpy as np

from hf_han.core.ragged import Ragged
from hf_han.tokenization.vocabulary import list_tokens
from hf_han.training.corpus import TokenizedCorpus, TokenizedSplit
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.folds import HELD_OUT_FOLD, assign_folds
from hf_han.training.initialization.linear_features import LinearFeatures
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.sampler import TrainingData
from hf_han.training.teachers.default_teacher import build_teachers
from hf_han.training.teachers.linear import LinearModel
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.tfidf import MAX_WEIGHTS
from hf_han.training.teachers.token_features import TokenFeatures, TokenModel, build_token_features
from hf_han.training.teachers.token_models import TokenModelFits, encode_class_names, fit_token_models

_MAX_SAMPLE_WORDS = 8_000_000


@dataclass(frozen=True)
class Baselines:
    """Plain linear models, the best of which the run reports beside the network."""

    logits: dict[str, dict[str, np.ndarray]]  # By split, and by the name of the features.
    training_row_count: int


@dataclass(frozen=True)
class LinearModels:
    baselines: Baselines | None  # None without validation or test rows.
    features: LinearFeatures | None
    training_data: TrainingData
    refit_data: TrainingData | None  # With the held-out rows.


@dataclass(frozen=True)
class LinearProblem:
    """A sample of at most `_MAX_SAMPLE_WORDS` words of the corpus, with its features."""

    sample: LinearSample
    row_indices: np.ndarray  # Of the sample's training rows in the corpus.
    folds: np.ndarray  # Of all training rows.
    members: list[TokenFeatures]
    extra_samples: list[LinearSample]

    @classmethod
    def from_corpus(
        cls,
        corpus: TokenizedCorpus,
        objective: Objective,
        options: Options,
        token_vectors: np.ndarray | None,
        folds: np.ndarray | None = None,
        is_stacked: bool = True,
    ) -> "LinearProblem":
        """A resumed run passes its stored `folds`. Unless `is_stacked`, only words are features."""
        train, rng = corpus.train, np.random.default_rng(options.seed)
        row_indices = train.documents.sample_rows(_MAX_SAMPLE_WORDS, MAX_WEIGHTS // objective.output_count, rng)
        if folds is None:
            groups = np.arange(len(train)) if train.split.groups is None else train.split.groups
            folds = assign_folds(train.targets, groups, rng)

        def build_sample(splits: list[tuple[TokenizedSplit, np.ndarray]], row_folds: np.ndarray) -> LinearSample:
            batch = Ragged.concatenate([split.documents.select_documents(rows) for split, rows in splits])
            targets = [objective.encode_targets(split.split.training_targets[rows]) for split, rows in splits]
            weights = np.concatenate([split.row_weights[rows] for split, rows in splits])
            return LinearSample(batch, np.concatenate(targets), weights, row_folds, objective.task, corpus.shared_mask)

        splits, sample_folds = [(train, row_indices)], folds[row_indices]
        # If the corpus exceeds the sample, the held-out rows are too small a part of it to matter.
        if options.refit and corpus.held_out and corpus.validation and len(row_indices) == len(train):
            splits.append((corpus.validation, np.arange(len(corpus.validation))))
            sample_folds = np.append(sample_folds, np.full(len(corpus.validation), HELD_OUT_FOLD))
        sample = build_sample(splits, sample_folds)

        tokens = list_tokens(corpus.tokenizer.backend_tokenizer) if is_stacked else None
        extra_samples = encode_class_names(objective.label_set.classes if is_stacked else (), corpus.tokenizer, sample)
        if windows := corpus.windows:
            rows = windows.documents.sample_rows(_MAX_SAMPLE_WORDS, MAX_WEIGHTS // objective.output_count, rng)
            extra_samples.append(build_sample([(windows, rows)], folds[windows.source_rows[rows]]))
        return cls(sample, row_indices, folds, build_token_features(sample, tokens, token_vectors), extra_samples)

    def fit_members(self, with_folds: bool) -> TokenModelFits:
        return fit_token_models(self.members, self.sample, self.extra_samples, with_folds)


def fit_linear_models(
    corpus: TokenizedCorpus,
    objective: Objective,
    problem: LinearProblem,
    feature_column_count: int,
    features: LinearFeatures | None = None,
    uses_teacher: bool = True,
) -> LinearModels:
    """Fit the baselines, the teachers and the linear features. A resumed run passes its stored `features`."""
    train, validation, sample = corpus.train, corpus.validation, problem.sample
    with_folds = uses_teacher or bool(feature_column_count and not features)
    baselines, teachers = None, None
    scored = {name: split.documents for name, split in (("validation", validation), ("test", corpus.test)) if split}
    if with_folds or scored:
        fits = problem.fit_members(with_folds)
        baselines = _score_baselines(sample, fits.training, scored) if scored else None
        teachers = build_teachers(sample, fits) if uses_teacher else None
        if feature_column_count:
            features = features or LinearFeatures.from_models(fits, sample, feature_column_count)

    split = train.split
    data = TrainingData(objective, train.documents, split.training_targets, split.weights)
    data = replace(data, teacher=teachers and teachers.training)
    if windows := corpus.windows:
        window_targets = objective.encode_targets(windows.split.training_targets)
        data = replace(data, pseudo_documents=windows.documents, pseudo_targets=window_targets)
        data = replace(data, pseudo_folds=problem.folds[windows.source_rows].astype(np.int8))
    if features:
        data = replace(data, folds=problem.folds, out_of_fold_weights=features.out_of_fold_weights)
    if not (validation and HELD_OUT_FOLD in sample.folds):
        return LinearModels(baselines, features, data, None)

    targets = split.training_targets, validation.split.training_targets
    if split.soft_targets is not None and validation.split.soft_targets is None:
        targets = targets[0], objective.decode_targets(objective.encode_targets(targets[1]))
    refit_data = replace(
        data,
        labelled=TokenizedDataset.from_ragged(sample.batch),
        targets=np.concatenate(targets),
        weights=None if split.weights is None else sample.weights,
        teacher=teachers and teachers.refit,
    )
    if features:
        out_of_fold_weights = [*features.out_of_fold_weights, features.training_weights]
        refit_data = replace(refit_data, folds=sample.folds, out_of_fold_weights=out_of_fold_weights)
    return LinearModels(baselines, features, data, refit_data)


def _score_baselines(sample: LinearSample, members: list[TokenModel], splits: dict[str, TokenizedDataset]) -> Baselines:
    training = sample.training_rows
    svm = LinearModel.fit(training, naive_bayes=False)

    def score_split(documents: TokenizedDataset) -> dict[str, np.ndarray]:
        logits = {"word bigrams": documents.map_batches(svm.compute_logits)}
        logits |= {member.features.name: documents.map_batches(member.compute_logits) for member in members[1:]}
        if (character_logits := logits.get("character n-grams")) is not None:
            logits["word bigrams and character n-grams"] = (logits["word bigrams"] + character_logits) / 2
        return logits

    return Baselines({name: score_split(documents) for name, documents in splits.items()}, len(training.targets))
