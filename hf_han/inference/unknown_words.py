"""Detect texts whose words the vocabulary does not cover, such as those of another language."""

import warnings
from collections.abc import Sequence

import numpy as np

from hf_han.tokenization.encoder import ALPHABETIC_CONTINUATION, UNKNOWN_WORD, WORD_START, TextEncoder

# A pretrained English vocabulary splits about 5% of English words, but only 35% of Spanish, French or German ones.
_MAX_SPLIT_FRACTION, _SPLIT_TOLERANCE = 0.3, 2  # The tolerance is in words, for short inputs.


def count_unknown_words(kinds: np.ndarray, texts: list[str]) -> tuple[int, int]:
    """Return the number of words that are `<unk>` or split into letters, and that of all words."""
    unknown_count = int(np.count_nonzero(kinds == UNKNOWN_WORD))
    word_count = int(np.count_nonzero(kinds < ALPHABETIC_CONTINUATION))
    split_count = int(np.count_nonzero((kinds[:-1] == WORD_START) & (kinds[1:] == ALPHABETIC_CONTINUATION)))
    if unknown_count:  # The `<unk>` that represents a blank text is not a word.
        blank_count = texts.count("") + sum(map(str.isspace, texts))
        unknown_count, word_count = unknown_count - blank_count, word_count - blank_count
    return unknown_count + split_count, word_count


def compute_unknown_rates(kinds: np.ndarray, token_counts: np.ndarray) -> np.ndarray:
    """Return the ratio of the results of `count_unknown_words` for each document. A blank one has 1."""
    indices = np.flatnonzero(kinds != WORD_START)  # Few, so that the rest costs little.
    documents, kind = token_counts.cumsum().searchsorted(indices, "right"), kinds[indices]
    is_unknown = (kind == UNKNOWN_WORD) | ((kind == ALPHABETIC_CONTINUATION) & (kinds[indices - 1] == WORD_START))
    unknown_counts, continuation_counts = (
        np.bincount(documents[mask], minlength=len(token_counts)) for mask in (is_unknown, kind != UNKNOWN_WORD)
    )
    return unknown_counts / np.maximum(token_counts - continuation_counts, 1)


def find_unknown_tokens(kinds: np.ndarray) -> np.ndarray:
    """Return for each token whether it makes its word unknown."""
    return (kinds == UNKNOWN_WORD) | (kinds == ALPHABETIC_CONTINUATION)


def has_many_unknown_words(unknown_count: int, word_count: int, splits_words: bool = True) -> bool:
    is_majority = 2 * unknown_count > word_count
    return is_majority or (splits_words and unknown_count > _MAX_SPLIT_FRACTION * word_count + _SPLIT_TOLERANCE)


def warn_of_unknown_words(encoder: TextEncoder, counts: Sequence[tuple[int, int]]) -> None:
    """Warn if too many words are unknown. `counts` are results of `count_unknown_words`."""
    unknown_count, word_count = counts[0] if len(counts) == 1 else map(sum, zip((0, 0), *counts, strict=True))
    if has_many_unknown_words(unknown_count, word_count, encoder.splits_words):
        is_majority = 2 * unknown_count > word_count
        warnings.warn(
            f"{'Most' if is_majority else 'Many'} of these words are unknown to the model, so its predictions are "
            "unreliable. Is the text in the language and domain that it was trained on?",
            stacklevel=3,
        )
