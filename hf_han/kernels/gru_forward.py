"""The forward pass of one bidirectional GRU layer and its pooling over ragged sequences, for a backward pass.

A job takes blocks of sequences, longest first, and keeps a block's states in cache until they are pooled. A block is
time-major, like a packed sequence: step t of its i-th sequence is at position `offsets[t] + i`.

With H hidden units, A attention units, and ' for "rounded up to a multiple of LANES":

    table      (rows, 2, 3H')  each input row's projection, per direction: reset gate, update gate, candidate
    index      (items,)        each item's table row
    order      (sequences,)    the job's sequences, longest first; a block is SEQUENCES_PER_BLOCK of them
    recurrent  (2, H + 1, 3H') hidden weights, transposed; the last row is the bias
    attention  (2H + 2, A')    key weights, transposed, then their bias, then the context vector

The rows before a bias are packed in panels (see `matmul`). Gradients have the same shapes, but are row-major.
Gates are concatenated without padding, so that no multiplication is wasted. A vector may therefore overlap the next
gate: those lanes hold arbitrary values, and never affect a result.

For the backward pass, a block of P positions writes these arrays consecutively to `saved`:

    states      (P, 2H' + 1')
    gates       (2, P, 2H')    per direction: the reset gate, then the update gate
    candidates  (2, P, 2, H')  per direction: the candidate, then its hidden term before the reset gate is applied
    keys        (P, A')
"""

import math

import numpy as np

from hf_han.kernels.jit import (
    Pointer,
    align_pointer,
    copy_elements,
    disable_loop_optimizations,
    get_pointer,
    jit_helper,
    jit_kernel,
    prefetch,
)
from hf_han.kernels.matmul import TILE_ROWS, make_panel_operand, matmul
from hf_han.kernels.simd import (
    LANES,
    accumulate,
    equal,
    flush_denormals,
    load,
    maximum,
    pad_to_lanes,
    reduce_add,
    sigmoid,
    store,
    tanh,
    zero_vector,
)
from hf_han.kernels.weight_layout import round_up_to_lanes

ATTENTION, MEAN, MAX, NO_POOLING = range(4)
SEQUENCES_PER_BLOCK = 2 * TILE_ROWS
_KEYS_PER_CHUNK = 2 * SEQUENCES_PER_BLOCK
FLOATS_PER_CACHE_LINE = 16


@jit_kernel
def project_inputs(inputs: np.ndarray, weights: np.ndarray, out: np.ndarray, start: int, end: int) -> None:
    """Compute out = inputs @ weights[:-1] + weights[-1], for the rows in [start, end)."""
    disable_loop_optimizations()
    depth, width = inputs.shape[1], weights.shape[1]
    target, bias = (get_pointer(out) + start * width, width), (get_pointer(weights) + depth * width, np.intp(0))
    left = (get_pointer(inputs) + start * depth, depth, np.intp(1))
    matmul(target, bias, left, make_panel_operand(get_pointer(weights), depth), end - start, width, depth)


@jit_helper
def compute_step_offsets(lengths: Pointer, block: Pointer, active_count: int, offsets: Pointer) -> int:
    """Fill `offsets` for a block of `active_count` sequences, and return its number of time steps."""
    disable_loop_optimizations()
    step_count = lengths[block[0]]
    offsets[0] = 0
    for t in range(step_count):
        while lengths[block[active_count - 1]] <= t:
            active_count -= 1
        offsets[t + 1] = offsets[t] + active_count
    return step_count


