"""The default teacher: a stack of an NBSVM on word n-grams and the linear models on token features."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hf_han.core.parallel import parallel_map
from hf_han.training.folds import FOLD_COUNT
from hf_han.training.teachers.linear import LinearModel, fit_weights, get_logit_scale
from hf_han.training.teachers.protocol import Teacher
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.stacking import StackedTeacher, StackWeights
from hf_han.training.teachers.token_models import TokenModelFits

_SUFFICIENT_STACKING_ROWS = 4_000


class DefaultTeachers(NamedTuple):
    training: Teacher
    refit: Teacher  # Fitted on the held-out rows too.
    out_of_fold_rows: np.ndarray  # Of the sample.
    out_of_fold_logits: np.ndarray


def build_teachers(sample: LinearSample, fits: TokenModelFits) -> DefaultTeachers:
    training, has_refit = sample.training_rows, fits.refit is not fits.training
    ngram_models = parallel_map(partial(LinearModel.fit, naive_bayes=True), [training, sample][: 1 + has_refit])
    if len(fits.training) == 1:  # A checkpoint of format 1.
        return DefaultTeachers(ngram_models[0], ngram_models[-1], np.zeros(0, np.int64), training.targets[:0])

    fold_count = min(FOLD_COUNT, -(-FOLD_COUNT * _SUFFICIENT_STACKING_ROWS // len(training.targets)))
    ngram_features = ngram_models[0].vectorizer.transform(training.batch)
    scale = get_logit_scale(sample.task, sample.targets.shape[1])

    def compute_fold_logits(fold: int) -> np.ndarray:
        rows, other_rows = np.flatnonzero(training.folds == fold), np.flatnonzero(training.folds != fold)
        weights, bias = fit_weights(
            ngram_features, training.targets, training.weights, other_rows, sample.task, naive_bayes=True
        )
        member_logits = [member.score_counts(sample.damped_counts[rows]) for member in fits.out_of_fold[fold]]
        return np.stack([(ngram_features[rows] @ weights + bias) * scale, *member_logits])

    logits = list(np.concatenate(parallel_map(compute_fold_logits, range(fold_count)), axis=1))
    rows = np.concatenate([np.flatnonzero(training.folds == fold) for fold in range(fold_count)])
    stack = StackWeights.fit(sample.task, logits, training.targets[rows], training.weights[rows])
    return DefaultTeachers(
        StackedTeacher([ngram_models[0], *fits.training], stack),
        StackedTeacher([ngram_models[-1], *fits.refit], stack),
        rows,
        stack.combine_logits(logits),
    )
