"""The interface through which the sampler and the stages use a teacher."""

from typing import Protocol

import numpy as np

from hf_han.core.ragged import Ragged


class Teacher(Protocol):
    """Implementations must be picklable and thread-safe."""

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        """Return float32 logits, [documents, outputs]. Regression values are standardised."""
        ...
