"""The micro-kernels of `gru_inference`. Each keeps a tile of `TILE_ROWS` rows in registers, activations included.

The two directions share each vector: lane 2j is forward unit j, and lane 2j + 1 is backward unit j. So a GRU of 8 units
fills 16 lanes, and one 64-bit broadcast gives both directions their input. A state has C such vectors, its columns.

    projection  (C, inputs + 1, 3, LANES)  the weights of the reset gate, the update gate and the candidate; the biases
    recurrent   (C, H + 1, 3, LANES)       the same for the hidden units, padded to even. The gates' biases are unused
    attention   (groups, 2H + 2, 3, LANES) the keys' weights (H padded), bias and context. The last may be narrower
    table       (rows, C, 3, LANES)        each input's projection
    states      (C, positions, LANES)      `column_stride` floats apart, so that a tile's rows are at constant offsets

Weights and biases are multiplied by `GATE_SCALE` or `TANH_SCALE`, so that a sum x gives sigmoid = 1 / (1 + 2^x) or
tanh = (2^x - 1) / (2^x + 1). A tile may compute more rows than it is asked for, so every array that is indexed by
row needs padding.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hf_han.kernels.gru_forward import FLOATS_PER_CACHE_LINE
from hf_han.kernels.jit import ALIGNMENT, cgutils, emit_prefetch, extending, ir, types
from hf_han.kernels.simd import (
    LANES,
    VECTOR,
    emit_clamp,
    emit_exp2s,
    emit_load,
    emit_multiply_add,
    emit_quotients,
    emit_splat,
    emit_store,
    make_constant,
)

TILE_ROWS = LANES // 2  # Three accumulators for each must fit in the registers, beside the weights.
GATE_SCALE, TANH_SCALE = -math.log2(math.e), 2 * math.log2(math.e)
_MAX_EXPONENT = 60.0  # The product of two such powers fits in a float32.
_LANES_PER_ITERATION = 4  # Two units of each direction.
_PAIRS = ir.VectorType(ir.DoubleType(), LANES // 2)


def _emit_offset(builder: Any, pointer: Any, count: int, factor: Any = None) -> Any:
    """Return pointer + count, or pointer + count * factor."""
    offset = cgutils.intp_t(count)
    return builder.gep(pointer, [offset if factor is None else builder.mul(factor, offset)])


def _emit_shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    mask = [*lanes]
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(mask))(mask))


def _emit_blend(builder: Any, forward: Any, backward: Any) -> Any:
    return _emit_shuffle(builder, forward, backward, (lane + LANES * (lane % 2) for lane in range(LANES)))


def _emit_powers(builder: Any, exponents: Sequence[Any]) -> list[Any]:
    return emit_exp2s(builder, [emit_clamp(builder, x, ">", make_constant(_MAX_EXPONENT)) for x in exponents])


def _emit_product(
    builder: Any,
    initial: list[list[Any]],
    weights: Any,
    depth: Any,
    stride: int,
    emit_factor: Callable[..., Any],
    states: tuple[Any, Any] | None = None,
) -> list[list[Any]]:
    """Return initial[row][i] + the sum of emit_factor(cursor, j, row) * weights[k + j, i].

    k advances by `stride`, which must divide `depth`, and j is unrolled up to `stride`. The cursor is k or, given
    `states` and their column stride, a pointer that advances through their lanes: an indexed address costs a micro-op.
    """
    entry_block, loop_block, exit_block = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop_block)
    builder.position_at_end(loop_block)
    k, accumulators = builder.phi(depth.type), [[builder.phi(VECTOR) for _ in row] for row in initial]
    cursor = builder.phi(states[0].type) if states else k
    count, sums = len(initial[0]), [*accumulators]
    weights = _emit_offset(builder, weights, count * LANES, k)
    for j in range(stride):
        vectors = [emit_load(builder, _emit_offset(builder, weights, (j * count + i) * LANES)) for i in range(count)]
        for row, row_sums in enumerate(sums):
            factor = emit_factor(cursor, j, row)
            sums[row] = [emit_multiply_add(builder, factor, *pair) for pair in zip(vectors, row_sums, strict=True)]
    next_k, zero = builder.add(k, depth.type(stride)), depth.type(0)
    if states:
        column_depth = depth.type(stride * LANES // _LANES_PER_ITERATION)
        is_column_end = builder.icmp_signed("==", builder.urem(next_k, column_depth), zero)
        gap = builder.select(is_column_end, builder.sub(states[1], depth.type(LANES)), zero)
        cursor.add_incoming(states[0], entry_block)
        cursor.add_incoming(_emit_offset(builder, builder.gep(cursor, [gap]), _LANES_PER_ITERATION), loop_block)
    for rows in zip([[k], *accumulators], [[zero], *initial], [[next_k], *sums], strict=True):
        for phi, entry_value, loop_value in zip(*rows, strict=True):
            phi.add_incoming(entry_value, entry_block)
            phi.add_incoming(loop_value, loop_block)
    builder.cbranch(builder.icmp_signed("<", next_k, depth), loop_block, exit_block)
    builder.position_at_end(exit_block)
    return sums


def _define_tile(emit_tile: Callable[..., None], sizes: Iterable[int]) -> Any:
    """Return `tile(size, arguments)`, which runs `emit_tile` as specialised for the first of `sizes` that suffices."""
    *smaller_sizes, max_size = sizes

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        arguments, exit_block = cgutils.unpack_tuple(builder, args[1]), builder.append_basic_block()
        builder.function.attributes.alignstack = ALIGNMENT  # Otherwise each spilled vector straddles two cache lines.
        for size in smaller_sizes:
            with builder.if_then(builder.icmp_signed("<=", args[0], args[0].type(size))):
                emit_tile(builder, size, *arguments)
                builder.branch(exit_block)
        emit_tile(builder, max_size, *arguments)
        builder.branch(exit_block)
        builder.position_at_end(exit_block)

    return extending.intrinsic(lambda _, size, arguments: (types.none(types.intp, arguments), emit))


def _emit_projection(
    builder: Any, row_count: int, inputs: Any, sources: Any, weights: Any, depth: Any, table: Any, targets: Any
) -> None:
    """Project the rows of `inputs` at the offsets `sources` to one column of `table`, at the offsets `targets`."""

    def emit_row(array: Any, offsets: Any, row: int) -> Any:
        return builder.gep(array, [builder.load(_emit_offset(builder, offsets, row))])

    rows, bias = (
        [emit_row(inputs, sources, row) for row in range(row_count)],
        _emit_offset(builder, weights, 3 * LANES, depth),
    )
    initial = [[emit_load(builder, _emit_offset(builder, bias, gate * LANES)) for gate in range(3)]] * row_count
    sums = _emit_product(
        builder,
        initial,
        weights,
        depth,
        1,
        lambda k, _, row: emit_splat(builder, builder.load(builder.gep(rows[row], [k]))),
    )
    for row, gates in enumerate(sums):
        target = emit_row(table, targets, row)
        for gate, value in enumerate(gates):
            emit_store(builder, _emit_offset(builder, target, gate * LANES), value)


def _emit_step(builder: Any, row_count: int, *arguments: Any) -> None:
    """Advance one column of the states by a time step.

    `item_offsets` has an offset in `table` per state and direction. If it `prefetches`, it does so at `next_offsets`.
    The first `depth` units of `previous` are read. `states` is its column that `out` replaces.
    """
    table, item_offsets, next_offsets, prefetches, weights, bias, previous, column_stride, depth, states, out = (
        arguments
    )

    def emit_items(offsets: Any, row: int, gate: int) -> list[Any]:
        pair = (builder.load(_emit_offset(builder, offsets, 2 * row + direction)) for direction in range(2))
        return [_emit_offset(builder, builder.gep(table, [offset]), gate * LANES) for offset in pair]

    def emit_input(row: int, gate: int) -> Any:
        return _emit_blend(builder, *(emit_load(builder, item) for item in emit_items(item_offsets, row, gate)))

    def emit_unit(address: Any, j: int, row: int) -> Any:
        pair = builder.load(_emit_offset(builder, address, row * LANES + 2 * j), align=4, typ=ir.DoubleType())
        pairs = builder.insert_element(_PAIRS(None), pair, cgutils.int32_t(0))
        return builder.bitcast(_emit_shuffle(builder, pairs, pairs, [0] * (LANES // 2)), VECTOR)

    def emit_prefetches(part: int) -> None:
        """In three parts, because a longer burst would wait for the cache's fill buffers."""
        with builder.if_then(cgutils.is_true(builder, prefetches)):
            for row in range(part, row_count, 3):
                items = emit_items(next_offsets, row, 0)
                for item, line_offset in itertools.product(items, range(0, 3 * LANES, FLOATS_PER_CACHE_LINE)):
                    emit_prefetch(builder, _emit_offset(builder, item, line_offset), cache_level=2)

    initial = [[emit_input(row, 0), emit_input(row, 1), emit_load(builder, bias)] for row in range(row_count)]
    emit_prefetches(0)
    sums = _emit_product(builder, initial, weights, depth, 2, emit_unit, (previous, column_stride))
    emit_prefetches(1)
    resets, update_sums, hidden_terms = zip(*sums, strict=True)
    one, numerators, denominators = make_constant(1.0), [], []
    terms = emit_quotients(builder, hidden_terms, [builder.fadd(power, one) for power in _emit_powers(builder, resets)])
    updates = _emit_powers(builder, update_sums)
    candidates = _emit_powers(builder, [builder.fadd(term, emit_input(row, 2)) for row, term in enumerate(terms)])
    emit_prefetches(2)
    for row, (u, c) in enumerate(zip(updates, candidates, strict=True)):
        # The update gate 1 / (1 + u) and the candidate (c - 1) / (c + 1) share one division.
        state, c_plus_one = emit_load(builder, _emit_offset(builder, states, row * LANES)), builder.fadd(c, one)
        numerators.append(emit_multiply_add(builder, state, c_plus_one, builder.fmul(u, builder.fsub(c, one))))
        denominators.append(emit_multiply_add(builder, u, c_plus_one, c_plus_one))
    new_states = emit_quotients(builder, numerators, denominators)
    for row, state in enumerate(new_states):  # A store between the rows would make LLVM schedule them one by one.
        emit_store(builder, _emit_offset(builder, out, row * LANES), state)


