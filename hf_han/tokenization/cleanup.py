"""The first normalizers of format 2: remove markup, decode entities, drop invisible characters and apply NFKC.

Plain text passes through them unchanged. See `rules.py` for the regular expression syntax that they may use.
"""

import functools
import html
import re
import unicodedata
from collections.abc import Callable, Iterable
from html.entities import html5

from tokenizers import normalizers

from hf_han.core.texts import replace_surrogates
from hf_han.tokenization.engine import compile_normalizers, compile_regex

_BLOCK_ELEMENTS = (
    "address article aside blockquote body br caption center dd details dialog div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 head header hr html legend li main menu nav ol option p pre section summary table "
    "tbody td textarea tfoot th thead title tr ul"
)
_INLINE_ELEMENTS = (
    "a abbr acronym b bdi bdo big blink cite code data del dfn em font i ins kbd mark nobr q s samp small span strike "
    "strong sub sup time tt u var wbr"
)
_EMBEDDED_ELEMENTS = (
    "area audio base button canvas col colgroup embed iframe img input label link map meta noscript object picture "
    "script select source style svg video xml"
)
_BOOLEAN_ATTRIBUTES = "async checked controls defer disabled hidden itemscope noshade nowrap open required selected"
_MAX_HIDDEN_LENGTH = 100_000  # Of a comment, a script or a style sheet. Oniguruma allows no higher bound.

# The soft hyphen, zero-width characters, direction marks, variation selectors and tag characters.
_INVISIBLE = (
    r"\x{ad}\x{34f}\x{61c}\x{180b}-\x{180f}\x{200b}\x{200c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}-\x{206f}"
    r"\x{fe00}-\x{fe0f}\x{feff}\x{fff9}-\x{fffb}\x{e0000}-\x{e01ef}"
)
# NFKC maps these only in recent versions of Unicode, so the engines disagree about them.
_UNSTABLE = (
    r"\x{32ff}\x{a7f1}-\x{a7f4}\x{ab69}\x{10781}-\x{107ba}\x{1ccd6}-\x{1ccf9}\x{1e030}-\x{1e06d}\x{1f16c}"
    r"\x{1fbf0}-\x{1fbf9}"
)
# A text in NFKC that has none of these characters needs no cleanup.
TRIGGER = rf"[<&\x{{307}}\x{{200d}}{_INVISIBLE}{_UNSTABLE}]"
_TRIGGER = re.compile(re.sub(r"\\x{(\w+)}", lambda match: chr(int(match[1], 16)), TRIGGER))

# `tokenizer.json` cannot compute a character from its number, so each of these costs a pass over the text.
_ENTITY_CHARACTERS = (
    "\t\n\r !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~\xa0¡¢£¥§©«\xad®°±²³´µ¶·º»¼½¾¿×÷ßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿğıœşšž"
    "\u2002\u2003\u2009\u200a\u200b\u200c\u200d\u200e\u200f\u202f\ufeff\ufe0f\u034f‐‑–—‘’‚“”„•…€™←→−≤≥★♥❤"
)
_EQUIVALENTS = {"İ": "ı", "´": "'", "’": "'", "\t": " ", "\r": " "}
_EQUIVALENTS |= dict.fromkeys("\xa0\u2002\u2003\u2009\u200a\u202f", " ")
_EQUIVALENTS |= dict.fromkeys("\u200b\u200c\u200e\u200f\ufeff\ufe0f\u034f", "\xad")
_FULLWIDTH_OFFSET = ord("＆") - ord("&")
ENTITY = re.compile("&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,15});")
MAX_ENTITY_LENGTH = 18
EXCLAMATION_FOLLOWERS = """！？!?。)]"'”」』）】》"""  # A full-width ! or ? gets a space before any other character.
_NUMERIC_ENTITY = "&#(?:[0-9]{1,7}|[xX][0-9a-fA-F]{1,6});"
# The sentence rules read a plain <br> themselves.
_MARKUP_START = re.compile(r"<(?!br ?/?>)(?:[!?]|/?[a-zA-Z][a-zA-Z0-9:_.-]*[ \t\r\n/>])")


def _ignore_case(names: str) -> str:
    """Return a pattern for any of the space-separated `names`. The engines disagree about the flag `(?i)`."""
    return "(?:" + re.sub("[a-z]", lambda match: f"[{match[0]}{match[0].upper()}]", names).replace(" ", "|") + ")"


def _list_markup_rules() -> list[tuple[str, str]]:
    """Return patterns and their replacements.

    A match attempt ends at the next `<`, or at the next opening delimiter of a hidden range, so time is linear.
    """
    space, name = r"[ \t\r\n]", "[a-zA-Z][a-zA-Z0-9:_.-]*"
    value = rf"""{space}*={space}*(?:"[^"<]*"|'[^'<]*'|[^ \t\r\n"'<>]+)"""
    # The first attribute has a value or is a known one, so `a<b and c>d` is not a tag.
    attributes = f"{space}+(?:{name}{value}|{_ignore_case(_BOOLEAN_ATTRIBUTES)})(?:{space}+{name}(?:{value})?)*"
    # Mail programs write malformed attributes, but prose has neither a quoted value nor `data-` in such a position.
    loose_end = rf"""{space}(?=[^<>]*>)[^<>]*?(?:=["']|data-)[^<>]*>"""
    tag_end = f"(?:(?:{attributes})?{space}*/?>|{loose_end})"

    delimiters = [("<!--(?!>)", "-->")]
    delimiters += [(f"<{element}[ \\t\\r\\n>]", f"</{element}>") for element in map(_ignore_case, ("script", "style"))]
    hidden = "|".join(rf"{start}(?:(?!{start})[\s\S]){{0,{_MAX_HIDDEN_LENGTH}}}?{end}" for start, end in delimiters)
    office_element = "[a-z][a-z0-9]{0,2}:[a-zA-Z]+"  # Such as <o:p>.
    other_tags = (
        f"</?(?:{_ignore_case(_EMBEDDED_ELEMENTS)}|{office_element}){tag_end}",
        f"<[a-zA-Z]{name}{attributes}{space}*/?>|<{name}{loose_end}|</{name}>",
        rf"<(?:!{_ignore_case('doctype')}|\?xml|!\[(?:end)?if)[^<>]*>",
    )
    return [
        (hidden, ""),
        (f"</?{_ignore_case(_BLOCK_ELEMENTS)}{tag_end}", "\u2029"),
        (f"</?{_ignore_case(_INLINE_ELEMENTS)}{tag_end}", ""),
        ("|".join(other_tags), " "),
    ]


