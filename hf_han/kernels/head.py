"""The classifier on document vectors, and its softmax. In NumPy they take as long as a short text's GRUs."""

import numpy as np

from hf_han.kernels.jit import copy_elements, disable_loop_optimizations, get_pointer, jit_kernel
from hf_han.kernels.simd import LANES, exp, load, maximum, reduce_add, reduce_max, store, zero_vector
from hf_han.kernels.weight_layout import round_up_to_lanes


@jit_kernel
def apply_head(
    weights: np.ndarray, vectors: np.ndarray, applies_softmax: bool, buffer: np.ndarray, out: np.ndarray
) -> None:
    """`weights` is (depth + 1, padded labels). Its last row is the bias. `buffer` has the size of a row."""
    disable_loop_optimizations()
    (document_count, depth), width, values = vectors.shape, len(buffer), get_pointer(buffer)
    for document in range(document_count):
        vector, maxima = get_pointer(vectors) + document * depth, zero_vector() - np.inf
        for j in range(0, width, LANES):
            column = get_pointer(weights) + j
            even_sum, odd_sum = load(column + depth * width), zero_vector()
            for k in range(0, depth, 2):  # A bidirectional state has an even size.
                even_sum = even_sum + load(column + k * width) * vector[k]
                odd_sum = odd_sum + load(column + (k + 1) * width) * vector[k + 1]
            store(values + j, even_sum + odd_sum)
            maxima = maximum(maxima, even_sum + odd_sum)
        if applies_softmax:
            max_logit, totals = reduce_max(maxima), zero_vector()
            for j in range(0, width, LANES):
                store(values + j, exp(load(values + j) - max_logit))
                totals = totals + load(values + j)
            for j in range(0, width, LANES):
                store(values + j, load(values + j) / reduce_add(totals))
        copy_elements(get_pointer(out) + document * out.shape[1], values, out.shape[1])


class KernelHead:
    """Copies `weight` and `bias`."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self._label_count, depth = weight.shape
        self.weights = np.zeros((depth + 1, round_up_to_lanes(self._label_count)), np.float32)
        self.weights[:-1, : self._label_count] = weight.T
        self.weights[-1] = -np.inf  # A padding lane has a probability of zero.
        self.weights[-1, : self._label_count] = bias

    def __call__(self, vectors: np.ndarray, applies_softmax: bool) -> np.ndarray:
        if vectors.shape[1] != len(self.weights) - 1:
            raise ValueError(f"The classifier's input size is {len(self.weights) - 1}; got {vectors.shape[1]}.")
        out = np.empty((len(vectors), self._label_count), np.float32)
        apply_head(self.weights, vectors, applies_softmax, np.empty(self.weights.shape[1], np.float32), out)
        return out
