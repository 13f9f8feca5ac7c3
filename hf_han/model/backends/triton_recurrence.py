"""The bidirectional GRU's recurrence on a GPU, with one launch per pass.

A program runs one direction of `SEQUENCES_PER_PROGRAM` sequences of similar length through all their steps. Its
recurrent weights and states stay on chip, where the hidden size H is padded to BLOCK_H, a power of two. All arrays are
contiguous, and nothing is bounds-checked: callers validate.

    table     (R, 2, 3, H)  each row's input projection, without bias, by direction and gate (reset, update, candidate)
    weight    (2, 3H(H+2))  each direction's weight_hh, bias_ih and bias_hh, in `nn.GRU`'s layout
    states    (N, 2, H)
    saved     (N, 2, 5, H)  for the backward pass: the three gates, the candidate's hidden term, the previous state
    d_inputs  (N, 2, 3, H)  the gradient of each item's input projection
    d_hidden  (N, 2, 3, H)  the gradient of each item's recurrent projection
    d_biases  (P, 2, 3, H)  each program's partial gradients of its bias_ih and bias_hh
    order     (S,)          the sequences, longest first
"""

try:  # The `try` tells transformers that remote code can load without Triton.
    import triton
    import triton.language as tl
except ImportError:
    raise

SEQUENCES_PER_PROGRAM = tl.constexpr(16)  # The minimum row count of a tensor-core product.
# Software pipeline depths. A third backward stage would exceed a consumer GPU's 99 KiB of shared memory.
_FORWARD_STAGES, _BACKWARD_STAGES = tl.constexpr(3), tl.constexpr(2)
# Their values and alignment change with the batch, which must not trigger recompilation.
_UNSPECIALIZED_ARGUMENTS = ["index", "starts", "lengths", "order", "sequence_count"]


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit
def _load_sequences(starts: tl.tensor, lengths: tl.tensor, order: tl.tensor, sequence_count: tl.tensor) -> tuple:
    """Return this program's direction, its item stride, and the first item and length of each of its sequences."""
    direction = tl.program_id(0) % 2
    rank = tl.program_id(0) // 2 * SEQUENCES_PER_PROGRAM + tl.arange(0, SEQUENCES_PER_PROGRAM)
    sequence = tl.load(order + rank, rank < sequence_count, 0)
    length = tl.load(lengths + sequence, rank < sequence_count, 0).to(tl.int32)
    return direction, 1 - 2 * direction, tl.load(starts + sequence) + direction * (length - 1), length


@triton.jit
def _load_gates(pointer: tl.tensor, stride: tl.constexpr, mask: tl.tensor) -> tuple:
    return tl.load(pointer, mask, 0.0), tl.load(pointer + stride, mask, 0.0), tl.load(pointer + 2 * stride, mask, 0.0)


