"""Numba decorators and raw-pointer intrinsics for the CPU kernels. No other module imports `numba`.

Pointers need no reference counting and compile much faster than arrays. Nothing is bounds-checked: callers validate.
"""

import contextlib
import functools
import hashlib
import inspect
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

try:  # The `try` tells transformers that remote code can load without Numba.
    import numba
    from llvmlite import binding, ir
    from numba import extending, types
    from numba.core import caching, cgutils
except ImportError:
    raise
if numba.version_info.short < (0, 62):  # Its LLVM predates the opaque pointers that the intrinsics emit.
    raise ImportError(f"Numba {numba.__version__} is installed, and the kernels need 0.62 or later.")

__all__ = ["Pointer", "binding", "cgutils", "extending", "ir", "numba", "types"]

Pointer = Any
ALIGNMENT = 64  # Bytes in a cache line.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@functools.cache
def _hash_package_sources(path: Path) -> str:
    """Return a digest of the package of the module at `path`: `<package>/*.py`, or `<package>_*.py` in remote code."""
    prefix = "" if Path(__file__).stem == "jit" else f"{path.stem.partition('_')[0]}_"
    sources = sorted(path.parent.glob(f"{prefix}[a-z]*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class _KernelCache(caching.FunctionCache):
    """Numba checks only the file that defines a kernel, but the cached code includes helpers from other files."""

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        callees = (value.py_func for value in function.__globals__.values() if extending.is_jitted(value))
        paths = {Path(inspect.getfile(item)) for item in (jit_kernel, function, *callees)}
        self._source_digests = tuple(sorted({*map(_hash_package_sources, paths)}))

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        return super()._index_key(signature, codegen), self._source_digests

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Omit Numba's refresh of the context: a third of a second of imports that only the compiler needs."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def jit_kernel(function: Callable) -> Callable:
    """Compile a function that Python calls. It releases the GIL, and cannot create arrays."""
    kernel = numba.njit(function, nogil=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # If no cache directory is writable, each process compiles the kernel.
        kernel._cache = _KernelCache(function)  # `cache=True` does the same with `FunctionCache`.
    return kernel


def bind_kernel(kernel: Any, constants: tuple, examples: tuple) -> Callable:
    """Return `kernel` bound to its first arguments. The others must have the types of `examples`: none is checked.

    Numba's dispatcher takes a tenth of a microsecond to find the type of each array.
    """
    return functools.partial(kernel.compile(tuple(map(numba.typeof, (*constants, *examples)))), *constants)


def jit_helper(function: Callable) -> Callable:
    """Compile a function that only kernels call. It is cached as part of each caller."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


@extending.intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous `array`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@extending.intrinsic
def align_pointer(_: Any, pointer: Any) -> Any:
    """Round `pointer` up to a multiple of `ALIGNMENT`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        address = builder.ptrtoint(args[0], cgutils.intp_t)
        rounded = builder.and_(builder.add(address, address.type(ALIGNMENT - 1)), address.type(-ALIGNMENT))
        return builder.inttoptr(rounded, args[0].type)

    return pointer(pointer), emit


@extending.intrinsic
def cast_address(_: Any, address: Any, dtype: Any) -> Any:
    """Cast an integer `address` to a pointer to `dtype`."""
    pointer_type = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer_type))

    return pointer_type(address, dtype), emit


@extending.intrinsic
def view_array(_: Any, pointer: Any, shape: Any) -> Any:
    """Return the contiguous array at `pointer`. Unlike `numba.carray`, it needs no reference counting."""
    array_type, shape_type = types.Array(pointer.dtype, len(shape), "C"), types.UniTuple(types.intp, len(shape))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array, sizes = context.make_array(array_type)(context, builder), cgutils.unpack_tuple(builder, args[1])
        strides = [cgutils.intp_t(pointer.dtype.bitwidth // 8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        context.populate_array(array, data=args[0], shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return array_type(pointer, shape_type), emit


@extending.intrinsic
def copy_elements(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *args, itemsize=target.dtype.bitwidth // 8)

    return types.none(target, source, types.intp), emit


@extending.intrinsic
def allocate_memory(_: Any, byte_count: Any) -> Any:
    """Return the address from C's `malloc`, which is 0 on failure. It is far quicker than an allocation in Python."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        signature = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t])
        pointer = builder.call(cgutils.get_or_insert_function(builder.module, signature, "malloc"), args)
        return builder.ptrtoint(pointer, cgutils.intp_t)

    return types.intp(types.intp), emit


@extending.intrinsic
def free_memory(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(builder.module, signature, "free")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t)])

    return types.none(types.intp), emit


@extending.intrinsic
def order_memory(_: Any) -> Any:
    """An acquire-release fence, around a flag that publishes data to other threads. It costs nothing on x86."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        builder.fence("acq_rel")

    return types.none(), emit


def emit_prefetch(builder: Any, pointer: Any, cache_level: int) -> None:
    read_access, locality, data_cache = (cgutils.int32_t(value) for value in (0, 4 - cache_level, 1))
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), read_access, locality, data_cache])


@extending.intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Prefetch the cache line at `pointer`. An invalid address does not fault."""
    return types.none(pointer), lambda _, builder, __, args: emit_prefetch(builder, args[0], cache_level=2)


@extending.intrinsic
def disable_loop_optimizations(_: Any) -> Any:
    """Keep LLVM from unrolling and vectorising the calling function, whose vectors are explicit. It compiles faster."""
    return types.none(), lambda _, builder, *__: builder.function.attributes.add("optsize")


def define_operator(
    operation: Callable, infer_type: Callable[[Any, Any], Any], *operand_types: tuple[Any, Any], emit: Callable
) -> None:
    """Register typing and lowering for a binary operator. Unlike `overload`, this compiles no function per use."""
    extending.type_callable(operation)(lambda _: lambda left, right: infer_type(left, right))
    for pair in operand_types:
        extending.lower_builtin(operation, *pair)(emit)


define_operator(
    operator.add,
    lambda pointer, count: (
        pointer if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer) else None
    ),
    (types.CPointer, types.Integer),
    emit=lambda context, builder, signature, args: builder.gep(
        args[0], [context.cast(builder, args[1], signature.args[1], types.intp)]
    ),
)