@jit_helper
def _run_gru(
    table: Pointer,
    index: Pointer,
    starts: Pointer,
    block: Pointer,
    offsets: Pointer,
    step_count: int,
    recurrent: Pointer,
    hidden_size: int,
    states: Pointer,
    hidden_projections: Pointer,
    gates: Pointer,
) -> None:
    """Fill a block's `states`, forward units first. `gates` is followed by the candidates."""
    disable_loop_optimizations()
    gate_width = pad_to_lanes(3 * hidden_size)
    hidden_width = pad_to_lanes(hidden_size)
    state_width = pad_to_lanes(2 * hidden_size)
    stride, position_count = state_width + LANES, offsets[step_count]
    for direction in range(2):
        weights = recurrent + direction * (hidden_size + 1) * gate_width
        bias, time_delta = weights + hidden_size * gate_width, 1 - 2 * direction
        previous_states, continuing_count = states, 0
        for step in range(step_count):
            t = step_count - 1 - step if direction else step
            active_count, position = offsets[t + 1] - offsets[t], direction * position_count + offsets[t]
            continuing_count = min(continuing_count, active_count)
            next_count = offsets[t + time_delta + 1] - offsets[t + time_delta] if step + 1 < step_count else 0
            left = (previous_states, stride, np.intp(1))
            out, right = (hidden_projections, gate_width), make_panel_operand(weights, hidden_size)
            matmul(out, (bias, np.intp(0)), left, right, continuing_count, gate_width, hidden_size)
            gate = gates + position * state_width
            saved_candidate = gates + 2 * (position_count * state_width + position * hidden_width)
            for i in range(active_count):
                inputs = table + (2 * index[starts[block[i]] + t] + direction) * gate_width
                hidden_projection = hidden_projections + i * gate_width if i < continuing_count else bias
                for j in range(0, state_width, LANES):
                    store(gate + (i * state_width + j), load(inputs + j) + load(hidden_projection + j))
            for j in range(0, active_count * state_width, LANES):  # One loop hides each sigmoid's latency.
                store(gate + j, sigmoid(load(gate + j)))
            current_states = states + (offsets[t] * stride + direction * hidden_size)
            for i in range(active_count):
                item_index = index + (starts[block[i]] + t)
                inputs = table + ((2 * item_index[0] + direction) * gate_width + 2 * hidden_size)
                next_inputs = table + (2 * item_index[time_delta if i < next_count else 0] + direction) * gate_width
                hidden_projection = (
                    hidden_projections + i * gate_width if i < continuing_count else bias
                ) + 2 * hidden_size
                for j in range(0, hidden_width, LANES):
                    for line_offset in range(0, 3 * LANES, FLOATS_PER_CACHE_LINE):
                        prefetch(next_inputs + (3 * j + line_offset))
                    hidden_candidate = load(hidden_projection + j)
                    candidate = tanh(load(inputs + j) + load(gate + j) * hidden_candidate)
                    previous_state = load(previous_states + (i * stride + j)) if i < continuing_count else zero_vector()
                    update_gate = load(gate + (hidden_size + j))
                    store(current_states + (i * stride + j), candidate + update_gate * (previous_state - candidate))
                    store(saved_candidate + j, candidate)
                    store(saved_candidate + (hidden_width + j), hidden_candidate)
                gate, saved_candidate = gate + state_width, saved_candidate + 2 * hidden_width
            previous_states, continuing_count = current_states, active_count


@jit_helper
def compute_maxima(
    states: Pointer, offsets: Pointer, length: int, state_width: int, maxima: Pointer, values: Pointer
) -> None:
    """Fill `maxima` with one sequence's maximum per unit, and divide `values` by each maximum's tie count."""
    disable_loop_optimizations()
    for j in range(0, state_width, LANES):
        max_state, tie_count = load(states + j), zero_vector()
        for t in range(length):
            max_state = maximum(max_state, load(states + (offsets[t] * (state_width + LANES) + j)))
        for t in range(length):
            tie_count = tie_count + equal(max_state, load(states + (offsets[t] * (state_width + LANES) + j)))
        store(maxima + j, max_state)
        store(values + j, load(values + j) / tie_count)


