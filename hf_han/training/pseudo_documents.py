"""Pseudo-documents: texts sampled from a saved model's vocabulary, as a substitute for its training data.

By Bayes' rule, P(word | class) is proportional to P(word) P(class | word). Vocabularies are sorted by frequency, so
Zipf's law gives the first factor. The model's output on a one-word document gives the second.
"""

import numpy as np

from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.core.task import Task, softmax
from hf_han.tokenization.rules import SPECIAL_TOKENS
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.pretrained import Pretrained

_MAX_WORDS, _MAX_WORD_LOGITS = 30_000, 20_000_000
_ZIPF_OFFSET, _UNK_RATE = 2.7, 0.02
_WINDOW_WORD_RANGE = 100, 500
_SHORT_DOCUMENT_WORDS, _LENGTH_EXPONENT = 12, 0.33
_NEW_WORD_RATE = 0.1  # Relative to Zipf's law: the saved model's data had too few of them for its vocabulary.
_RANK_SIGMA = 0.5
_CLASS_WORD_RATE_RANGE, _OTHER_WORD_RATE = (0.2, 1.0), 0.2  # The second multiplies the first.


def compute_length_factors(word_counts: np.ndarray) -> np.ndarray:
    """Return factors from 1 upwards. In long documents, many small errors in the word frequencies add up."""
    return np.maximum(word_counts / _SHORT_DOCUMENT_WORDS, 1) ** _LENGTH_EXPONENT


def _compute_word_prior(vocab_size: int) -> np.ndarray:
    prior = np.zeros(vocab_size)
    prior[len(SPECIAL_TOKENS) :] = 1 / (np.arange(vocab_size - len(SPECIAL_TOKENS)) + _ZIPF_OFFSET)
    prior[UNK_ID] = _UNK_RATE * prior.sum()
    return prior / prior.sum()


def _compute_word_likelihoods(pretrained: Pretrained) -> np.ndarray:
    """Return P(word | class), [classes, words]. A single output has two classes: high, then low."""
    config = pretrained.model.config
    word_count = min(config.vocab_size, _MAX_WORDS, _MAX_WORD_LOGITS // config.num_labels)
    prior, lengths = _compute_word_prior(word_count), np.ones(word_count, np.int64)
    words = TokenizedDataset.from_ragged(Ragged(np.arange(word_count), lengths, lengths))
    logits = pretrained.compute_logits(words).astype(float)
    logits -= prior @ logits
    if config.num_labels == 1:
        logits = np.hstack([logits, -logits]) / (logits.std() or 1)
    joint = softmax(logits).T * prior + 1e-30
    return joint / joint.sum(1, keepdims=True)


def sample_pseudo_documents(
    pretrained: Pretrained,
    templates: TokenizedDataset,
    vocab_size: int,
    class_indices: np.ndarray,
    rng: np.random.Generator,
) -> TokenizedDataset:
    """Return a document for each of `class_indices`: a window of `templates` with its topical words replaced.

    The windows supply lengths and function words, so that those do not distinguish real rows from pseudo-documents.
    """
    count, first_id = len(class_indices), len(SPECIAL_TOKENS)
    windows = templates.sample_windows(
        rng.integers(len(templates), size=count), rng.integers(*_WINDOW_WORD_RANGE, size=count), rng
    )
    ids, lengths = windows.ids, windows.words_per_document
    saved_size, prior = pretrained.model.config.vocab_size, _compute_word_prior(vocab_size)
    prior[saved_size:] *= _NEW_WORD_RATE
    # Rejection sampling finds the words that are more frequent in the templates than the prior predicts.
    frequency_ratios = np.bincount(ids)[ids] / len(ids) / prior[ids].clip(1e-12)
    other_word_rate = 1.0  # A new label does not displace other labels, so it needs no hard negatives.
    if pretrained.label_set.task is not Task.MULTI:
        frequency_ratios /= compute_length_factors(lengths).repeat(lengths)
        other_word_rate = _OTHER_WORD_RATE
    is_topical = (rng.random(len(ids)) * frequency_ratios > 1) & (ids >= first_id)
    # Each becomes a saved word of similar frequency, or else a word of the document's class.
    ranks = (ids[is_topical] - first_id + 1) * rng.lognormal(0, _RANK_SIGMA, is_topical.sum())
    ids[is_topical] = first_id + ranks.astype(np.int64) % max(saved_size - first_id, 1)
    rates = rng.uniform(*_CLASS_WORD_RATE_RANGE, count).repeat(lengths) * np.where(is_topical, 1, other_word_rate)
    positions = np.flatnonzero(rng.random(len(ids)) < rates)
    position_classes = class_indices.repeat(lengths)[positions]
    groups = np.split(positions[position_classes.argsort(kind="stable")], np.bincount(position_classes).cumsum()[:-1])
    for likelihood, group in zip(_compute_word_likelihoods(pretrained), groups, strict=False):
        ids[group] = rng.choice(len(likelihood), len(group), p=likelihood)
    return TokenizedDataset.from_ragged(windows)
