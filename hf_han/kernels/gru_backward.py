"""The backward pass of `gru_forward`, in the same layouts.

Each job accumulates into its own gradient buffers, so the result is deterministic for a given thread count.
"""

import numpy as np

from hf_han.kernels.gru_forward import (
    ATTENTION,
    FLOATS_PER_CACHE_LINE,
    MAX,
    NO_POOLING,
    SEQUENCES_PER_BLOCK,
    compute_maxima,
    compute_step_offsets,
)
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
    pad_to_lanes,
    reduce_add,
    store,
    zero_vector,
)

_ROWS_PER_CHUNK = 16 * TILE_ROWS


@jit_helper
def _add_weight_gradient(
    out: Pointer,
    width: int,
    inputs: Pointer,
    input_stride: int,
    depth: int,
    gradients: Pointer,
    gradient_stride: int,
    row_count: int,
) -> None:
    """Add inputs.T @ gradients to out[:depth], and the sum of the `row_count` gradients to the bias, out[depth]."""
    disable_loop_optimizations()
    for chunk_start in range(0, row_count, _ROWS_PER_CHUNK):
        chunk_rows = min(_ROWS_PER_CHUNK, row_count - chunk_start)
        left = (inputs + chunk_start * input_stride, np.intp(1), input_stride)
        chunk = gradients + chunk_start * gradient_stride
        matmul((out, width), (out, width), left, (chunk, gradient_stride, np.intp(LANES)), depth, width, chunk_rows)
        for row in range(chunk_rows):
            for j in range(0, width, LANES):
                accumulate(out + (depth * width + j), load(chunk + (row * gradient_stride + j)))


