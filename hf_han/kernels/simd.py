"""Explicit float32 vectors for Numba. LLVM lowers them to AVX-512, AVX2 or NEON."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hf_han.kernels.jit import binding, cgutils, define_operator, extending, ir, numba, types

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512dq" in _FEATURES else 8
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_IS_X86 = binding.get_process_triple().startswith("x86_64")
_HAS_AVX512 = _IS_X86 and LANES == 16
_FMA_FLAGS = ("contract",)

# tanh(x) is x (c + P(x^2) / Q(x^2)) within 2e-6: a minimax fit on [-7, 7]. Highest power first, after Q's leading 1.
_TANH_LIMIT = 7.0
_TANH_C = 0.02760793402301174
_TANH_P = (11.908812784564903, 775.7116918382884, 6830.923583502408)
_TANH_Q = (148.02988787258906, 3205.7435934373775, 7024.896766518022)
# 2^f within a relative 1e-7: a minimax fit on [0, 1] that is exact at both ends. Highest power first.
_EXP2_POLYNOMIAL = (0.00187931862, 0.00899099516, 0.0558186759, 0.240159271, 0.693151739, 1.0)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class _Vector(types.Type):
    """A register of `LANES` floats. A scalar operand is broadcast to every lane."""


_vector = _Vector(f"{__name__}.vector")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def emit_load(builder: Any, pointer: Any) -> Any:
    return builder.load(pointer, align=4, typ=VECTOR)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(VECTOR(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(cgutils.int32_t, LANES)(None))


def emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FMA_FLAGS), addend, flags=_FMA_FLAGS)


def _emit_broadcast(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    return (
        value if numba_type == _vector else emit_splat(builder, context.cast(builder, value, numba_type, types.float32))
    )


def make_constant(value: float) -> Any:
    return VECTOR([value] * LANES)


def emit_clamp(builder: Any, value: Any, comparison: str, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)


def _emit_tanh(builder: Any, x: Any, scale: float, offset: float) -> Any:
    """Return offset + scale * tanh(scale * x), with `scale` folded into the coefficients."""
    p = [make_constant(c / scale ** (2 * power)) for power, c in enumerate(_TANH_P)]
    q = [make_constant(c / scale ** (2 * power + 2)) for power, c in enumerate(_TANH_Q)]
    x = emit_clamp(builder, x, ">", make_constant(_TANH_LIMIT / scale))
    x = emit_clamp(builder, x, "<", make_constant(-_TANH_LIMIT / scale))
    square = builder.fmul(x, x)
    numerator, denominator = p[0], builder.fadd(square, q[0])
    for p_term, q_term in zip(p[1:], q[1:], strict=True):
        numerator = emit_multiply_add(builder, numerator, square, p_term)
        denominator = emit_multiply_add(builder, denominator, square, q_term)
    factor = builder.fadd(builder.fdiv(numerator, denominator), make_constant(_TANH_C * scale**2))
    return emit_multiply_add(builder, x, factor, make_constant(offset)) if offset else builder.fmul(x, factor)


def _emit_avx512_call(builder: Any, name: str, *operands: Any) -> Any:
    arguments = [*operands, VECTOR(None), ir.IntType(LANES)(-1)]  # No mask.
    arguments += [cgutils.int32_t(4)] * name.startswith("mask")  # The current rounding mode.
    signature = ir.FunctionType(VECTOR, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.avx512.{name}.ps.512")
    return builder.call(function, arguments)


def _emit_barriers(builder: Any, values: Sequence[Any]) -> list[Any]:
    """Keep the order in which `values` are computed. LLVM would finish one dependency chain before the next."""
    signature = ir.FunctionType(VECTOR, [VECTOR])
    return [builder.asm(signature, "", "=v,0", [value], True) if _HAS_AVX512 else value for value in values]


def emit_quotients(builder: Any, numerators: Sequence[Any], denominators: Sequence[Any]) -> list[Any]:
    """An AVX-512 division takes as long as 22 multiplications, so refine an estimate by one Newton step there."""
    if not _HAS_AVX512:
        return [builder.fdiv(*pair) for pair in zip(numerators, denominators, strict=True)]
    estimates = _emit_barriers(builder, [_emit_avx512_call(builder, "rcp14", value) for value in denominators])
    quotients = _emit_barriers(builder, [builder.fmul(*pair) for pair in zip(numerators, estimates, strict=True)])
    residuals = [
        emit_multiply_add(builder, builder.fneg(denominator), *pair)
        for denominator, *pair in zip(denominators, quotients, numerators, strict=True)
    ]
    operands = zip(_emit_barriers(builder, residuals), estimates, quotients, strict=True)
    return [emit_multiply_add(builder, *triple) for triple in operands]


def emit_exp2s(builder: Any, values: Sequence[Any]) -> list[Any]:
    """Return 2^x for each x < 127 of `values`, as 2^floor(x) 2^f.

    The operations of the values alternate, because one value's are a chain that is too long to be reordered.
    """
    if _HAS_AVX512:
        fractions = [_emit_avx512_call(builder, "mask.reduce", x, cgutils.int32_t(9)) for x in values]  # 9 rounds down.
    else:
        # The addition rounds, and leaves the biased exponent in the lowest bits. At the clamp, that encodes zero.
        rounder = make_constant(2.0**_MANTISSA_BITS + _EXPONENT_BIAS)
        values = [emit_clamp(builder, x, "<", make_constant(0.5 - _EXPONENT_BIAS)) for x in values]
        floors = [builder.fadd(builder.fsub(x, make_constant(0.5)), rounder) for x in values]
        fractions = [builder.fsub(x, builder.fsub(floor, rounder)) for x, floor in zip(values, floors, strict=True)]
    sums = [make_constant(_EXP2_POLYNOMIAL[0])] * len(values)
    for term in map(make_constant, _EXP2_POLYNOMIAL[1:]):
        sums = [emit_multiply_add(builder, *pair, term) for pair in zip(sums, fractions, strict=True)]
        sums = _emit_barriers(builder, sums)
    if _HAS_AVX512:
        return [_emit_avx512_call(builder, "mask.scalef", *pair) for pair in zip(sums, values, strict=True)]
    integers = ir.VectorType(cgutils.int32_t, LANES)
    powers = [builder.shl(builder.bitcast(floor, integers), integers([_MANTISSA_BITS] * LANES)) for floor in floors]
    return [builder.fmul(value, builder.bitcast(power, VECTOR)) for value, power in zip(sums, powers, strict=True)]


@extending.intrinsic
def tanh(_: Any, x: Any) -> Any:
    return _vector(_vector), lambda _, builder, __, args: _emit_tanh(builder, args[0], 1.0, 0.0)


@extending.intrinsic
def sigmoid(_: Any, x: Any) -> Any:
    return _vector(_vector), lambda _, builder, __, args: _emit_tanh(builder, args[0], 0.5, 0.5)


@extending.intrinsic
def exp(_: Any, x: Any) -> Any:
    """Return e^x for x < 88."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return emit_exp2s(builder, [builder.fmul(args[0], make_constant(math.log2(math.e)))])[0]

    return _vector(_vector), emit


