"""Fast CPU dropout. torch's own draws a 64-bit random number per element, on one thread."""

import numpy as np
import torch
from torch import Tensor

_UINT16_RANGE = 2**16


def apply_dropout(vectors: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, rounded down to 16 bits, and scale the rest. Uses torch's seed."""
    if not vectors.is_cpu or rate == 0:
        return torch.nn.functional.dropout(vectors, rate)
    element_count, threshold = vectors.numel(), int(rate * _UINT16_RANGE)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-element_count // 4)).view(np.uint16)
    keep_mask = torch.from_numpy((bits[:element_count] >= threshold).view(np.uint8)).view(vectors.shape)
    return vectors * keep_mask.to(vectors.dtype).mul_(_UINT16_RANGE / (_UINT16_RANGE - threshold))
