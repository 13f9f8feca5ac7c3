"""Linear models on TF-IDF of word n-grams: the baseline that a run reports, and the default teacher."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.training.teachers.linear_solver import solve_linear_model
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.tfidf import TfidfVectorizer

_GAIN_INTERPOLATION = 0.15  # Toward a plain SVM's gain of 1. On few documents, count ratios miss useful terms.


def _compute_naive_bayes_gains(features: csr_array, positive_rates: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return each term's squared log-count ratio for each class (Wang and Manning, 2012), smoothed by class priors."""
    occurs = csr_array(
        (row_weights.repeat(np.diff(features.indptr)), features.indices, features.indptr), shape=features.shape
    )
    class_counts = (occurs.T @ csr_array(positive_rates, dtype=np.float32)).toarray()
    total_counts = occurs.sum(0)[:, None]
    priors = (class_counts.sum(0) + 1) / (total_counts.sum() + 2)
    gains = np.log((class_counts / priors + 2) / ((total_counts - class_counts) / (1 - priors) + 2)) ** 2
    # Preserve the mean squared row norm, so that one penalty suits every class.
    gains /= np.maximum(features.power(2).sum(0) @ gains / max(features.shape[0], 1), np.float32(1e-6))
    return gains + _GAIN_INTERPOLATION * (1 - gains)


def fit_weights(
    features: csr_array,
    targets: np.ndarray,
    row_weights: np.ndarray,
    row_indices: np.ndarray,
    task: Task,
    naive_bayes: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the bias, fitted on `row_indices`. `targets` come from `Objective.encode_targets`."""
    if task is Task.SINGLE and targets.shape[1] == 2:  # One class's SVM is the negation of the other's.
        weights, bias = fit_weights(features, targets[:, 1:], row_weights, row_indices, Task.MULTI, naive_bayes)
        return np.hstack([-weights, weights]), np.hstack([-bias, bias])
    if naive_bayes:
        rates = targets[row_indices] > 0 if task is Task.REGRESSION else targets[row_indices]
        gains = _compute_naive_bayes_gains(features[row_indices], rates, row_weights[row_indices])
    else:
        gains = np.ones((features.shape[1], targets.shape[1]), np.float32)
    is_hinge = task is not Task.REGRESSION
    return solve_linear_model(
        features, np.array(2 * targets - 1 if is_hinge else targets), row_weights, row_indices, is_hinge, gains
    )


def get_logit_scale(task: Task, output_count: int) -> float:
    """Return the logit of an SVM margin of 1: log odds of about 4, and more with many classes."""
    if task is Task.SINGLE:  # With two classes, both margins add to the log odds.
        return 2.0 if output_count == 2 else 4.0 if output_count < 10 else 6.0
    return 1.0 if task is Task.REGRESSION else 4.0


@dataclass(frozen=True)
class LinearModel:
    """A `Teacher`."""

    vectorizer: TfidfVectorizer
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, sample: LinearSample, naive_bayes: bool) -> "LinearModel":
        """Fit a plain SVM on bigrams or, with `naive_bayes`, a stronger NBSVM."""
        batch, task, output_count = sample.batch, sample.task, sample.targets.shape[1]
        order = 3 if naive_bayes and output_count <= 10 else 2
        vectorizer, counts = TfidfVectorizer.fit(
            batch, sample.vocab_size, order, output_count, 0.5 if naive_bayes else 1
        )
        features = vectorizer.transform_counts(counts)[0]
        del counts
        weights, bias = fit_weights(features, sample.targets, sample.weights, np.arange(len(batch)), task, naive_bayes)
        scale = get_logit_scale(task, output_count)
        return cls(vectorizer, weights * scale, bias * scale)

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        return self.vectorizer.transform(batch) @ self.weights + self.bias
