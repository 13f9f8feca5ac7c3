"""The rules of format 1: NFC and whole words. Saved tokenizers are recognised by these exact Oniguruma patterns."""

from tokenizers import Tokenizer, models, normalizers

from hf_han.tokenization.engine import compile_regex
from hf_han.tokenization.rules import (
    ABBREVIATIONS,
    MARKER,
    MAX_CLOSERS,
    MAX_REPEAT,
    UNK,
    CharacterClasses,
    build_sentence_normalizers,
    build_word_splitter,
    build_wordpiece_model,
)

_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30fc}\x{ff70}\x{ff9e}\x{ff9f}"
V1_CLASSES = CharacterClasses(
    separator=r"[\s\p{Cc}\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}-\x{2069}\x{feff}]",
    letter=rf"[\p{{L}}\p{{N}}_&&[^{_CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]]",
    mark=r"[\p{M}\x{ad}\x{200c}\x{200d}\x{1f3fb}-\x{1f3ff}\x{e0020}-\x{e007f}]",
    ideograph=rf"[{_CJK}&&\p{{L}}]",
)


def build_v1_character_normalizers() -> list[normalizers.Normalizer]:
    return [normalizers.Replace("İ", "i"), normalizers.Replace("’", "'"), normalizers.Lowercase()]


def _build_boundary_pattern() -> str:
    separator, letter, mark, lowercase_letter, ideograph, _, _, terminator, fullwidth_terminator, closer = V1_CLASSES
    abbreviated = rf"(?<![{letter}{mark}'])(?:[{lowercase_letter}&&[^i]]|{'|'.join(ABBREVIATIONS)})\."
    closers = f"(?>{closer}{{0,{MAX_CLOSERS}}})"
    return (
        rf"{terminator}(?<!{abbreviated}){closers}(?=[{separator}{ideograph}])\K|"
        rf"{fullwidth_terminator}{closers}(?![{terminator}{fullwidth_terminator}{mark}])\K|"
        rf"<br ?/?>|\n[ \t\r]{{0,{MAX_REPEAT}}}\n|\x{{2029}}"
    )


def _build_normalizer(sentence_normalizers: list[normalizers.Normalizer]) -> normalizers.Normalizer:
    return normalizers.Sequence([normalizers.NFC(), *build_v1_character_normalizers(), *sentence_normalizers])


def build_v1_backend(words: list[str]) -> Tokenizer:
    """Return a format 1 tokenizer. `words` is the vocabulary in id order, starting with `SPECIAL_TOKENS`."""
    backend = Tokenizer(models.WordLevel({word: word_id for word_id, word in enumerate(words)}, UNK))
    backend.normalizer = _build_normalizer(
        [normalizers.Replace(compile_regex(_build_boundary_pattern()), f" {MARKER} ")]
    )
    word_character, non_separator = f"[{V1_CLASSES.letter}{V1_CLASSES.mark}]", f"[^{V1_CLASSES.separator}]"
    backend.pre_tokenizer = build_word_splitter(V1_CLASSES, word_character, non_separator)
    return backend


def build_portable_normalizer() -> normalizers.Normalizer:
    """Return the rules of format 1 without the patterns that only Oniguruma reads correctly."""
    return _build_normalizer(build_sentence_normalizers(V1_CLASSES, non_starters=""))


def convert_to_portable(backend: Tokenizer) -> Tokenizer:
    """Return a copy of a format 1 `backend` that has the same tokens and sentences on every engine."""
    backend = Tokenizer.from_str(backend.to_str())
    backend.normalizer = build_portable_normalizer()
    # JavaScript ignores the `unk_token` of `WordLevel`. Without continuations, WordPiece is equivalent.
    backend.model = build_wordpiece_model(backend.get_vocab(with_added_tokens=False))
    return backend
