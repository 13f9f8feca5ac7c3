"""A saved tokenizer on tokenizers 1.x, with the methods of 0.x's `Tokenizer` that prediction uses.

1.x reports no offsets, and takes a third of a second to compile a vocabulary. So it only splits a text into words
here. They are looked up in a dictionary, and located in the text by searching.
"""

import functools
import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from hf_han.tokenization.cleanup import ENTITY, mask_markup
from hf_han.tokenization.engine import compile_text_pipeline
from hf_han.tokenization.formats import FORMATS, TokenizerFormat, find_format
from hf_han.tokenization.rules import CONTINUATION_PREFIX, MARKER, MAX_WORD_LENGTH, UNK
from hf_han.tokenization.rules_v1 import build_portable_normalizer

_BOUNDARY_TAG = re.compile(f"<br ?/?>|{MARKER}")


@dataclass
class _Encoding:
    ids: list[int]
    offsets: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.ids)


def _get_search_key(text: str) -> str:
    """Return the base characters of `text`. Unlike its composed form, they do not depend on the context."""
    if text.isascii():
        return text
    characters = unicodedata.normalize("NFD", text.replace("\u200d", ""))
    return "".join(character for character in characters if unicodedata.category(character)[0] != "M")


class CompiledBackend:
    """`definition` is the content of a `tokenizer.json`. That of format 1 must have the standard rules."""

    truncation = padding = None

    def __init__(self, definition: dict[str, Any], split_special_tokens: bool) -> None:
        self._definition, self.encode_special_tokens = definition, split_special_tokens
        settings = definition["model"]
        self._vocabulary: dict[str, int] = settings["vocab"]
        self._tokens = sorted(self._vocabulary, key=self._vocabulary.__getitem__)
        self._rules = Tokenizer.from_str(json.dumps(definition | {"model": settings | {"vocab": {UNK: 0}}}))
        self.model, self._splits_words = self._rules.model, settings["type"] == "WordPiece"
        piece_settings = settings.get("continuing_subword_prefix"), settings.get("max_input_chars_per_word")
        is_supported = (
            piece_settings == (CONTINUATION_PREFIX, MAX_WORD_LENGTH)
            if self._splits_words
            else settings["type"] == "WordLevel" and self.tokenizer_format is FORMATS[0]
        )
        added_tokens = definition["added_tokens"]
        are_special = all(token["special"] and token["content"] in self._vocabulary for token in added_tokens)
        if not (is_supported and are_special and split_special_tokens and self._rules.pre_tokenizer is not None):
            raise ImportError('This tokenizer has added tokens or custom settings. Run: pip install "tokenizers<1"')
        normalizer = self._rules.normalizer if self._splits_words else build_portable_normalizer()
        self._split_text = compile_text_pipeline(normalizer, self._rules.pre_tokenizer)
        self._normalize_fragment = functools.lru_cache(2**16)(self._compute_fragment_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._definition, self.encode_special_tokens)

    @functools.cached_property
    def tokenizer_format(self) -> TokenizerFormat | None:
        return find_format(self._rules)

    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]:
        return self._vocabulary

    def get_vocab_size(self) -> int:
        return len(self._tokens)

    def token_to_id(self, token: str) -> int | None:
        return self._vocabulary.get(token)

    def id_to_token(self, token_id: int) -> str:
        return self._tokens[token_id]

    def encode_batch_fast(self, texts: list[str], add_special_tokens: bool) -> list[_Encoding]:
        return [_Encoding([token_id for token_id, _ in self._tokenize_text(text)], []) for text in texts]

    def encode_batch(self, texts: list[str], add_special_tokens: bool) -> list[_Encoding]:
        return [
            _Encoding([token_id for token_id, _ in tokens], self._locate_pieces(text, (piece for _, piece in tokens)))
            for text, tokens in zip(texts, map(self._tokenize_text, texts), strict=True)
        ]

    def _tokenize_text(self, text: str) -> list[tuple[int, str]]:
        """Return each token's id and normalized characters."""
        return [token for word in self._split_text(text).split(" ")[:-1] for token in self._split_word(word)]

    def _split_word(self, word: str) -> list[tuple[int, str]]:
        tokens, prefix, start, end = [], "", 0, len(word)
        while start < end:
            if (token_id := self._vocabulary.get(prefix + word[start:end])) is not None:
                tokens.append((token_id, word[start:end]))
                prefix, start, end = CONTINUATION_PREFIX, end, len(word)
            else:
                end = end - 1 if self._splits_words else start
        return tokens if start == len(word) else [(self._vocabulary[UNK], word)]

    def _compute_fragment_key(self, fragment: str) -> str:
        """Return the search key of one character or entity."""
        words = self._split_text(fragment).split(" ")
        return " " if fragment.isspace() else _get_search_key("".join(word for word in words if word != MARKER))

    def _locate_pieces(self, text: str, pieces: Iterable[str]) -> list[tuple[int, int]]:
        """Return the span in `text` of each of its normalized `pieces`."""
        has_cleanup = self._splits_words  # As in format 2.
        text = mask_markup(text) if has_cleanup else text
        keys = [*map(self._normalize_fragment, text)]
        for match in ENTITY.finditer(text) if has_cleanup else ():
            if (key := self._normalize_fragment(match[0])) != match[0].lower():  # As in 0.x, its span is the `;`.
                keys[match.start() : match.end()] = [*[""] * (len(match[0]) - 1), key]
        source_offsets = [*np.repeat(np.arange(len(keys)), [*map(len, keys)]).tolist(), len(text)]
        searched_text = _BOUNDARY_TAG.sub(lambda match: " " * len(match[0]), "".join(keys))
        spans, position, end = [], 0, 0
        for piece in pieces:
            key = "" if piece == MARKER else _get_search_key(piece)
            if key and (index := searched_text.find(key, position)) >= 0:
                position = index + len(key)
                spans.append((source_offsets[index], end := source_offsets[position - 1] + 1))
            else:
                spans.append((end, end))
        return spans