@extending.intrinsic
def zero_vector(_: Any) -> Any:
    return _vector(), lambda *_: make_constant(0.0)


@extending.intrinsic
def load(_: Any, pointer: Any) -> Any:
    return _vector(pointer), lambda _, builder, __, args: emit_load(builder, args[0])


@extending.intrinsic
def store(_: Any, pointer: Any, value: Any) -> Any:
    return types.none(pointer, _vector), lambda _, builder, __, args: emit_store(builder, *args)


@extending.intrinsic
def accumulate(_: Any, pointer: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        emit_store(builder, args[0], builder.fadd(emit_load(builder, args[0]), args[1], flags=_FMA_FLAGS))

    return types.none(pointer, _vector), emit


@extending.intrinsic
def reduce_add(_: Any, value: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), VECTOR])
        add = cgutils.get_or_insert_function(builder.module, signature, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float32(_vector), emit


@extending.intrinsic
def reduce_max(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        name, signature = f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FunctionType(ir.FloatType(), [VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, fastmath=("nnan",))

    return types.float32(_vector), emit


@extending.intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), lambda _, builder, __, args: emit_clamp(builder, args[0], "<", args[1])


@extending.intrinsic
def equal(_: Any, left: Any, right: Any) -> Any:
    """Return 1 in each lane where `left` equals `right`, else 0."""
    return _vector(_vector, _vector), lambda _, builder, __, args: builder.uitofp(
        builder.fcmp_ordered("==", *args), VECTOR
    )


@extending.intrinsic
def pad_to_lanes(_: Any, count: Any) -> Any:
    """Round `count` up to a multiple of `LANES`, inside a kernel."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.and_(builder.add(args[0], cgutils.intp_t(LANES - 1)), cgutils.intp_t(-LANES))

    return types.intp(types.intp), emit


def _emit_mxcsr_access(builder: Any, instruction: str, stack_slot: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{instruction}")
    builder.call(function, [builder.bitcast(stack_slot, cgutils.voidptr_t)])


@extending.intrinsic
def flush_denormals(_: Any, flush: Any) -> Any:
    """Set this thread's flush-to-zero and denormals-are-zero flags; return their previous state. A no-op on Arm."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if not _IS_X86:
            return args[0]
        flags, stack_slot = cgutils.int32_t(0x8040), cgutils.alloca_once(builder, cgutils.int32_t)
        _emit_mxcsr_access(builder, "stmxcsr", stack_slot)
        previous = builder.load(stack_slot)
        builder.store(
            builder.select(args[0], builder.or_(previous, flags), builder.and_(previous, builder.not_(flags))),
            stack_slot,
        )
        _emit_mxcsr_access(builder, "ldmxcsr", stack_slot)
        return builder.icmp_unsigned("==", builder.and_(previous, flags), flags)

    return types.boolean(types.boolean), emit


def _define_arithmetic(operation: Callable, instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (_emit_broadcast(context, builder, *pair) for pair in zip(signature.args, args, strict=True))
        return getattr(builder, instruction)(left, right, flags=_FMA_FLAGS)

    operand_types = (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)
    define_operator(
        operation, lambda left, right: _vector if _vector in (left, right) else None, *operand_types, emit=emit
    )


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
