"""95% confidence intervals in closed form. A bootstrap would give a perfect score on ten rows a width of zero."""

import math
from statistics import NormalDist

import numpy as np

_TAIL_PROBABILITY = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY)


def compute_wilson_interval(proportion: float, sample_size: int) -> list[float]:
    """Return Wilson's score interval."""
    center = sample_size * proportion + _Z**2 / 2
    margin = _Z * math.sqrt(sample_size * proportion * (1 - proportion) + _Z**2 / 4)
    low, high = ((center + sign * margin) / (sample_size + _Z**2) for sign in (-1, 1))
    return [low if proportion > 0 else 0.0, high if proportion < 1 else 1.0]  # Exact at the ends, despite rounding.


def compute_f1_interval(f1: float, sample_size: int) -> list[float]:
    """Return Wilson's interval of the proportion J = TP / (TP + FP + FN), transformed by F1 = 2J / (1 + J)."""
    return [2 * jaccard / (1 + jaccard) for jaccard in compute_wilson_interval(f1 / (2 - f1), sample_size)]


def compute_rmse_interval(errors: np.ndarray) -> list[float]:
    """Return the chi-squared interval, with Satterthwaite's degrees of freedom where `errors` are heavy-tailed."""
    from scipy.special import chdtri

    squares = errors**2
    mse, variance = float(squares.mean()), float(squares.var())
    degrees = len(errors) * (min(1.0, 2 * mse**2 / variance) if variance else 1.0)
    return [math.sqrt(mse * degrees / chdtri(degrees, tail)) for tail in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)]
