"""Merge the pieces of each word, so that an explanation shows whole words."""

import numpy as np

from hf_han.core.ragged import compute_start_offsets, segment_sum
from hf_han.inference.explanation import ExplanationArrays


def merge_pieces(
    tokens: ExplanationArrays, document_lengths: np.ndarray, is_continuation: np.ndarray
) -> tuple[ExplanationArrays, np.ndarray]:
    """Return the arrays of a batch with one item per word, and its `document_lengths`. Inputs have one per token.

    A word belongs to the sentence of its first piece, also where `max_sentence_length` splits it.
    """
    lengths = tokens.sentence_lengths
    starts_word = ~is_continuation
    starts_word[1:] &= tokens.spans[1:, 0] >= tokens.spans[:-1, 1]  # One character, such as `…`, can be several tokens.
    starts_word[compute_start_offsets(segment_sum(lengths, document_lengths))] = True
    if starts_word.all():
        return tokens, document_lengths

    first_tokens = np.flatnonzero(starts_word)
    word_counts = segment_sum(starts_word.astype(np.int64), lengths)
    sentence_lengths = word_counts[word_counts > 0]
    # Attention is summed as a share of the document's. The offset keeps a sentence whose share is 0 divisible.
    token_shares = tokens.word_attentions * np.repeat(tokens.sentence_attentions.astype(np.float64) + 1e-100, lengths)
    word_shares = np.add.reduceat(token_shares, first_tokens)
    sentence_shares = segment_sum(word_shares, sentence_lengths) + 1e-200
    words = ExplanationArrays(
        np.stack([tokens.spans[first_tokens, 0], np.maximum.reduceat(tokens.spans[:, 1], first_tokens)], axis=1),
        (word_shares / np.repeat(sentence_shares, sentence_lengths)).astype(np.float32),
        np.add.reduceat(tokens.word_contributions, first_tokens),
        sentence_lengths,
        sentence_shares.astype(np.float32),
        np.logical_or.reduceat(tokens.is_unknown, first_tokens),
    )
    return words, segment_sum((word_counts > 0).astype(np.int64), document_lengths)
