"""The pooling of `gru_inference`, on a block's time-major states.

Item t of the block's i-th sequence is at position `offsets[t] + i`. The functions that take one sequence take `states`
and `weights` from position i.
"""

import numpy as np

from hf_han.kernels.inference_tiles import TILE_ROWS, score_tile, split_directions
from hf_han.kernels.jit import Pointer, disable_loop_optimizations, get_pointer, jit_helper
from hf_han.kernels.simd import LANES, equal, exp, load, maximum, reduce_add, store, zero_vector

MAX_UNSHIFTED_SCORE = 60.0  # Its exponential, summed over any sequence, fits in a float32.


@jit_helper
def deinterleave_state(state: Pointer, column_stride: int, hidden_size: int, out: Pointer) -> None:
    disable_loop_optimizations()
    for _ in range(hidden_size // (LANES // 2)):
        split_directions(state, out, out + hidden_size)
        state, out = state + column_stride, out + LANES // 2
    for j in range(hidden_size % (LANES // 2)):
        out[j], out[hidden_size + j] = state[2 * j], state[2 * j + 1]


@jit_helper
def compute_scores(states: Pointer, column_stride: int, count: int, attention: np.ndarray, scores: Pointer) -> None:
    """Fill the attention `scores` of `count` positions."""
    disable_loop_optimizations()
    vector_count, row_count, _ = attention.shape
    for position in range(0, count, LANES):
        store(scores + position, zero_vector())
    for vector in range(0, vector_count, 3):
        weights = get_pointer(attention) + vector * row_count * LANES
        for position in range(0, count, TILE_ROWS):
            arguments = states + position * LANES, column_stride, weights, row_count - 2, scores + position
            score_tile(vector_count - vector, arguments)


@jit_helper
def subtract_max_score(offsets: Pointer, length: int, scores: Pointer) -> None:
    disable_loop_optimizations()
    max_score = scores[0]
    for t in range(length):
        max_score = max(max_score, scores[offsets[t]])
    for t in range(length):
        scores[offsets[t]] -= max_score


@jit_helper
def exponentiate_scores(scores: Pointer, count: int) -> None:
    disable_loop_optimizations()
    for position in range(0, count, LANES):
        store(scores + position, exp(load(scores + position)))


@jit_helper
def pool_weighted(
    states: Pointer, column_stride: int, width: int, offsets: Pointer, length: int, weights: Pointer, out: Pointer
) -> float:
    """Fill `out` with one sequence's weighted mean. Return the factor that normalizes its `weights`."""
    disable_loop_optimizations()
    normalizer = 0.0
    for j in range(0, width, 2 * LANES):  # Two columns hide the latency of the additions. An odd last one is repeated.
        second_column = column_stride if j + LANES < width else 0
        first_sum, second_sum, normalizer = zero_vector(), zero_vector(), 0.0
        for t in range(length):
            state, weight = states + offsets[t] * LANES, weights[offsets[t]]
            first_sum, second_sum = first_sum + load(state) * weight, second_sum + load(state + second_column) * weight
            normalizer += weight
        store(out + j, first_sum * (1 / normalizer))
        store(out + (j + LANES), second_sum * (1 / normalizer))
        states = states + 2 * column_stride
    return 1 / normalizer


@jit_helper
def pool_maxima(
    states: Pointer, column_stride: int, state_size: int, offsets: Pointer, length: int, weights: Pointer, out: Pointer
) -> float:
    """As `pool_weighted`. It adds to `weights` the number of maxima that each item attains; ties divide one equally."""
    disable_loop_optimizations()
    for j in range(0, state_size, LANES):
        maxima, tie_counts = load(states), zero_vector()
        for t in range(length):
            maxima = maximum(maxima, load(states + offsets[t] * LANES))
        for t in range(length):
            tie_counts = tie_counts + equal(maxima, load(states + offsets[t] * LANES))
        for lane in range(j, j + LANES):
            out[lane] = 1.0 if lane < state_size else 0.0
        shares = load(out + j) / tie_counts
        for t in range(length):
            weights[offsets[t]] += reduce_add(equal(maxima, load(states + offsets[t] * LANES)) * shares)
        store(out + j, maxima)
        states = states + column_stride
    return 1 / state_size
