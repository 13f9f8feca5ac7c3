"""Word and sentence segmentation rules. They are saved in `tokenizer.json`, which is the reference for every encoder.

Three engines must read the patterns alike: Oniguruma (tokenizers 0.x), fancy-regex (1.x) and JavaScript. So they use
no script properties, nested classes, flags, atomic groups or `\\K`, and each lookbehind is flat and has a fixed length.
The patterns here match normalized lower-case text. Every quantifier is bounded, so time is linear.
"""

import itertools
from typing import NamedTuple

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from hf_han.tokenization.cleanup import build_cleanup_normalizers
from hf_han.tokenization.engine import compile_regex

PAD, UNK, MARKER = SPECIAL_TOKENS = "<pad>", "<unk>", "<sssss>"  # In the order of their ids.
MARKER_ID = SPECIAL_TOKENS.index(MARKER)
CONTINUATION_PREFIX = "##"
MAX_REPEAT = 99
MAX_WORD_LENGTH = 2 + 2 * MAX_REPEAT  # A flag with joined symbols.
MAX_CLOSERS = 3
NON_STARTERS = ",.:;)"  # As in a spaced ellipsis or an emoticon, these stay with the previous sentence.
ABBREVIATIONS = (
    *("mr", "mrs", "ms", "dr", "prof", "sr", "jr", "st", "mt", "rev", "gov", "sen", "rep", "gen", "col", "capt", "lt"),
    *("sgt", "vs", "cf", "eg", "ie", "approx", "dept", "inc", "corp", "ltd", "bros", "vol", "pp", "fig", "ave", "blvd"),
    *("jan", "feb", "apr", "aug", "sep", "sept", "oct", "nov", "dec"),
)

# One-to-one replacements after lower-casing. Upper case does not distinguish a dotless i or a final sigma.
FOLDED_CHARACTERS = {"’": "'", "ı": "i", "ς": "σ"}

_IDEOGRAPHS = (
    r"\x{3005}-\x{3007}\x{3041}-\x{3096}\x{309d}-\x{309f}\x{30a1}-\x{30fa}\x{30fc}-\x{30ff}\x{31f0}-\x{31ff}"
    r"\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{1b000}-\x{1b16f}\x{20000}-\x{3ffff}"
)
_THAI_LAO_MYANMAR_KHMER = r"\x{e00}-\x{eff}\x{1000}-\x{109f}\x{1780}-\x{17ff}"
# Every category but letters, numbers and connectors such as `_`.
_NON_LETTERS = r"\p{M}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}\p{S}\p{Z}\p{C}"
_SEPARATORS = r"\p{Z}\p{Cc}"


class CharacterClasses(NamedTuple):
    """Patterns that match one character. The defaults are those of format 2."""

    separator: str = f"[{_SEPARATORS}]"
    letter: str = f"[^{_NON_LETTERS}{_IDEOGRAPHS}{_THAI_LAO_MYANMAR_KHMER}]"
    mark: str = r"[\p{M}\x{200d}\x{1f3fb}-\x{1f3ff}]"  # Combining marks, the joiner and skin tones.
    lowercase_letter: str = r"[\p{Ll}]"
    ideograph: str = f"[{_IDEOGRAPHS}]"
    symbol: str = r"[\p{So}]"
    regional_indicator: str = r"[\x{1f1e6}-\x{1f1ff}]"
    terminator: str = "[.!?…‼⁉։؟۔।॥።]"
    fullwidth_terminator: str = "[。！？｡]"
    closer: str = r"""[)\]}"'”»›」』）】》]"""


def build_character_normalizers() -> list[normalizers.Normalizer]:
    """Return the one-to-one character normalizers. `Lowercase` alone would map İ to two code points."""
    replacements = itertools.starmap(normalizers.Replace, FOLDED_CHARACTERS.items())
    return [normalizers.Replace("İ", "i"), normalizers.Lowercase(), *replacements]


