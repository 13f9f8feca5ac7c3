"""Build a WordPiece vocabulary: whole words, then characters, pieces and typo aliases."""

import functools
import string
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from hf_han.core.texts import Texts
from hf_han.tokenization.duplicates import cluster_duplicates
from hf_han.tokenization.encoder import TextEncoder
from hf_han.tokenization.piece_sources import count_sources, find_rare_words, is_alphabetic
from hf_han.tokenization.rules import CONTINUATION_PREFIX, MAX_REPEAT, SPECIAL_TOKENS, find_word_characters
from hf_han.tokenization.static_pieces import select_static_pieces
from hf_han.tokenization.vocabulary import append_tokens, list_tokens, select_words

_BASE_ALPHABET = string.ascii_lowercase + string.digits
_MAX_PREFIX_LENGTH, _MAX_CONTINUATION_LENGTH = 10, 6
_MIN_PIECE_SOURCES = 3
_MIN_ALIASED_LENGTH = 4
_MIN_UNCHECKED_ALIAS_LENGTH = 5  # Without pretrained pieces, nothing shows that "may" is a word, not a typo of "many".
_RESERVED_FRACTION = 4  # Where ids are scarce, aliases get 1/4 of them, and pieces 1/4 of the rest.


class Vocabulary(NamedTuple):
    """The ids are the base tokenizer's, `word_count` words by descending count, characters, pieces, then aliases."""

    backend: Tokenizer
    word_count: int
    canonical_ids: np.ndarray  # Per id: itself or, for an alias, the id of its word, whose embedding it shares.
    is_shared: np.ndarray  # Per id: whether independent sources use it. Training must leave no trace in the others.


def build_vocabulary(
    encoder: TextEncoder,
    texts: Texts,
    min_count: int,
    max_size: int,
    static_pieces: Collection[str] = (),
    max_aliases: int = 0,
) -> Vocabulary:
    """Extend the vocabulary of `encoder` for `texts`, to at most `max_size` ids. Format 1 gets whole words only.

    `static_pieces` are the keys of `index_static_pieces`, best first. Without them, pieces are derived
    from the words that `encoder` cannot split.
    """
    tokens = dict.fromkeys(list_tokens(encoder.backend))
    clusters = cluster_duplicates(texts)
    words = select_words(encoder, texts, min_count, clusters)
    pieces: list[str] = []
    rare_words: dict[str, set[int]] = {}
    if encoder.splits_words and words:
        rare_words = find_rare_words(encoder, texts, clusters, words)
        pieces = _select_pieces(tokens, words, rare_words, static_pieces)

    capacity = max(max_size - len(tokens), 0)
    max_aliases = min(max_aliases, capacity // _RESERVED_FRACTION) if encoder.splits_words else 0
    capacity -= max_aliases
    new_words = [word for word in words if word not in tokens]
    piece_count = len(set(pieces).difference(tokens, new_words))
    new_words = new_words[: capacity - min(piece_count, capacity // _RESERVED_FRACTION)]
    canonical_tokens = list(tokens | dict.fromkeys([*new_words, *pieces]))[: len(tokens) + capacity]

    token_ids = {token: token_id for token_id, token in enumerate(canonical_tokens)}
    aliases = _build_aliases(words, token_ids, max_aliases, 0 if static_pieces else _MIN_UNCHECKED_ALIAS_LENGTH)
    backend = append_tokens(encoder.backend, [*canonical_tokens, *aliases], splits_words=encoder.splits_words)
    canonical_ids = np.array([*token_ids.values(), *aliases.values()], np.int64)
    return Vocabulary(backend, len(new_words), canonical_ids, _find_shared_tokens(backend, words, rare_words))


def _find_shared_tokens(backend: Tokenizer, words: list[str], rare_words: dict[str, set[int]]) -> np.ndarray:
    model = backend.model
    counts = count_sources(
        functools.cache(lambda word: {token.value for token in model.tokenize(word)}), words, rare_words
    )
    return np.array([token in counts or token in SPECIAL_TOKENS for token in list_tokens(backend)])


def _select_pieces(
    base_tokens: Collection[str], words: list[str], rare_words: dict[str, set[int]], static_pieces: Collection[str]
) -> list[str]:
    """Return the characters and then the longer pieces, each by descending priority."""
    counts = count_sources(set, words, rare_words)
    word_characters = find_word_characters("".join(counts)) | set(_BASE_ALPHABET)
    alphabet = sorted(word_characters, key=lambda character: (-counts[character], character))
    characters = [prefix + character for character in alphabet for prefix in ("", CONTINUATION_PREFIX)]
    if static_pieces:
        return characters + select_static_pieces(static_pieces, alphabet, words, rare_words)

    base_alphabet = {character for character in alphabet if CONTINUATION_PREFIX + character in base_tokens}
    counts = count_sources(
        _list_pieces,
        [word for word in words if is_alphabetic(word) and not base_alphabet.issuperset(word)],
        {word: cluster_ids for word, cluster_ids in rare_words.items() if not base_alphabet.issuperset(word)},
    )
    pieces = sorted(piece for piece, count in counts.items() if count >= _MIN_PIECE_SOURCES)
    return characters + sorted(pieces, key=counts.__getitem__, reverse=True)


def _list_pieces(word: str) -> set[str]:
    return {word[:end] for end in range(2, min(len(word), _MAX_PREFIX_LENGTH) + 1)} | {
        CONTINUATION_PREFIX + word[start:end]
        for start in range(1, len(word) - 1)
        for end in range(start + 2, min(len(word), start + _MAX_CONTINUATION_LENGTH) + 1)
    }


def _iter_typos(word: str) -> Iterator[str]:
    """Yield each deletion, doubling and transposition after the first character."""
    for index in range(1, len(word)):
        head, character, tail = word[:index], word[index], word[index + 1 :]
        yield from (head + tail, head + 2 * character + tail, head + tail[:1] + character + tail[1:])


def _build_aliases(words: list[str], token_ids: dict[str, int], max_aliases: int, min_length: int) -> dict[str, int]:
    """Return typos of the first `words` that are not tokens, each with the id of its word."""
    aliases: dict[str, int] = {}
    for word in words:
        if _MIN_ALIASED_LENGTH <= len(word) <= MAX_REPEAT and word.isalpha() and word in token_ids:
            for typo in _iter_typos(word):
                if len(aliases) == max_aliases:
                    return aliases
                if typo not in token_ids and len(typo) >= min_length:
                    aliases.setdefault(typo, token_ids[word])
    return aliases