def _build_markup_normalizers() -> list[normalizers.Normalizer]:
    return [normalizers.Replace(compile_regex(pattern), replacement) for pattern, replacement in _list_markup_rules()]


def mask_markup(text: str) -> str:
    """Return `text` with a NUL for each character of the markup that the cleanup removes."""
    for pattern, _ in _list_markup_rules() if _MARKUP_START.search(text) else ():
        text = re.sub(pattern, lambda match: "\0" * len(match[0]), text)
    return text


def _get_entity_replacement(character: str) -> str | None:
    character = _EQUIVALENTS.get(character, character).lower()
    if len(character) != 1 or character not in _ENTITY_CHARACTERS:
        return None
    # A full-width form, which NFKC folds later, cannot complete another entity: `&amp;lt;` is decoded only once.
    return chr(ord(character) + _FULLWIDTH_OFFSET) if character in "&#;$" else character


@functools.cache
def _build_entity_normalizers() -> tuple[normalizers.Normalizer, ...]:
    """Return one normalizer per replacement character. The last one turns any other number into U+FFFD."""
    patterns: dict[str | None, list[str]] = {}
    codes = {*map(ord, _ENTITY_CHARACTERS + "İ"), *range(0x80, 0x180)}  # HTML reads 128 to 159 as Windows-1252.
    for code in sorted(codes):
        decimal, hexadecimal = str(code), f"{code:x}"
        patterns.setdefault(_get_entity_replacement(html.unescape(f"&#{code};")), []).extend(
            [f"#0{{0,{7 - len(decimal)}}}{decimal}", f"#[xX]0{{0,{6 - len(hexadecimal)}}}{_ignore_case(hexadecimal)}"]
        )
    for name, character in sorted(html5.items()):
        if ENTITY.fullmatch(f"&{name}"):
            patterns.setdefault(_get_entity_replacement(character), []).append(name.removesuffix(";"))
    steps = [(f"&(?:{'|'.join(names)});", replacement) for replacement, names in patterns.items() if replacement]
    steps.append((_NUMERIC_ENTITY, "\ufffd"))
    return tuple(normalizers.Replace(compile_regex(pattern), replacement) for pattern, replacement in steps)


def _build_unicode_normalizers() -> list[normalizers.Normalizer]:
    # A joiner before a symbol is part of an emoji. `str.lower` turns İ into i and a combining dot.
    invisible = rf"[{_INVISIBLE}]|\x{{200d}}(?!\p{{So}})|\x{{307}}(?<=i\x{{307}})"
    is_last = "(?![" + EXCLAMATION_FOLLOWERS.replace("]", r"\]") + "])"
    return [
        normalizers.Replace(compile_regex(invisible), ""),
        normalizers.Replace(compile_regex(f"[{_UNSTABLE}]"), "\ufffd"),
        # These keep the roles that NFKC would remove: ending a sentence without a space, and not being letters.
        normalizers.Replace(compile_regex(f"！{is_last}"), "! "),
        normalizers.Replace(compile_regex(f"？{is_last}"), "? "),
        normalizers.Replace("™", " ™ "),
        normalizers.Replace("´", "'"),
        normalizers.NFKC(),
    ]


def build_cleanup_normalizers() -> list[normalizers.Normalizer]:
    return [*_build_markup_normalizers(), *_build_entity_normalizers(), *_build_unicode_normalizers()]


@functools.cache
def _compile_stage(build_normalizers: Callable[[], Iterable[normalizers.Normalizer]]) -> Callable[[str], str]:
    return compile_normalizers(*build_normalizers())


@functools.lru_cache(maxsize=4096)
def _decode_entity(entity: str) -> str:
    return _compile_stage(_build_entity_normalizers)(entity)


def _is_clean(text: str) -> bool:
    return unicodedata.is_normalized("NFKC", text) and not _TRIGGER.search(text)


def clean_text(text: str) -> str:
    """Apply the cleanup normalizers, without the passes that cannot change the words of `text`."""
    text = replace_surrogates(text)
    if _MARKUP_START.search(text) or "\u0338" in text:  # NFKC would compose that mark with the `>` of a <br>.
        text = _compile_stage(_build_markup_normalizers)(text)
    text = ENTITY.sub(lambda match: _decode_entity(match[0]), text)
    if text.isascii():
        return text
    # No step of this stage looks across a space.
    normalize = _compile_stage(_build_unicode_normalizers)
    return " ".join(part if part.isascii() or _is_clean(part) else normalize(part) for part in text.split(" "))