@triton.jit
def _store_gates(
    pointer: tl.tensor, stride: tl.constexpr, mask: tl.tensor, reset: tl.tensor, update: tl.tensor, candidate: tl.tensor
) -> None:
    tl.store(pointer, reset, mask)
    tl.store(pointer + stride, update, mask)
    tl.store(pointer + 2 * stride, candidate, mask)


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def gru_forward_kernel(
    table: tl.tensor,
    weight: tl.tensor,
    states: tl.tensor,
    saved: tl.tensor,  # Or None, when no backward pass follows.
    index: tl.tensor,  # Or None, when the rows are the items.
    starts: tl.tensor,
    lengths: tl.tensor,
    order: tl.tensor,
    sequence_count: tl.tensor,
    H: tl.constexpr,
    BLOCK_H: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    direction, stride, first_item, length = _load_sequences(starts, lengths, order, sequence_count)
    source_unit, unit = tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_H)[None, :]
    weight += direction * 3 * H * (H + 2)
    reset_weight, update_weight, candidate_weight = _load_gates(
        weight + unit * H + source_unit, H * H, (source_unit < H) & (unit < H)
    )
    reset_bias, update_bias, candidate_bias = _load_gates(weight + 3 * H * H + unit, H, unit < H)
    hidden_reset_bias, hidden_update_bias, hidden_candidate_bias = _load_gates(
        weight + 3 * H * (H + 1) + unit, H, unit < H
    )
    reset_bias, update_bias = reset_bias + hidden_reset_bias, update_bias + hidden_update_bias

    state = tl.full((SEQUENCES_PER_PROGRAM, BLOCK_H), 0, tl.float32)
    for step in tl.range(tl.max(length), num_stages=_FORWARD_STAGES):
        item = first_item + step * stride
        row = item if index is None else tl.load(index + item, step < length, 0)
        mask = (step < length)[:, None] & (unit < H)
        reset, update, candidate = _load_gates(table + (2 * row + direction)[:, None] * (3 * H) + unit, H, mask)

        reset = tl.sigmoid(tl.dot(state, reset_weight, input_precision=PRECISION) + (reset + reset_bias))
        update = tl.sigmoid(tl.dot(state, update_weight, input_precision=PRECISION) + (update + update_bias))
        hidden_candidate = tl.dot(state, candidate_weight, input_precision=PRECISION) + hidden_candidate_bias
        candidate = tanh(candidate + candidate_bias + reset * hidden_candidate)

        state_index = (2 * item + direction)[:, None]
        if saved is not None:
            saved_pointer = saved + state_index * (5 * H) + unit
            _store_gates(saved_pointer, H, mask, reset, update, candidate)
            tl.store(saved_pointer + 3 * H, hidden_candidate, mask)
            tl.store(saved_pointer + 4 * H, state, mask)
        state = candidate + update * (state - candidate)
        tl.store(states + state_index * H + unit, state, mask)


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def gru_backward_kernel(
    d_states: tl.tensor,
    weight: tl.tensor,
    saved: tl.tensor,
    d_inputs: tl.tensor,
    d_hidden: tl.tensor,
    d_biases: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    order: tl.tensor,
    sequence_count: tl.tensor,
    H: tl.constexpr,
    BLOCK_H: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    direction, stride, first_item, length = _load_sequences(starts, lengths, order, sequence_count)
    source_unit, unit = tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_H)[None, :]
    weight += direction * 3 * H * (H + 2) + source_unit * H + unit
    reset_weight, update_weight, candidate_weight = _load_gates(weight, H * H, (source_unit < H) & (unit < H))

    last_item = first_item + (length - 1) * stride
    d_state = tl.full((SEQUENCES_PER_PROGRAM, BLOCK_H), 0, tl.float32)
    reset_sums, update_sums, candidate_sums, hidden_candidate_sums = d_state, d_state, d_state, d_state
    for step in tl.range(tl.max(length), num_stages=_BACKWARD_STAGES):
        state_index = (2 * (last_item - step * stride) + direction)[:, None]
        mask = (step < length)[:, None] & (unit < H)
        saved_pointer = saved + state_index * (5 * H) + unit
        reset, update, candidate = _load_gates(saved_pointer, H, mask)
        hidden_candidate = tl.load(saved_pointer + 3 * H, mask, 0.0)
        previous_state = tl.load(saved_pointer + 4 * H, mask, 0.0)

        d_state = tl.where(mask, d_state + tl.load(d_states + state_index * H + unit, mask, 0.0), 0.0)
        d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
        d_update = d_state * (previous_state - candidate) * update * (1 - update)
        d_hidden_candidate = d_candidate * reset
        d_reset = d_hidden_candidate * hidden_candidate * (1 - reset)
        d_state = (
            d_state * update
            + tl.dot(d_reset, reset_weight, input_precision=PRECISION)
            + tl.dot(d_update, update_weight, input_precision=PRECISION)
            + tl.dot(d_hidden_candidate, candidate_weight, input_precision=PRECISION)
        )

        offset = state_index * (3 * H) + unit
        _store_gates(d_inputs + offset, H, mask, d_reset, d_update, d_candidate)
        _store_gates(d_hidden + offset, H, mask, d_reset, d_update, d_hidden_candidate)
        reset_sums, update_sums = reset_sums + d_reset, update_sums + d_update
        candidate_sums, hidden_candidate_sums = candidate_sums + d_candidate, hidden_candidate_sums + d_hidden_candidate

    lane = tl.arange(0, BLOCK_H)
    d_biases += tl.program_id(0) * 6 * H + lane
    reset_sum, update_sum = tl.sum(reset_sums, 0), tl.sum(update_sums, 0)
    _store_gates(d_biases, H, lane < H, reset_sum, update_sum, tl.sum(candidate_sums, 0))
    _store_gates(d_biases + 3 * H, H, lane < H, reset_sum, update_sum, tl.sum(hidden_candidate_sums, 0))
