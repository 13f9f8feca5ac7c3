"""For each fold, the stack of linear models that training starts from, fitted on the other folds alone."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from hf_han.audit.reading import LabelledRows
from hf_han.core.errors import DataError, format_option
from hf_han.core.task import Task
from hf_han.data import Corpus
from hf_han.tokenization.vocabulary import list_tokens
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.folds import FOLD_COUNT
from hf_han.training.initialization.linear_models import LinearProblem
from hf_han.training.initialization.static_download import load_default_model, load_static_model
from hf_han.training.initialization.static_model import StaticModel, StaticSource
from hf_han.training.initialization.vocabulary import RunVocabulary, build_run_vocabulary, tokenize_corpus
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.stacking import StackWeights
from hf_han.training.teachers.token_features import TokenModel

logger = logging.getLogger(__name__)

MAX_CLASSES = 2_000  # With more, the sample that the models are fitted on has under five rows of each.
MIN_GROUPS = 2 * FOLD_COUNT
_EXTREME_VALUE_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class FoldModels:
    objective: Objective
    vocabulary: RunVocabulary
    documents: TokenizedDataset
    folds: np.ndarray  # Of each row.
    members: list[list[TokenModel]]  # For each fold, those that were fitted without it.
    stack: StackWeights
    value_range: tuple[float, float]  # Of a regression's standardised predictions. Infinite for classes.

    def compute_logits(self, fold: int, row_indices: np.ndarray) -> np.ndarray:
        batch = self.documents.select_documents(row_indices)
        logits = self.stack.combine_logits([member.compute_logits(batch) for member in self.members[fold]])
        return logits.astype(np.float64).clip(*self.value_range)


def fit_fold_models(rows: LabelledRows, options: Options) -> FoldModels:
    _validate_size(rows)
    split, label_set = rows.split, rows.label_set
    is_regression = label_set.task is Task.REGRESSION
    if is_regression:  # One misplaced decimal point would otherwise distort every prediction.
        bounds = np.quantile(split.targets, [_EXTREME_VALUE_FRACTION, 1 - _EXTREME_VALUE_FRACTION], method="nearest")
        split = replace(split, targets=split.targets.clip(*bounds)) if bounds[0] < bounds[1] else split
    corpus = Corpus(label_set, split, validation=None, test=None, unlabelled=None, held_out=False, hub_id=None)
    static_model = _load_vectors(rows, options.vectors)
    vocabulary = build_run_vocabulary(corpus, options, None, static_model, has_new_classifier=True)
    tokenized, objective = tokenize_corpus(vocabulary, corpus), Objective.fit(label_set, split.targets)
    tokens = list_tokens(vocabulary.tokenizer.backend_tokenizer)
    token_vectors = static_model.embed_tokens(tokens) if static_model else None

    problem = LinearProblem.from_corpus(tokenized, objective, options, token_vectors)
    sample = problem.sample
    extent = "" if len(sample.targets) == len(split) else f", on a sample of {len(sample.targets):,} rows"
    logger.info(f"Fitting linear models for {FOLD_COUNT} folds{extent}")
    members = problem.fit_members(with_folds=True).out_of_fold
    value_range = (sample.targets.min(), sample.targets.max()) if is_regression else (-np.inf, np.inf)
    stack = _fit_stack(sample, members)
    return FoldModels(objective, vocabulary, tokenized.train.documents, problem.folds, members, stack, value_range)


def _validate_size(rows: LabelledRows) -> None:
    if (class_count := len(rows.label_set.classes)) > MAX_CLASSES:
        raise DataError(
            f"{rows.name} has {class_count:,} classes, and an audit takes at most {MAX_CLASSES:,}. Check "
            f"{format_option('label_column')}, or audit the rows of some classes at a time."
        )
    assert rows.split.groups is not None
    if (group_count := len(np.unique(rows.split.groups))) < MIN_GROUPS:
        raise DataError(
            f"An audit compares each label with those of other rows, so it needs at least {MIN_GROUPS} rows. "
            f"{rows.name} has {group_count}, where near-duplicates and the rows of one group count as one."
        )


def _load_vectors(rows: LabelledRows, name: str) -> StaticModel | None:
    if name == "auto":
        return load_default_model(rows.split.texts)
    return None if name == "svd" else load_static_model(StaticSource(name))


def _fit_stack(sample: LinearSample, members: list[list[TokenModel]]) -> StackWeights:
    logits = np.empty((len(members[0]), *sample.targets.shape), np.float32)
    for fold, fold_members in enumerate(members):
        if len(row_indices := np.flatnonzero(sample.folds == fold)):
            logits[:, row_indices] = [member.score_counts(sample.damped_counts[row_indices]) for member in fold_members]
    stack = StackWeights.fit(sample.task, list(logits), sample.targets, sample.weights)
    if sample.task is not Task.SINGLE:
        return stack
    # The weights sum to more than 1. That calibrates the top class, but ranks hard rows above those with wrong labels.
    weights = stack.weights + np.float32(1e-6)
    return StackWeights(weights / weights.sum(), np.zeros_like(stack.bias))
