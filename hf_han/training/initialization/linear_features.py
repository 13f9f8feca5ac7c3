"""Stacked linear models as a weight per token, in the last columns of the embedding table (the option `evidence`).

The weights overfit the documents that they were fitted on. So each training batch comes from one fold and reads the
out-of-fold weights: the network learns how reliable they are on unseen text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hf_han.core.task import Task
from hf_han.training.folds import FOLD_COUNT, HELD_OUT_FOLD
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.stacking import StackWeights
from hf_han.training.teachers.token_features import TokenModel
from hf_han.training.teachers.token_models import TokenModelFits

_FEATURE_STD = 0.25  # Of a column, over the tokens of the corpus.
_MIN_RETAINED_VARIANCE = 0.25


@dataclass(frozen=True)
class LinearFeatures:
    """Weights are [vocabulary, columns]. A document's logits are about `weights[ids].mean(0) @ readout + bias`."""

    out_of_fold_weights: list[np.ndarray]
    training_weights: np.ndarray
    refit_weights: np.ndarray  # Fitted on the held-out rows too.
    readout: np.ndarray
    bias: np.ndarray

    @property
    def column_count(self) -> int:
        return self.training_weights.shape[1]

    @classmethod
    def from_models(cls, fits: TokenModelFits, sample: LinearSample, column_count: int) -> "LinearFeatures":
        fold_fits, training_fit, refit_fit = fits.out_of_fold, fits.training, fits.refit
        counts, targets, folds, task = sample.counts, sample.targets, sample.folds, sample.task
        # The network sums repeated tokens where the members are sublinear, and divides by the length, not by a norm.
        damped_counts, lengths, occurrences = sample.damped_counts, counts.sum(1), counts.sum(0)
        damping = np.where(occurrences * sample.is_shared > 0, damped_counts.sum(0) / np.maximum(occurrences, 1), 1)
        damping = damping.astype(np.float32)[:, None]
        length_ratios = np.array(
            [np.median(lengths / model.features.compute_norms(damped_counts)) for model in training_fit], np.float32
        )
        corpus_ids, output_count = np.flatnonzero(occurrences), targets.shape[1]

        def compute_pooled_logits(member: int) -> np.ndarray:
            logits = np.zeros_like(targets)
            for fold, fit in enumerate(fold_fits):
                model, rows = fit[member], np.flatnonzero(folds == fold)
                totals = counts[rows][:, corpus_ids] @ (
                    model.features.matrix[corpus_ids] @ model.weights * damping[corpus_ids]
                )
                logits[rows] = totals * (length_ratios[member] / lengths[rows, None]) + model.bias
            return logits[folds != HELD_OUT_FOLD]

        stack, centering = (
            StackWeights(np.ones(1, np.float32), np.zeros(output_count, np.float32)),
            np.eye(output_count, dtype=np.float32),
        )
        if len(training_fit) > 1:
            logits = [*map(compute_pooled_logits, range(len(training_fit)))]
            stack = StackWeights.fit(task, logits, sample.training_rows.targets, sample.training_rows.weights)
            centering -= (task is Task.SINGLE) / output_count  # A softmax ignores the mean.

        def compute_table(
            fit: Sequence[TokenModel], projection: np.ndarray, ids: np.ndarray | slice = slice(None)
        ) -> np.ndarray:
            scales = stack.weights * length_ratios
            terms = (
                model.features.matrix[ids] @ (model.weights @ (projection * scale))
                for model, scale in zip(fit, scales, strict=True)
            )
            return sum(terms, np.float32(0)) * damping[ids]

        frequencies = np.sqrt(occurrences[corpus_ids] / occurrences.sum())[:, None]
        frequency_weighted = compute_table(training_fit, centering, corpus_ids) * frequencies
        basis = np.eye(output_count, dtype=np.float32)
        if column_count < output_count:
            components = randomized_svd(frequency_weighted, column_count, random_state=0)[2]
            basis = np.pad(components, ((0, column_count - len(components)), (0, 0))).T
        column_stds = np.linalg.norm(frequency_weighted @ basis, axis=0) + 1e-6
        column_scales = np.sqrt(column_stds * column_stds.max()) / _FEATURE_STD
        projection = centering @ basis / column_scales
        # The projection shrinks each class's logits by its own factor.
        readout = (basis * column_scales).T / np.sqrt(np.maximum((basis**2).sum(1), _MIN_RETAINED_VARIANCE))

        training, refit = (compute_table(fit, projection).astype(np.float16) for fit in (training_fit, refit_fit))
        out_of_fold = [training.copy() for _ in range(FOLD_COUNT)]
        for table, fit in zip(out_of_fold, fold_fits, strict=True):
            table[corpus_ids] = compute_table(fit, projection, corpus_ids)
        return cls(out_of_fold, training, refit, readout, stack.combine_logits([model.bias for model in training_fit]))
