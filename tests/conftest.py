"""Tiny corpora, tokenizers and models. The sentences are model-written."""

import os

# Before the Hub client is imported: the default `vectors="auto"` must neither download nor find a cached model.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.path.join(os.devnull, "hub"))  # noqa: PTH118
os.environ["HF_HUB_ETAG_TIMEOUT"] = "10"  # The mock Hub needs no more, and a huge value overflows a socket's timeout.
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests already run in one process per core.

import atexit
import gc

import numpy as np
import pytest
import torch

from hf_han import HANClassifier, HANConfig, HANForSequenceClassification, HANTokenizer
from hf_han.model.torch_predictor import TorchPredictor

CORPUS = [
    "The film was good. The acting was wonderful, and I loved the ending!",
    "The film was bad. The acting was awful, and I hated the ending!",
    "A good story with a wonderful cast. I loved it. Is it too long? No, it isn't.",
    "A bad story with an awful cast. I hated it. Is it too slow? Yes, it is.",
    "Slow at first, but the plot is great. Dr. Gray isn't dull. This movie is very good.",
    "Great at first, but the plot is dull. Dr. Gray is not long in this movie. An end, very bad.",
]
KEYWORDS_BY_TOPIC = {
    "sport": ["goal", "match", "coach", "league"],
    "food": ["soup", "oven", "spice", "recipe"],
    "space": ["orbit", "rocket", "comet", "lunar"],
}
FILLER_WORDS = [f"w{index}" for index in range(60)]
KEYWORDS_BY_SENTIMENT = {"negative": ["awful", "dull"], "positive": ["wonderful", "great"]}
FILLER_SENTENCES = [
    "We went on a Monday.",
    "It is set in a town.",
    "The film has two parts.",
    "My sister drove us home.",
]

atexit.register(gc.unfreeze)  # Otherwise extension modules report the frozen objects as leaks.


@pytest.fixture(autouse=True)
def _restore_environ(monkeypatch):
    """A multiprocess `Dataset.map` replaces `os.environ` with a copy, which later tests would inherit."""
    monkeypatch.setattr(os, "environ", os.environ)


@pytest.fixture(autouse=True, scope="module")
def _freeze_objects():
    """Exclude imported modules and compiled kernels from the full garbage collection that each Trainer forces."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def _corpus_tokenizer():
    return HANTokenizer.from_corpus(CORPUS)


@pytest.fixture
def tokenizer(_corpus_tokenizer):
    """A tokenizer that the test may modify: the constructor copies the backend."""
    return _corpus_tokenizer.with_backend(_corpus_tokenizer.backend_tokenizer)


@pytest.fixture(scope="session")
def make_model():
    """`make_model(tokenizer, **config)`: a small, seeded classifier with random weights, in eval mode."""

    def build_model(tokenizer, **config):
        torch.manual_seed(0)
        sizes = {"embedding_size": 12, "word_hidden_size": 10, "word_attention_size": 9}
        sizes |= {"sentence_hidden_size": 7, "sentence_attention_size": 6}
        return HANForSequenceClassification(HANConfig(vocab_size=len(tokenizer), **sizes | config)).eval()

    return build_model


def generate_document(rng, topics):
    sentences = [list(rng.choice(FILLER_WORDS, rng.integers(2, 8))) for _ in range(rng.integers(1, 4))]
    for topic in topics * 2:
        sentences[rng.integers(len(sentences))].append(rng.choice(KEYWORDS_BY_TOPIC[topic]))
    return " ".join(" ".join(sentence) + "." for sentence in sentences)


@pytest.fixture(scope="session")
def make_documents():
    """`make_documents(count, task, seed)`: synthetic texts, and labels that follow from their keywords."""

    def generate_documents(count=150, task="single", seed=0):
        rng, topics = np.random.default_rng(seed), list(KEYWORDS_BY_TOPIC)
        if task == "multi":
            labels = [[topic for topic in topics if rng.random() < 0.4] for _ in range(count)]
            return [generate_document(rng, row) for row in labels], labels
        indices = np.arange(count) % len(topics)
        texts = [generate_document(rng, [topics[index]]) for index in indices]
        return texts, [topics[index] for index in indices] if task == "single" else (1000.5 + 100 * indices).tolist()

    return generate_documents


@pytest.fixture(scope="session")
def make_classifier():
    """`make_classifier(**options)`: an unfitted classifier that trains in a fraction of a second."""
    defaults = {"epochs": 3, "distillation_steps": 6, "embedding_size": 12, "word_hidden_size": 8, "verbose": False}
    return lambda **options: HANClassifier(**defaults | options)


@pytest.fixture(scope="session")
def fitted_classifier(make_classifier, make_documents):
    return make_classifier().fit(*make_documents())


@pytest.fixture(scope="session")
def trained_predictor():
    """A sentiment model in whose training texts one keyword decides the label."""
    rng, texts = np.random.default_rng(0), []
    labels = [list(KEYWORDS_BY_SENTIMENT)[index] for index in rng.integers(2, size=128)]
    for label in labels:
        sentences = list(rng.choice(FILLER_SENTENCES, rng.integers(1, 5)))
        words = ["the", "acting", "was", "there"]
        words.insert(rng.integers(5), rng.choice(KEYWORDS_BY_SENTIMENT[label]))
        sentences.insert(rng.integers(len(sentences) + 1), " ".join(words) + ".")
        texts.append(" ".join(sentences))
    classifier = HANClassifier(seed=0, verbose=False).fit(texts, labels)
    return TorchPredictor(classifier.model_, classifier.tokenizer_)
