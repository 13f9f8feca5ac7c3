"""Register-tiled matrix multiplication for the kernels.

A matrix is `(pointer, row stride)`. The left operand also has a column stride, so swapping its strides transposes it.
The right operand also has a stride between the vectors of a row. Weights are packed in contiguous panels, one vector
wide, because a row stride such as 1,024 floats would map every access to a few cache sets.
"""

from typing import Any

from hf_han.kernels.jit import Pointer, cgutils, disable_loop_optimizations, extending, jit_helper, types
from hf_han.kernels.simd import LANES, emit_load, emit_multiply_add, emit_splat, emit_store

# Accumulators and operands must fit in the registers: 32 with AVX-512, 16 with AVX2 (and with NEON, used in pairs).
TILE_ROWS, _TILE_VECTORS = 6, (4 if LANES == 16 else 2)
_WIDE_TILE_ROWS = 4  # Rows in a tile of `_TILE_VECTORS + 1` vectors.
_ROWS_PER_CHUNK = 16 * TILE_ROWS

Matrix = tuple[Pointer, int]
Operand = tuple[Pointer, int, int]


def _emit_tile(builder: Any, row_count: int, vector_count: int, operands: list[list[Any]], depth: Any) -> None:
    out, addend, (left, left_row_stride, left_column_stride), (right, right_row_stride, right_vector_stride) = operands

    def emit_address(matrix: list[Any], row: Any, vector: int) -> Any:
        return builder.gep(matrix[0], [builder.add(builder.mul(matrix[1], row), depth.type(vector * LANES))])

    tile_indices = [(depth.type(row), vector) for row in range(row_count) for vector in range(vector_count)]
    initial = [emit_load(builder, emit_address(addend, *tile_index)) for tile_index in tile_indices]
    entry_block, loop_block, exit_block = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop_block)

    builder.position_at_end(loop_block)
    step, accumulators = builder.phi(depth.type), [builder.phi(value.type) for value in initial]
    right = builder.gep(right, [builder.mul(step, right_row_stride)])
    columns = [
        emit_load(builder, emit_address([right, right_vector_stride], depth.type(vector), 0))
        for vector in range(vector_count)
    ]
    left = builder.gep(left, [builder.mul(step, left_column_stride)])
    results: list[Any] = []
    for row in range(row_count):
        factor = emit_splat(builder, builder.load(emit_address([left, left_row_stride], depth.type(row), 0)))
        for column in columns:
            results.append(emit_multiply_add(builder, factor, column, accumulators[len(results)]))
    next_step = builder.add(step, depth.type(1))
    for phi, entry_value, loop_value in zip(
        [step, *accumulators], [depth.type(0), *initial], [next_step, *results], strict=True
    ):
        phi.add_incoming(entry_value, entry_block)
        phi.add_incoming(loop_value, loop_block)
    builder.cbranch(builder.icmp_signed("<", next_step, depth), loop_block, exit_block)

    builder.position_at_end(exit_block)
    for tile_index, result in zip(tile_indices, results, strict=True):
        emit_store(builder, emit_address(out, *tile_index), result)


@extending.intrinsic
def _multiply_tile(
    _: Any, out: Any, addend: Any, left: Any, right: Any, row_count: Any, vector_count: Any, depth: Any
) -> Any:
    """Dispatch to the micro-kernel that is specialised for `row_count` and `vector_count`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        operands = [cgutils.unpack_tuple(builder, matrix) for matrix in args[:4]]
        (row_count, vector_count, depth) = args[4:]
        exit_block = builder.append_basic_block()
        switch = builder.switch(
            builder.add(builder.mul(row_count, row_count.type(_TILE_VECTORS + 1)), vector_count), exit_block
        )
        for case_rows in range(1, TILE_ROWS + 1):
            for case_vectors in range(1, _TILE_VECTORS + 1 + (case_rows <= _WIDE_TILE_ROWS)):
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(case_rows * (_TILE_VECTORS + 1) + case_vectors, builder.block)
                _emit_tile(builder, case_rows, case_vectors, operands, depth)
                builder.branch(exit_block)
        builder.position_at_end(exit_block)

    return types.none(out, addend, left, right, types.intp, types.intp, types.intp), emit


@extending.intrinsic
def make_panel_operand(_: Any, pointer: Any, depth: Any) -> Any:
    """Return the right operand for a matrix of `depth` rows from `weight_layout.pack_panels`."""
    operand_type = types.Tuple([pointer, types.intp, types.intp])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = cgutils.intp_t(LANES)
        return context.make_tuple(builder, operand_type, [args[0], lanes, builder.mul(args[1], lanes)])

    return operand_type(pointer, types.intp), emit


@jit_helper
def matmul(
    out: Matrix, addend: Matrix, left: Operand, right: Operand, row_count: int, column_count: int, depth: int
) -> None:
    """Compute out = addend + left @ right. `column_count` must be a multiple of `LANES`, and `depth` at least 1.

    `addend` may be `out`, to accumulate, or have a row stride of 0, to add a bias.
    """
    disable_loop_optimizations()
    for chunk_start in range(0, row_count, _ROWS_PER_CHUNK):
        column, chunk_end = 0, min(chunk_start + _ROWS_PER_CHUNK, row_count)
        while column < column_count:
            vector_count = (column_count - column) // LANES
            if vector_count > _TILE_VECTORS + 1:  # Avoid a remainder of one vector, whose tile is load-bound.
                vector_count = _TILE_VECTORS + (chunk_end - chunk_start <= _WIDE_TILE_ROWS)
            tile_rows = TILE_ROWS if vector_count <= _TILE_VECTORS else _WIDE_TILE_ROWS
            for row in range(chunk_start, chunk_end, tile_rows):
                _multiply_tile(
                    (out[0] + (row * out[1] + column), out[1]),
                    (addend[0] + (row * addend[1] + column), addend[1]),
                    (left[0] + row * left[1], left[1], left[2]),
                    (right[0] + column // LANES * right[2], right[1], right[2]),
                    min(tile_rows, chunk_end - row),
                    vector_count,
                    depth,
                )
            column += vector_count * LANES