@jit_kernel
def backpropagate_projection(
    inputs: np.ndarray,
    transposed: np.ndarray,
    d_tables: np.ndarray,
    d_inputs: np.ndarray,
    d_weights: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Sum the jobs' `d_tables` over the rows in [start, end), and backpropagate into `d_inputs` and `d_weights`."""
    disable_loop_optimizations()
    was_flushing = flush_denormals(True)
    depth, width, d_input_stride = inputs.shape[1], d_weights.shape[1], d_inputs.shape[1]
    for chunk_start in range(start, end, _ROWS_PER_CHUNK):
        row_count, d_table = min(_ROWS_PER_CHUNK, end - chunk_start), get_pointer(d_tables) + chunk_start * width
        for job in range(1, len(d_tables)):
            for j in range(0, row_count * width, LANES):
                accumulate(d_table + j, load(d_table + (job * len(inputs) * width + j)))
        out, left = (get_pointer(d_inputs) + chunk_start * d_input_stride, d_input_stride), (d_table, width, np.intp(1))
        matmul(out, out, left, make_panel_operand(get_pointer(transposed), width), row_count, d_input_stride, width)
        chunk_inputs = get_pointer(inputs) + chunk_start * depth
        _add_weight_gradient(get_pointer(d_weights), width, chunk_inputs, depth, depth, d_table, width, row_count)
    flush_denormals(was_flushing)


@jit_helper
def _backpropagate_gru(
    d_table: Pointer,
    index: Pointer,
    starts: Pointer,
    block: Pointer,
    offsets: Pointer,
    step_count: int,
    transposed: Pointer,
    hidden_size: int,
    states: Pointer,
    d_states: Pointer,
    scratch: Pointer,
    d_recurrent: Pointer,
) -> None:
    disable_loop_optimizations()
    gate_width = pad_to_lanes(3 * hidden_size)
    hidden_width = pad_to_lanes(hidden_size)
    state_width = pad_to_lanes(2 * hidden_size)
    position_count = offsets[step_count]
    stride, gate_stride = state_width + LANES, gate_width + LANES
    gates = states + position_count * stride
    candidates = gates + 2 * position_count * state_width
    d_recurrent_states = scratch
    d_inputs = d_recurrent_states + SEQUENCES_PER_BLOCK * hidden_width
    previous_states = d_inputs + SEQUENCES_PER_BLOCK * gate_stride
    d_hidden_projections = previous_states + position_count * (hidden_width + LANES)
    for direction in range(2):
        for j in range(0, SEQUENCES_PER_BLOCK * hidden_width, LANES):
            store(d_recurrent_states + j, zero_vector())
        for step in range(step_count - 1, -1, -1):
            t = step_count - 1 - step if direction else step
            active_count, previous_t = offsets[t + 1] - offsets[t], t + 2 * direction - 1
            continuing_count = min(active_count, offsets[previous_t + 1] - offsets[previous_t]) if step else 0
            prefetch_offset = offsets[previous_t] - offsets[t] if step else 0
            for i in range(active_count):
                target = d_table + (2 * index[starts[block[i]] + t] + direction) * gate_width
                position = offsets[t] + i
                gate = gates + (direction * position_count + position) * state_width
                d_hidden_projection = d_hidden_projections + position * gate_stride
                saved_candidate = candidates + (direction * position_count + position) * 2 * hidden_width
                d_state, d_input = d_states + (position * stride + direction * hidden_size), d_inputs + i * gate_stride
                previous_pointer = (
                    states + ((offsets[previous_t] + i) * stride + direction * hidden_size)
                    if i < continuing_count
                    else states
                )
                # In reverse, so that the lanes of the last vector that overlap the next gate are overwritten.
                for j in range(hidden_width - LANES, -1, -LANES):
                    for line_offset in range(0, 3 * LANES, FLOATS_PER_CACHE_LINE):
                        prefetch(target + (3 * j + line_offset))
                    for line_offset in range(0, 2 * LANES, FLOATS_PER_CACHE_LINE):
                        prefetch(gate + (prefetch_offset * state_width + 2 * j + line_offset))
                        prefetch(saved_candidate + (prefetch_offset * 2 * hidden_width + 2 * j + line_offset))
                    reset_gate = load(gate + j)
                    update_gate = load(gate + (hidden_size + j))
                    candidate = load(saved_candidate + j)
                    previous_state = load(previous_pointer + j) if i < continuing_count else zero_vector()
                    gradient = load(d_recurrent_states + (i * hidden_width + j)) + load(d_state + j)
                    d_candidate = gradient * (1.0 - update_gate) * (1.0 - candidate * candidate)
                    d_update = gradient * (previous_state - candidate) * update_gate * (1.0 - update_gate)
                    d_reset = d_candidate * reset_gate * (1.0 - reset_gate) * load(saved_candidate + (hidden_width + j))
                    store(d_input + j, d_reset)
                    store(d_input + (hidden_size + j), d_update)
                    store(d_input + (2 * hidden_size + j), d_candidate)
                    store(d_hidden_projection + j, d_reset)
                    store(d_hidden_projection + (hidden_size + j), d_update)
                    store(d_hidden_projection + (2 * hidden_size + j), d_candidate * reset_gate)
                    store(previous_states + (position * (hidden_width + LANES) + j), previous_state)
                    store(d_recurrent_states + (i * hidden_width + j), gradient * update_gate)
                store(d_input + 3 * hidden_size, zero_vector())
            left = d_hidden_projections + offsets[t] * gate_stride, gate_stride, np.intp(1)
            right = make_panel_operand(transposed + direction * 3 * hidden_size * hidden_width, 3 * hidden_size)
            d_previous = d_recurrent_states, hidden_width
            matmul(d_previous, d_previous, left, right, continuing_count, hidden_width, 3 * hidden_size)
            for i in range(active_count):
                target = d_table + (2 * index[starts[block[i]] + t] + direction) * gate_width
                for j in range(0, gate_width, LANES):
                    accumulate(target + j, load(d_inputs + (i * gate_stride + j)))
        out = d_recurrent + direction * (hidden_size + 1) * gate_width
        _add_weight_gradient(
            out, gate_width, previous_states, hidden_width + LANES, hidden_size,
            d_hidden_projections, gate_stride, position_count,
        )  # fmt: skip


@jit_kernel
def run_backward(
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
    recurrent_transposed: np.ndarray,
    attention_transposed: np.ndarray,
    weights: np.ndarray,
    d_pooled: np.ndarray,
    d_weights: np.ndarray,
    d_hidden_states: np.ndarray,
    d_table: np.ndarray,
    d_recurrent: np.ndarray,
    d_attention: np.ndarray,
) -> None:
    """Add this job's gradients to `d_table`, `d_recurrent` and `d_attention`. `d_hidden_states` may be empty."""
    disable_loop_optimizations()
    was_flushing = flush_denormals(True)
    hidden_size, key_width = recurrent.shape[1] - 1, attention.shape[1]
    state_width, offsets = pad_to_lanes(2 * hidden_size), get_pointer(offset_scratch)
    stride, context = state_width + LANES, get_pointer(attention) + (2 * hidden_size + 1) * key_width
    d_context = get_pointer(d_attention) + (2 * hidden_size + 1) * key_width
    upstream = align_pointer(get_pointer(scratch))
    maxima = upstream + state_width
    d_states, key_stride = maxima + state_width, key_width + LANES
    states = get_pointer(saved)
    for block_start in range(0, len(order), SEQUENCES_PER_BLOCK):
        block, sequence_count = get_pointer(order) + block_start, min(SEQUENCES_PER_BLOCK, len(order) - block_start)
        step_count = compute_step_offsets(get_pointer(lengths), block, sequence_count, offsets)
        position_count = offsets[step_count]
        d_keys = d_states + position_count * stride
        keys = states + position_count * (saved.shape[1] - key_width)
        for i in range(sequence_count):
            start, length = starts[block[i]], lengths[block[i]]
            weight, d_weight = get_pointer(weights) + start, get_pointer(d_weights) + start
            store(upstream + (state_width - LANES), zero_vector())
            copy_elements(upstream, get_pointer(d_pooled) + block[i] * 2 * hidden_size, 2 * hidden_size)
            if pooling == MAX:
                compute_maxima(states + i * stride, offsets, length, state_width, maxima, upstream)
            mean_d_weight = 0.0
            for t in range(length):
                state = states + (offsets[t] + i) * stride
                d_state = d_states + (offsets[t] + i) * stride
                dot = zero_vector()
                for j in range(0, state_width, LANES):
                    if pooling == MAX:
                        store(d_state + j, load(upstream + j) * equal(load(state + j), load(maxima + j)))
                    else:
                        store(d_state + j, zero_vector() if pooling == NO_POOLING else load(upstream + j) * weight[t])
                    dot = dot + load(upstream + j) * load(state + j)
                for j in range(2 * hidden_size if len(d_hidden_states) else 0):
                    d_state[j] += d_hidden_states[start + t, j]
                d_weight[t] += reduce_add(dot)
                mean_d_weight += weight[t] * d_weight[t]
            for t in range(length if pooling == ATTENTION else 0):
                d_score, position = np.float32(weight[t] * (d_weight[t] - mean_d_weight)), offsets[t] + i
                for j in range(0, key_width, LANES):
                    key = load(keys + (position * key_width + j))
                    accumulate(d_context + j, key * d_score)
                    store(d_keys + (position * key_stride + j), load(context + j) * (1.0 - key * key) * d_score)

        if pooling == ATTENTION:
            left, depth = (d_keys, key_stride, np.intp(1)), len(attention_transposed)
            right = make_panel_operand(get_pointer(attention_transposed), depth)
            matmul((d_states, stride), (d_states, stride), left, right, position_count, state_width, depth)
            out = get_pointer(d_attention)
            _add_weight_gradient(out, key_width, states, stride, 2 * hidden_size, d_keys, key_stride, position_count)
        _backpropagate_gru(
            get_pointer(d_table), get_pointer(index), get_pointer(starts), block, offsets, step_count,
            get_pointer(recurrent_transposed), hidden_size, states, d_states, d_keys, get_pointer(d_recurrent),
        )  # fmt: skip
        states = states + position_count * saved.shape[1]
    flush_denormals(was_flushing)


def get_backward_scratch_size(hidden_size: int, key_width: int, position_count: int) -> int:
    """Return the scratch size, in floats, of a `run_backward` job whose largest block has `position_count` items."""
    return (position_count + SEQUENCES_PER_BLOCK + 2) * (6 * hidden_size + 7 * LANES + key_width)
