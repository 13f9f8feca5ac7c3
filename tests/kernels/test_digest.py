"""The digests that invalidate the caches of packed weights."""

import numpy as np

from hf_han.kernels.digest import hash_buffers


def test_digest_depends_on_each_value_and_its_index():
    weights = np.zeros(37, np.float32)
    buffers, digests = np.array([weights.ctypes.data, weights.nbytes]), set()
    for index in range(len(weights)):
        for value in 1.0, -1.0, 1e-30:
            weights[:] = 0
            weights[index] = value
            digests.add(hash_buffers(buffers))
    assert len(digests) == 3 * len(weights)
