"""The output of a level in inference mode. `kernels/level_runner.py` gives the shapes."""

from typing import NamedTuple

import numpy as np


class LevelArrays(NamedTuple):
    pooled: np.ndarray
    attention_weights: np.ndarray
    hidden_states: np.ndarray
