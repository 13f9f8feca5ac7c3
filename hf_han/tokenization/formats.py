"""The two formats of `tokenizer.json`, and what the Numba encoder needs to know of each."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

from tokenizers import Tokenizer, models, normalizers

from hf_han.core.texts import replace_surrogates
from hf_han.tokenization.cleanup import TRIGGER, clean_text
from hf_han.tokenization.engine import compile_normalizers
from hf_han.tokenization.rules import (
    NON_STARTERS,
    SPECIAL_TOKENS,
    CharacterClasses,
    build_backend,
    build_character_normalizers,
)
from hf_han.tokenization.rules_v1 import V1_CLASSES, build_v1_backend, build_v1_character_normalizers

_compile_nfc = functools.cache(lambda: compile_normalizers(normalizers.NFC()))


class TokenizerFormat(NamedTuple):
    version: int
    build_backend: Callable[[list[str]], Tokenizer]
    classes: CharacterClasses
    non_starters: str
    build_character_normalizers: Callable[[], list[normalizers.Normalizer]]
    # The normalizers that precede those. They change no text that is in `normal_form` and has no `cleanup_trigger`.
    clean_text: Callable[[str], str]
    normal_form: Literal["NFC", "NFKC"]
    cleanup_trigger: str


def _normalize_nfc(text: str) -> str:
    return _compile_nfc()(replace_surrogates(text))


FORMATS = (
    TokenizerFormat(
        1, build_v1_backend, V1_CLASSES, "", build_v1_character_normalizers, _normalize_nfc, "NFC", r"[^\s\S]"
    ),
    TokenizerFormat(
        2, build_backend, CharacterClasses(), NON_STARTERS, build_character_normalizers, clean_text, "NFKC", TRIGGER
    ),
)


def serialize_rules(backend: Tokenizer) -> tuple:
    return tuple(None if step is None else step.__getstate__() for step in (backend.normalizer, backend.pre_tokenizer))


@functools.cache
def _serialize_standard_rules(tokenizer_format: TokenizerFormat) -> tuple:
    return serialize_rules(tokenizer_format.build_backend([*SPECIAL_TOKENS]))


def find_format(backend: Tokenizer) -> TokenizerFormat | None:
    """Return the format whose rules `backend` has, or None if they were modified."""
    rules = serialize_rules(backend)
    # Building a format's rules takes milliseconds, so the likely one is tried first.
    candidates = FORMATS if isinstance(backend.model, models.WordLevel) else reversed(FORMATS)
    return next((candidate for candidate in candidates if _serialize_standard_rules(candidate) == rules), None)