@jit_kernel
def run_forward(
    index: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    recurrent: np.ndarray,
    attention: np.ndarray,
    pooling: int,
    order: np.ndarray,
    saved: np.ndarray,
    scratch: np.ndarray,
    offset_scratch: np.ndarray,
    table: np.ndarray,
    pooled: np.ndarray,
    weights: np.ndarray,
    hidden_states: np.ndarray,
) -> None:
    """Fill this job's part of `pooled`, `weights`, `saved` and, unless it is empty, `hidden_states`."""
    disable_loop_optimizations()
    was_flushing = flush_denormals(True)
    hidden_size, key_width = recurrent.shape[1] - 1, attention.shape[1]
    state_width, offsets = pad_to_lanes(2 * hidden_size), get_pointer(offset_scratch)
    stride, key_bias = state_width + LANES, get_pointer(attention) + 2 * hidden_size * key_width
    hidden_projections = align_pointer(get_pointer(scratch))
    pooled_vector = hidden_projections + (SEQUENCES_PER_BLOCK * pad_to_lanes(3 * hidden_size) + LANES)
    tie_weights = pooled_vector + state_width
    scores = tie_weights + state_width
    states = get_pointer(saved)
    for block_start in range(0, len(order), SEQUENCES_PER_BLOCK):
        block, sequence_count = get_pointer(order) + block_start, min(SEQUENCES_PER_BLOCK, len(order) - block_start)
        step_count = compute_step_offsets(get_pointer(lengths), block, sequence_count, offsets)
        position_count = offsets[step_count]
        gates = states + position_count * stride
        _run_gru(
            get_pointer(table), get_pointer(index), get_pointer(starts), block, offsets, step_count,
            get_pointer(recurrent), hidden_size, states, hidden_projections, gates,
        )  # fmt: skip
        # The backward pass and max pooling reduce over full vectors, so they need the padding lanes zeroed.
        for position in range(position_count):
            store(states + (position * stride + 2 * hidden_size), zero_vector())
        for chunk_start in range(0, position_count if pooling == ATTENTION else 0, _KEYS_PER_CHUNK):
            row_count = min(_KEYS_PER_CHUNK, position_count - chunk_start)
            left = (states + chunk_start * stride, stride, np.intp(1))
            keys = states + (position_count * saved.shape[1] - (position_count - chunk_start) * key_width)
            right = make_panel_operand(get_pointer(attention), 2 * hidden_size)
            matmul((keys, key_width), (key_bias, np.intp(0)), left, right, row_count, key_width, 2 * hidden_size)
            for j in range(0, row_count * key_width, LANES):
                store(keys + j, tanh(load(keys + j)))
            for row in range(row_count):
                score = zero_vector()
                for j in range(0, key_width, LANES):
                    score = score + load(keys + (row * key_width + j)) * load(key_bias + (key_width + j))
                scores[chunk_start + row] = reduce_add(score)

        for i in range(sequence_count):
            start, length, first_state = starts[block[i]], lengths[block[i]], states + i * stride
            weight = get_pointer(weights) + start
            for t in range(length if len(hidden_states) else 0):
                copy_elements(
                    get_pointer(hidden_states) + (start + t) * 2 * hidden_size,
                    first_state + offsets[t] * stride,
                    2 * hidden_size,
                )
            if pooling == NO_POOLING:
                continue
            if pooling == MAX:  # An item's weight is the fraction of the units whose maximum it attains.
                for j in range(state_width):
                    tie_weights[j] = 0.5 / hidden_size if j < 2 * hidden_size else 0.0
                compute_maxima(first_state, offsets, length, state_width, pooled_vector, tie_weights)
                for t in range(length):
                    weight_sum = zero_vector()
                    for j in range(0, state_width, LANES):
                        is_max = equal(load(first_state + (offsets[t] * stride + j)), load(pooled_vector + j))
                        weight_sum = weight_sum + is_max * load(tie_weights + j)
                    weight[t] = reduce_add(weight_sum)
            else:
                max_score, normalizer = scores[i], 0.0
                for t in range(length):
                    max_score = max(max_score, scores[offsets[t] + i])
                for t in range(length):
                    weight[t] = math.exp(scores[offsets[t] + i] - max_score) if pooling == ATTENTION else np.float32(1)
                    normalizer += weight[t]
                for j in range(0, state_width, LANES):
                    store(pooled_vector + j, zero_vector())
                for t in range(length):
                    item_weight = np.float32(weight[t] * (1.0 / normalizer))
                    weight[t] = item_weight
                    for j in range(0, state_width, LANES):
                        accumulate(pooled_vector + j, load(first_state + (offsets[t] * stride + j)) * item_weight)
            copy_elements(get_pointer(pooled) + block[i] * 2 * hidden_size, pooled_vector, 2 * hidden_size)
        states = states + position_count * saved.shape[1]
    flush_denormals(was_flushing)


def get_forward_scratch_size(hidden_size: int, _key_width: int, position_count: int) -> int:
    """Return the scratch size, in floats, of a `run_forward` job whose largest block has `position_count` items."""
    return (SEQUENCES_PER_BLOCK + 2) * (3 * hidden_size + 2 * LANES) + position_count


def get_saved_width(hidden_size: int, key_width: int) -> int:
    """Return the number of floats in `saved` per item."""
    return 3 * round_up_to_lanes(2 * hidden_size) + LANES + 4 * round_up_to_lanes(hidden_size) + key_width
