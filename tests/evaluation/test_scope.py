"""`out_of_scope` on simulated documents with Zipf-distributed tokens."""

import numpy as np
import pytest

from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.core.task import softmax
from hf_han.evaluation.scope import FALSE_POSITIVE_RATE, fit_scope_statistics
from hf_han.inference.scope import ScopeScorer

VOCAB_SIZE, DOCUMENT_COUNT = 2000, 1000


def generate_documents(rng, length=40, exponent=1.1, class_logit=8):
    """Return a batch and its scores. A lower `exponent` gives more rare tokens."""
    weights = np.append(
        [0, 0.05], np.arange(1, VOCAB_SIZE - 1) ** -exponent
    )  # `<unk>` is as frequent as a common word.
    ids = rng.choice(VOCAB_SIZE, length * DOCUMENT_COUNT, p=weights / weights.sum())
    logits = rng.normal(size=(DOCUMENT_COUNT, 20)) + class_logit * (np.arange(20) == 0)
    return Ragged(ids, np.full(DOCUMENT_COUNT, length), np.ones(DOCUMENT_COUNT, np.int64)), softmax(logits)


@pytest.mark.parametrize(
    ("settings", "minimum", "maximum"),
    [
        ({}, FALSE_POSITIVE_RATE / 2, FALSE_POSITIVE_RATE * 2),
        ({"length": 3}, 0, FALSE_POSITIVE_RATE * 2),
        ({"exponent": 0.3}, 0.95, 1),
        ({"class_logit": 0}, 0.95, 1),
    ],
    ids=["in-scope", "short", "rare-tokens", "no-class-fits"],
)
def test_fraction_of_flagged_documents(settings, minimum, maximum):
    rng = np.random.default_rng(0)
    frequencies = np.bincount(generate_documents(rng)[0].ids, minlength=VOCAB_SIZE)
    scorer = ScopeScorer(fit_scope_statistics(frequencies, *generate_documents(rng)), VOCAB_SIZE)
    batch, scores = generate_documents(rng, **settings)
    assert minimum <= np.mean(scorer.score_documents(batch.ids, batch.words_per_document, scores) > 0.5) <= maximum


def test_documents_of_only_unknown_words_are_flagged():
    rng = np.random.default_rng(0)
    batch, scores = generate_documents(rng)
    scorer = ScopeScorer(fit_scope_statistics(np.bincount(batch.ids, minlength=VOCAB_SIZE), batch, scores), VOCAB_SIZE)
    assert scorer.score_documents(np.full_like(batch.ids, UNK_ID), batch.words_per_document, scores).min() > 0.5


def test_identical_reference_documents_are_in_scope():
    batch, scores = Ragged(np.full(30, 3), np.ones(30, np.int64), np.ones(30, np.int64)), np.full((30, 3), 1 / 3)
    scorer = ScopeScorer(fit_scope_statistics(np.bincount(batch.ids, minlength=9), batch, scores), 9)
    actual = scorer.score_documents(np.array([3, 8]), np.array([1, 1]), scores[:2])
    assert actual[0] < 0.5 < actual[1]
