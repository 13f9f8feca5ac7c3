"""One bidirectional GRU layer and its pooling in inference mode. `inference_tiles` describes the arrays.

Sequences are taken in blocks of similar length. A block's states are time-major, as in `gru_forward`. Step t computes
the forward state of item t and the backward state of the t-th item from the end; they are paired up afterwards.
"""

import numpy as np

from hf_han.kernels.gru_forward import ATTENTION, MAX, NO_POOLING, compute_step_offsets
from hf_han.kernels.inference_pooling import (
    MAX_UNSHIFTED_SCORE,
    compute_scores,
    deinterleave_state,
    exponentiate_scores,
    pool_maxima,
    pool_weighted,
    subtract_max_score,
)
from hf_han.kernels.inference_tiles import TILE_ROWS, advance_tile, project_tile, swap_backward_lanes
from hf_han.kernels.jit import (
    ALIGNMENT,
    Pointer,
    align_pointer,
    allocate_memory,
    cast_address,
    disable_loop_optimizations,
    free_memory,
    get_pointer,
    jit_helper,
    jit_kernel,
    order_memory,
    prefetch,
)
from hf_han.kernels.simd import LANES, flush_denormals, store, zero_vector

_MAX_SORTED_LENGTH = 1023
_MAX_SMALL_HIDDEN_SIZE = 32  # The weights of a larger GRU overflow the cache, so each must serve more sequences.
_IDS_PER_CACHE_LINE = ALIGNMENT // 8
_MAX_PENDING_ROWS = 4 * TILE_ROWS


@jit_helper
def _sort_sequences(lengths: Pointer, count: int, max_length: int, block_size: int, order: Pointer) -> None:
    """Fill `order` with the sequences, longest first. Beyond `_MAX_SORTED_LENGTH`, only within each block."""
    disable_loop_optimizations()
    positions, max_key, position = order + count, min(max_length, _MAX_SORTED_LENGTH), 0
    for key in range(max_key + 1):
        positions[key] = 0
    for i in range(count):
        positions[min(lengths[i], max_key)] += 1
    for key in range(max_key, 0, -1):
        positions[key], position = position, position + positions[key]
    for i in range(count):
        key = min(lengths[i], max_key)
        order[positions[key]] = i
        positions[key] += 1
    for i in range(count if max_length > max_key else 0):
        while i % block_size and lengths[order[i - 1]] < lengths[order[i]]:
            order[i - 1], order[i], i = order[i], order[i - 1], i - 1


@jit_helper
def _project_rows(
    inputs: Pointer, sources: Pointer, count: int, projection: np.ndarray, table: Pointer, targets: Pointer
) -> None:
    """Project `count` rows, from the offsets `sources` in `inputs` to the offsets `targets` in `table`."""
    disable_loop_optimizations()
    column_count, row_count, _ = projection.shape
    for i in range(count, count + TILE_ROWS):
        sources[i], targets[i] = sources[count - 1], targets[count - 1]
    for column in range(column_count):
        weights, out = get_pointer(projection) + column * row_count * 3 * LANES, table + column * 3 * LANES
        for i in range(0, count, TILE_ROWS):
            project_tile(count - i, (inputs, sources + i, weights, row_count - 1, out, targets + i))


@jit_helper
def _run_gru(
    recurrent: np.ndarray,
    table: Pointer,
    item_offsets: Pointer,
    offsets: Pointer,
    step_count: int,
    previous: Pointer,
    states: Pointer,
    column_stride: int,
) -> None:
    """Fill a block's `states`, starting from the zeros at `previous`."""
    disable_loop_optimizations()
    column_count, row_count, _ = recurrent.shape
    for t in range(step_count):
        position, active_count, depth = offsets[t], offsets[t + 1] - offsets[t], row_count - 1 if t else 2
        prefetches = 2 * (t + 1) < step_count  # After that, each direction reads what the other has read.
        for column in range(column_count):
            weights, state_offset = get_pointer(recurrent) + column * row_count * 3 * LANES, column * column_stride
            for i in range(0, active_count, TILE_ROWS):
                items = item_offsets + 2 * (position + i)
                arguments = (
                    table + column * 3 * LANES, items, items + 2 * active_count, prefetches,
                    weights, weights + (3 * row_count - 1) * LANES, previous + i * LANES, column_stride, depth,
                    previous + (state_offset + i * LANES), states + (state_offset + (position + i) * LANES),
                )  # fmt: skip
                advance_tile(active_count - i, arguments)
        previous = states + position * LANES


