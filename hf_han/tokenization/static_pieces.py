"""Select the pieces of a static embedding model that suit a corpus."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from hf_han.tokenization.piece_sources import count_sources
from hf_han.tokenization.rules import CONTINUATION_PREFIX, FOLDED_CHARACTERS, find_word_characters

_MAX_MONOLINGUAL_PIECES = 100_000  # Most pieces of a larger model belong to other languages.
_MIN_SCRIPT_SHARE = 0.02
_NGRAM_LENGTH = 3


def index_static_pieces(static_pieces: Sequence[str]) -> dict[str, int]:
    """Return the index of each piece that the rules can produce, under its normalized spelling."""
    word_characters = find_word_characters("".join({*"".join(static_pieces), *FOLDED_CHARACTERS.values()}))
    folding = str.maketrans(FOLDED_CHARACTERS)
    indices: dict[str, int] = {}
    for index, piece in enumerate(static_pieces):
        if piece != piece.lower() or not unicodedata.is_normalized("NFKC", piece):
            continue
        folded_piece = piece if piece.isascii() else piece.translate(folding)
        body = folded_piece.removeprefix(CONTINUATION_PREFIX)
        if body and word_characters.issuperset(body):
            indices.setdefault(folded_piece, index)
        elif len(body) == 1 and body.isprintable() and body != " ":  # Such a character is always a word of its own.
            indices.setdefault(body, index)
    return indices


def _get_script(character: str) -> str:
    """Return the first word of a letter's Unicode name, such as LATIN, and "" for other characters."""
    is_letter = unicodedata.category(character)[0] in "LM"
    return unicodedata.name(character, "?").partition(" ")[0] if is_letter else ""


def _list_ngrams(text: str) -> set[str]:
    return {text[start : start + _NGRAM_LENGTH] for start in range(max(len(text) - _NGRAM_LENGTH, 0) + 1)}


def select_static_pieces(
    pieces: Collection[str], alphabet: Iterable[str], published_words: list[str], rare_words: dict[str, set[int]]
) -> list[str]:
    """Return the `pieces` that are in the scripts of the corpus and, if they are multilingual, fit its language.

    The order stays, and the selection depends only on substrings that have independent sources.
    """
    script_counts = Counter(filter(None, (_get_script(word[0]) for word in published_words)))
    scripts = {
        "",
        *(name for name, count in script_counts.items() if count >= _MIN_SCRIPT_SHARE * script_counts.total()),
    }
    letters = set(alphabet)
    characters = letters | {character for character in set("".join(pieces)) if _get_script(character) in scripts}
    bodies = {piece: body for piece in pieces if characters.issuperset(body := piece.removeprefix(CONTINUATION_PREFIX))}
    if len(pieces) <= _MAX_MONOLINGUAL_PIECES:
        return list(bodies)

    ngrams = set(count_sources(_list_ngrams, published_words, rare_words))

    def is_attested(body: str) -> bool:
        if len(body) < _NGRAM_LENGTH or (len(body) == _NGRAM_LENGTH and not body.isascii()):
            return len(body) == 1 or letters.issuperset(body)
        return body[:_NGRAM_LENGTH] in ngrams and ngrams.issuperset(_list_ngrams(body))

    return [piece for piece, body in bodies.items() if is_attested(body)]