def _emit_scores(
    builder: Any, vector_count: int, states: Any, column_stride: Any, weights: Any, depth: Any, scores: Any
) -> None:
    """Add the terms of one group of keys to the attention `scores` of `TILE_ROWS` states."""

    def emit_unit(address: Any, j: int, row: int) -> Any:
        return emit_splat(builder, builder.load(_emit_offset(builder, address, row * LANES + j)))

    bias = _emit_offset(builder, weights, vector_count * LANES, depth)
    initial = [[emit_load(builder, _emit_offset(builder, bias, i * LANES)) for i in range(vector_count)]] * TILE_ROWS
    terms = [VECTOR([-0.0] * LANES)] * TILE_ROWS
    one = make_constant(1.0)
    sums = _emit_product(builder, initial, weights, depth, _LANES_PER_ITERATION, emit_unit, (states, column_stride))
    for i, exponents in enumerate(zip(*sums, strict=True)):
        context = emit_load(builder, _emit_offset(builder, bias, (vector_count + i) * LANES))
        powers = _emit_powers(builder, exponents)
        keys = emit_quotients(builder, *([add(power, one) for power in powers] for add in (builder.fsub, builder.fadd)))
        terms = [emit_multiply_add(builder, context, *operands) for operands in zip(keys, terms, strict=True)]

    def emit_pair_sums(first: Any, second: Any, lane_count: int) -> Any:
        return builder.fadd(*(_emit_shuffle(builder, first, second, range(start, lane_count, 2)) for start in range(2)))

    while len(terms) > 1:  # Adding neighbouring lanes halves the vectors, until each row's sum is two lanes.
        terms = [emit_pair_sums(terms[i], terms[i + 1], 2 * LANES) for i in range(0, len(terms), 2)]
    totals = emit_pair_sums(terms[0], terms[0], LANES)
    totals = builder.fadd(totals, builder.load(scores, align=4, typ=totals.type))
    builder.store(totals, builder.bitcast(scores, totals.type.as_pointer()), align=4)


project_tile = _define_tile(_emit_projection, [2, TILE_ROWS])
advance_tile = _define_tile(_emit_step, [1, *range(2, TILE_ROWS + 1, 2)])
score_tile = _define_tile(_emit_scores, [1, 2, 3])


@extending.intrinsic
def split_directions(_: Any, state: Any, forward: Any, backward: Any) -> Any:
    """Store the forward and the backward lanes of the vector at `state`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        vector = emit_load(builder, args[0])
        for direction, pointer in enumerate(args[1:]):
            half = _emit_shuffle(builder, vector, vector, range(direction, LANES, 2))
            builder.store(half, builder.bitcast(pointer, half.type.as_pointer()), align=4)

    return types.none(state, forward, backward), emit


@extending.intrinsic
def swap_backward_lanes(_: Any, first: Any, second: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        vectors = [emit_load(builder, pointer) for pointer in args]
        emit_store(builder, args[0], _emit_blend(builder, *vectors))
        emit_store(builder, args[1], _emit_blend(builder, *reversed(vectors)))

    return types.none(first, second), emit
