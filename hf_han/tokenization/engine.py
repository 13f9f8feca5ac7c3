"""The calls that differ between tokenizers 0.x, which transformers requires, and 1.x."""

from collections.abc import Callable
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers

IS_VERSION_1 = hasattr(Tokenizer, "compile")


def compile_regex(pattern: str) -> Regex:
    """Return `pattern` as `Tokenizer.from_file` reads it from a file that tokenizers 0.x wrote."""
    return Regex(pattern, **{"syntax": "oniguruma"} if IS_VERSION_1 else {})


def compile_text_pipeline(normalizer: Any, pre_tokenizer: Any = None) -> Callable[[str], str]:
    """Return a function that normalizes a text. With a `pre_tokenizer`, it returns each word and a space.

    This is for 1.x, where a component runs only inside a tokenizer: the ids of this one are UTF-8 bytes.
    """
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    suffix = None if pre_tokenizer is None else " "
    tokenizer: Any = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True, end_of_word_suffix=suffix))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    encode = tokenizer.compile().encode
    return lambda text: bytes(encode(text).ids).decode()


def compile_normalizers(*steps: normalizers.Normalizer) -> Callable[[str], str]:
    """Return a function that applies `steps` to a text."""
    sequence = normalizers.Sequence([*steps])
    return compile_text_pipeline(sequence) if IS_VERSION_1 else sequence.normalize_str