def find_word_characters(characters: str) -> set[str]:
    """Return those of the `characters` that can be inside a word of several characters."""
    classes = CharacterClasses()
    remover = normalizers.Replace(compile_regex(f"{classes.letter}|{classes.mark}|'"), "")
    return set(characters).difference(remover.normalize_str(characters))


def build_sentence_normalizers(classes: CharacterClasses, non_starters: str) -> list[normalizers.Normalizer]:
    """Return the normalizers that insert `MARKER` at each sentence boundary of lower-case text.

    A terminator ends no sentence before a space and one of `non_starters`.
    """
    names_by_length = {1: [r"[^\P{Ll}i]"]}  # An initial.
    for name in ABBREVIATIONS:
        names_by_length.setdefault(len(name), []).append(name)
    abbreviations = "|".join(
        rf"(?<=(?:{'|'.join(names)})\.)(?<!(?:{classes.letter}|{classes.mark}|')[\s\S]{{{length + 1}}})"
        for length, names in names_by_length.items()
    )

    def match_after(terminator: str, closer_counts: range) -> str:
        return "(?:" + "|".join(f"(?<={terminator}{classes.closer * count})" for count in closer_counts) + ")"

    terminator, fullwidth, closer = classes.terminator, classes.fullwidth_terminator, classes.closer
    is_start = f"(?! [{non_starters}])" if non_starters else ""
    sentence_end = (
        f"(?<={terminator}|{fullwidth}|{closer})(?! {MARKER})(?:"
        f"{match_after(terminator, range(MAX_CLOSERS + 1))}(?={classes.separator}|{classes.ideograph}){is_start}|"
        f"(?:{match_after(fullwidth, range(MAX_CLOSERS))}(?!{closer})|(?<={fullwidth}{closer * MAX_CLOSERS}))"
        f"(?!{terminator}|{fullwidth}|{classes.mark}))"
    )
    placeholder = "D"  # For the dot of an abbreviation. The text has no upper case.
    return [
        normalizers.Replace(compile_regex(rf"<br ?/?>|\n[ \t\r]{{0,{MAX_REPEAT}}}\n|\x{{2029}}"), f" {MARKER} "),
        normalizers.Replace(compile_regex(rf"\.(?:{abbreviations})"), placeholder),
        normalizers.Replace(compile_regex(sentence_end), f" {MARKER} "),
        normalizers.Replace(placeholder, "."),
    ]


def build_word_splitter(classes: CharacterClasses, word_character: str, non_separator: str) -> pre_tokenizers.Split:
    letter, repeat = classes.letter, f"{{0,{MAX_REPEAT}}}"
    word = rf"{letter}(?:{word_character}|'(?={letter})|(?<=[0-9])[.,](?=[0-9])){repeat}"
    suffix = rf"(?:\x{{200d}}{classes.symbol}|{classes.mark}){repeat}"
    pattern = f"{word}|{MARKER}|(?:{classes.regional_indicator}{{2}}|{non_separator}){suffix}"
    return pre_tokenizers.Split(compile_regex(pattern), "removed", invert=True)


def build_wordpiece_model(vocabulary: dict[str, int]) -> models.WordPiece:
    return models.WordPiece(
        vocabulary,
        unk_token=UNK,
        continuing_subword_prefix=CONTINUATION_PREFIX,
        max_input_chars_per_word=MAX_WORD_LENGTH,
    )


def build_backend(tokens: list[str]) -> Tokenizer:
    """Return a format 2 tokenizer. `tokens` is the vocabulary in id order, starting with `SPECIAL_TOKENS`."""
    classes = CharacterClasses()
    backend = Tokenizer(build_wordpiece_model({token: token_id for token_id, token in enumerate(tokens)}))
    backend.normalizer = normalizers.Sequence(
        [
            *build_cleanup_normalizers(),
            *build_character_normalizers(),
            *build_sentence_normalizers(classes, NON_STARTERS),
        ]
    )
    backend.pre_tokenizer = build_word_splitter(classes, f"{classes.letter}|{classes.mark}", f"[^{_SEPARATORS}]")
    backend.decoder = decoders.WordPiece(CONTINUATION_PREFIX, cleanup=False)
    return backend