@jit_kernel
def run_inference(
    projection: np.ndarray,
    recurrent: np.ndarray,
    attention: np.ndarray,
    max_score: float,
    pooling: int,
    table_array: np.ndarray,
    is_projected: np.ndarray,
    inputs: np.ndarray,
    index_array: np.ndarray,
    length_array: np.ndarray,
    pooled: np.ndarray,
    weights: np.ndarray,
    hidden_states: np.ndarray,
) -> bool:
    """Fill `pooled` and, unless they are empty, `weights` and `hidden_states`. Return whether memory sufficed.

    With an empty `index_array`, the rows of `inputs` are the items. Otherwise `table_array` caches their projections,
    and `is_projected` marks those that it holds. Threads that fill the same row write the same values.
    """
    disable_loop_optimizations()
    lengths, sequence_count = get_pointer(length_array), len(length_array)
    index, has_index, input_size = get_pointer(index_array), len(index_array) > 0, inputs.shape[1]
    hidden_size, width = pooled.shape[1] // 2, len(recurrent) * LANES
    block_size = TILE_ROWS * (1 if hidden_size <= _MAX_SMALL_HIDDEN_SIZE else 3)
    item_count = max_length = 0
    for i in range(sequence_count):
        item_count, max_length = item_count + lengths[i], max(max_length, lengths[i])
    # The positions of a block, with padding. An odd count spreads the columns over the cache sets.
    capacity = (min(item_count, block_size * max_length) + block_size + _MAX_PENDING_ROWS + TILE_ROWS) | 1
    integer_count = 2 * sequence_count + _MAX_SORTED_LENGTH + 1 + 5 * capacity
    float_count = capacity * (width * (1 if has_index else 4) + 1) + width + LANES
    memory = allocate_memory(8 * integer_count + 4 * float_count + ALIGNMENT)
    if not memory:
        return False
    offsets = cast_address(memory, np.int64)
    sources, targets, item_offsets = offsets + capacity, offsets + 2 * capacity, offsets + 3 * capacity
    starts, order = offsets + 5 * capacity, offsets + (5 * capacity + sequence_count)
    pooled_vector, column_stride = align_pointer(cast_address(memory + 8 * integer_count, np.float32)), capacity * LANES
    initial_states = pooled_vector + (width + LANES)
    states, table = initial_states + block_size * LANES, initial_states + capacity * width
    scores = table + (0 if has_index else 3 * capacity * width)
    table = get_pointer(table_array) if has_index else table

    pending_count = 0
    for i in range(len(index_array)):
        if not get_pointer(is_projected)[index[i]]:
            offsets[pending_count] = index[i]
            sources[pending_count], targets[pending_count] = index[i] * input_size, index[i] * 3 * width
            pending_count += 1
        if pending_count and (pending_count == _MAX_PENDING_ROWS or i == len(index_array) - 1):
            _project_rows(get_pointer(inputs), sources, pending_count, projection, table, targets)
            order_memory()
            for j in range(pending_count):
                get_pointer(is_projected)[offsets[j]] = 1
            pending_count = 0
    order_memory()

    was_flushing, start = flush_denormals(True), 0
    for i in range(sequence_count):
        starts[i], start = start, start + lengths[i]
    for column in range(len(recurrent)):
        for i in range(block_size):
            store(initial_states + (column * column_stride + i * LANES), zero_vector())
    _sort_sequences(lengths, sequence_count, max_length, block_size, order)
    for block_start in range(0, sequence_count, block_size):
        block, count = order + block_start, min(block_size, sequence_count - block_start)
        step_count = compute_step_offsets(lengths, block, count, offsets)
        position_count = offsets[step_count]
        for i in range(block_start + count, min(block_start + 2 * count, sequence_count) if has_index else 0):
            for t in range(0, lengths[order[i]] + _IDS_PER_CACHE_LINE, _IDS_PER_CACHE_LINE):
                prefetch(index + (starts[order[i]] + t))
        for i in range(count):
            start, last = starts[block[i]], lengths[block[i]] - 1
            for t in range(last + 1):
                position = offsets[t] + i
                offset = (index[start + t] if has_index else position) * 3 * width
                item_offsets[2 * position] = item_offsets[2 * (offsets[last - t] + i) + 1] = offset
                if not has_index:
                    sources[position], targets[position] = (start + t) * input_size, offset
        for i in range(2 * position_count, 2 * (position_count + block_size + TILE_ROWS)):
            item_offsets[i] = item_offsets[0]
        if not has_index:
            _project_rows(get_pointer(inputs), sources, position_count, projection, table, targets)
        _run_gru(recurrent, table, item_offsets, offsets, step_count, initial_states, states, column_stride)

        for column in range(len(recurrent)):
            for i in range(count):
                state, last = states + (column * column_stride + i * LANES), lengths[block[i]] - 1
                for t in range((last + 1) // 2):
                    swap_backward_lanes(state + offsets[t] * LANES, state + offsets[last - t] * LANES)
        if pooling == ATTENTION and step_count > 1:
            compute_scores(states, column_stride, position_count, attention, scores)
            for i in range(count if max_score > MAX_UNSHIFTED_SCORE else 0):
                subtract_max_score(offsets, lengths[block[i]], scores + i)
            exponentiate_scores(scores, position_count)
        else:
            for position in range(0, position_count, LANES):
                store(scores + position, zero_vector() + (0.0 if pooling == MAX else 1.0))
        for i in range(count):
            start, length, state = starts[block[i]], lengths[block[i]], states + i * LANES
            for t in range(length if len(hidden_states) else 0):
                out = get_pointer(hidden_states) + (start + t) * 2 * hidden_size
                deinterleave_state(state + offsets[t] * LANES, column_stride, hidden_size, out)
            if pooling == NO_POOLING:
                continue
            if pooling == MAX:
                scale = pool_maxima(state, column_stride, 2 * hidden_size, offsets, length, scores + i, pooled_vector)
            else:
                if length == 1:  # As in a block that computes no scores, so that even the rounding is the same.
                    scores[i] = 1.0
                scale = pool_weighted(state, column_stride, width, offsets, length, scores + i, pooled_vector)
            out = get_pointer(pooled) + block[i] * 2 * hidden_size
            deinterleave_state(pooled_vector, np.intp(LANES), hidden_size, out)
            for t in range(length if len(weights) else 0):
                get_pointer(weights)[start + t] = scores[offsets[t] + i] * scale
    flush_denormals(was_flushing)
    free_memory(memory)
    return True
