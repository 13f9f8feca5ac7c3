"""The 64-bit key of a word: the sum of its lower-case code points, each times a random weight for its position.

A sum can be computed in vector lanes, and gives the key of a prefix by subtraction. Keys are odd, so none is zero.
"""

import codecs
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_han.core.ragged import compute_offsets, concatenate_ranges
from hf_han.kernels.jit import cgutils, extending, ir, types

ONE = np.uint64(1)
POSITION_WEIGHTS = np.random.default_rng(0).integers(2**64, size=256, dtype=np.uint64)  # More than `MAX_WORD_LENGTH`.
ASCII_RUN_LENGTH = 16


def to_code_points(text: str) -> np.ndarray:
    return np.frombuffer(codecs.utf_32_le_encode(text, "surrogatepass")[0], np.uint32)


def hash_words(words: Sequence[str]) -> np.ndarray:
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    terms = to_code_points("".join(words)) * POSITION_WEIGHTS.take(concatenate_ranges(0, lengths), mode="wrap")
    return np.diff(np.insert(terms.cumsum(), 0, 0)[compute_offsets(lengths)]) | ONE


@extending.intrinsic
def hash_ascii_letters(_: Any, codes: Any) -> Any:
    """Return the number of ASCII letters that the next `ASCII_RUN_LENGTH` `codes` start with, and their weighted sum.

    It has no branch, where a loop would mispredict the end of nearly every word.
    """
    result_type = types.Tuple([types.intp, types.uint64])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), ASCII_RUN_LENGTH) for bits in (32, 64))
        mask_type = ir.IntType(ASCII_RUN_LENGTH)
        lowercase = builder.or_(builder.load(args[0], align=4, typ=narrow), narrow(ord("a") - ord("A")))
        is_letter = builder.icmp_unsigned("<", builder.sub(lowercase, narrow(ord("a"))), narrow(26))
        length = builder.cttz(builder.not_(builder.bitcast(is_letter, mask_type)), cgutils.false_bit)
        lengths = builder.insert_element(narrow(None), builder.zext(length, narrow.element), cgutils.int32_t(0))
        lengths = builder.shuffle_vector(lengths, lengths, narrow(0))
        is_inside = builder.icmp_signed("<", narrow([*range(ASCII_RUN_LENGTH)]), lengths)
        letters = builder.zext(builder.select(is_inside, lowercase, narrow(0)), wide)
        terms = builder.mul(letters, wide(POSITION_WEIGHTS[:ASCII_RUN_LENGTH].view(np.int64).tolist()))
        name = f"llvm.vector.reduce.add.v{ASCII_RUN_LENGTH}i64"
        add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(wide.element, [wide]), name)
        return context.make_tuple(
            builder, result_type, [builder.zext(length, cgutils.intp_t), builder.call(add, [terms])]
        )

    return result_type(codes), emit
