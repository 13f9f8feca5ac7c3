"""Fixtures for the GPU tests: the Triton device, and factories for small models and batches."""

import numpy as np
import pytest
import torch

from hf_han import HANConfig, HANForSequenceClassification
from hf_han.core.ragged import Ragged

VOCAB_SIZE = 60


@pytest.fixture
def triton_device(monkeypatch):
    """Return "cuda" if it is available; else enable Triton's interpreter and return "cpu"."""
    triton = pytest.importorskip("triton", reason="Triton is not installed")
    if torch.cuda.is_available():
        return "cuda"
    from hf_han.model.backends import triton_level, triton_pooling, triton_recurrence

    # `triton.jit` reads the variable when it decorates, which may have happened already, so redecorate.
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    for module in triton.language, triton_level, triton_pooling, triton_recurrence:
        for name, function in list(vars(module).items()):
            if isinstance(function, triton.JITFunction):
                monkeypatch.setattr(module, name, triton.jit(function.fn))
    return "cpu"


@pytest.fixture
def make_paper_model():
    def make_model(**options):
        """Return a seeded classifier of the paper's sizes, without dropout, in training mode."""
        torch.manual_seed(0)
        rates = {f"{name}_dropout": 0.0 for name in ("embedding", "layer", "sentence", "document")}
        return HANForSequenceClassification(HANConfig(vocab_size=VOCAB_SIZE, **rates | options))

    return make_model


@pytest.fixture
def make_batch():
    def make_random_batch(document_count, max_sentences, max_words):
        """Return a `Ragged` batch of random documents, and their labels."""
        rng = np.random.default_rng(0)
        document_lengths = rng.integers(1, max_sentences + 1, document_count)
        sentence_lengths = rng.integers(1, max_words + 1, document_lengths.sum())
        ids = rng.integers(1, VOCAB_SIZE, sentence_lengths.sum())
        return Ragged(ids, sentence_lengths, document_lengths), torch.arange(document_count) % 2

    return make_random_batch
