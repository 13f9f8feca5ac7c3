"""Fit the statistics behind `out_of_scope`. It takes only documents that are in scope."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from hf_han.core.ragged import UNK_ID, Ragged, segment_sum
from hf_han.core.scope_statistics import FEATURE_COUNT, ScopeStatistics
from hf_han.inference.scope import compute_scope_features

FALSE_POSITIVE_RATE = 0.05  # Of the reference documents, this fraction scores above 0.5.
_MEDIAN_LOGIT = -4.0  # The median reference document scores 0.02.
_MAX_STEPS, _PSEUDOCOUNT = 24, 0.1
_MAX_SAMPLING_SHARE = 0.9  # Of the variance between documents.
_MIN_STD, _DECIMALS = 1e-3, 4
_FEATURE_SIGNS = np.array([1, -1, -1])


def fit_scope_statistics(
    token_frequencies: np.ndarray, reference: Ragged, scores: np.ndarray | None
) -> ScopeStatistics:
    """`token_frequencies` counts each id in the training documents. `reference` documents set the score's scale.

    Give the model's `scores` of them only if it was not trained on them. Otherwise the tokens alone are used.
    """
    table, token_counts = _fit_surprisals(token_frequencies), reference.words_per_document
    surprisals = table[reference.ids]
    means = segment_sum(surprisals, token_counts) / token_counts
    sampling_variance, variance = surprisals.var() * np.mean(1 / token_counts), max(means.var(), _MIN_STD**2)
    prior_length = surprisals.var() / (variance - min(sampling_variance, _MAX_SAMPLING_SHARE * variance))

    scores = np.zeros((len(reference), 1)) if scores is None else scores
    rows = compute_scope_features((means - means.mean()) * token_counts, token_counts, prior_length, scores)
    features = np.pad(rows, ((0, FEATURE_COUNT - len(rows)), (0, 0)))
    # No document out of scope is at hand to fit the weights on, so each feature counts equally.
    stds = features.std(1, dtype=float)
    weights = _FEATURE_SIGNS / np.maximum(stds, _MIN_STD) * features.any(1)
    median, limit = np.quantile(weights @ features, [0.5, 1 - FALSE_POSITIVE_RATE])
    limit = max(limit, median + 1)  # Identical documents have no spread.
    scale, first_ids = _MEDIAN_LOGIT / (median - limit), np.flatnonzero(np.diff(table, prepend=np.inf))
    return ScopeStatistics(
        first_ids.tolist(),
        (table[first_ids] - means.mean()).round(_DECIMALS).tolist(),
        round(float(prior_length), _DECIMALS),
        (weights * scale).round(_DECIMALS).tolist(),
        round(float(-limit * scale), _DECIMALS),
    )


def _fit_surprisals(token_frequencies: np.ndarray) -> np.ndarray:
    """Return each id's negative log probability in a unigram model that is constant over a few ranges of ids."""
    ids = np.arange(len(token_frequencies))[:, None]
    tree = DecisionTreeRegressor(criterion="poisson", max_leaf_nodes=_MAX_STEPS, random_state=0)
    # `<unk>` stands for many rare words. With their summed count, a text in an unknown script would look typical.
    counts = np.where(ids[:, 0] == UNK_ID, 0, token_frequencies)
    frequencies = tree.fit(ids, counts + _PSEUDOCOUNT).predict(ids)
    return -np.log(frequencies / frequencies.sum())
