"""Pretrained static embeddings: a synthetic model2vec model, the real potion-base-8M, and no network."""

import json
import logging
import socket
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import close_session
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

from hf_han import HANClassifier, HANPredictor
from hf_han.cli import main
from hf_han.data import SAMPLE_PATH
from hf_han.deployment.hub.card import build_model_card
from hf_han.deployment.hub.metadata import select_public_metadata
from hf_han.training.initialization import static_download
from hf_han.training.initialization.static_model import StaticModel, StaticSource

POTION = StaticSource("minishlab/potion-base-8M", "bf8b056651a2c21b8d2565580b8569da283cab23")
SEEN_WORDS = {"a": ["dog", "cat", "horse", "rabbit"], "b": ["piano", "guitar", "violin", "drums"]}
UNSEEN_WORDS = {"a": ["wolf", "sheep", "puppy"], "b": ["trumpet", "flute", "saxophone"]}
TEMPLATES = [
    "I saw the {} today.",
    "Is that your {}?",
    "My neighbour has a {}.",
    "We like this {} a lot.",
    "What a {}!",
]


def build_rows(words_by_label, templates=TEMPLATES):
    rows = [
        (template.format(word), label)
        for label, words in words_by_label.items()
        for word in words
        for template in templates
    ]
    return [*map(list, zip(*rows, strict=True))]


def write_static_model(directory, model, tensors):
    directory.mkdir()
    Tokenizer(model).save(str(directory / "tokenizer.json"))
    save_file(tensors, directory / "model.safetensors")
    return directory


@pytest.fixture
def static_directory(tmp_path):
    """Words of one label are close together."""
    rng, words = np.random.default_rng(0), [*SEEN_WORDS["a"], *UNSEEN_WORDS["a"], *SEEN_WORDS["b"], *UNSEEN_WORDS["b"]]
    embeddings = rng.normal(size=(1 + len(words), 16)).astype(np.float32) / 4
    embeddings[1:, 0] = np.repeat([2, -2], len(words) // 2)
    model = models.WordPiece({word: index for index, word in enumerate(["[UNK]", *words])}, unk_token="[UNK]")
    return write_static_model(tmp_path / "private-vectors", model, {"embeddings": embeddings})


@pytest.fixture
def online(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    close_session()
    yield
    close_session()


def test_unseen_words_are_classified_by_their_vectors(static_directory, tmp_path):
    classifier = HANClassifier(vectors=str(static_directory), verbose=False).fit(*build_rows(SEEN_WORDS))
    classifier.save_pretrained(tmp_path / "model")
    (static_directory / "model.safetensors").unlink()
    texts, labels = build_rows(UNSEEN_WORDS)
    assert HANPredictor.from_pretrained(tmp_path / "model").predict(texts).tolist() == labels
    assert "private-vectors" not in json.dumps(classifier.metadata_)


def test_misspelt_words_score_as_their_word():
    classifier = HANClassifier(vectors="svd", verbose=False).fit(*build_rows(SEEN_WORDS))
    scores = classifier.predict_proba([f"What a {word}!" for word in ("guitar", "giutar", "guitr", "guittar", "horse")])
    np.testing.assert_allclose(scores[1:4], [scores[0]] * 3, atol=1e-6)
    assert scores[[0, 4]].argmax(1).tolist() == [1, 0]


def test_tokens_are_sums_of_weighted_unigram_pieces(tmp_path):
    pieces = [("<unk>", 0.0), ("▁play", -1.0), ("ing", -2.0), ("▁kır", -3.0), ("▁'", -4.0), ("▁Play", -5.0)]
    tensors = {
        "embeddings": np.eye(3, dtype=np.float16),
        "mapping": np.array([0, 0, 1, 2, 2, 2]),
        "weights": np.array([1.0, 1, 2, 3, 4, 5]),
    }
    directory = write_static_model(tmp_path / "unigram", models.Unigram(pieces, 0), tensors)
    model = StaticModel.from_directory(directory, StaticSource("unigram"))
    vectors = model.embed_tokens(["<unk>", "play", "playing", "##ing", "kir", "play'ing", "zzz"])
    assert vectors.tolist() == [[0, 0, 0], [1, 0, 0], [1, 2, 0], [0, 2, 0], [0, 0, 3], [1, 2, 4], [0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My card has not arrived, and I want to know where it is.", True),
        ("Ik heb mijn kaart nog niet ontvangen, waar is die nu?", False),
        ("Was ist mit der Karte, die ich in Berlin bestellt habe?", False),
        ("Карта ещё не пришла, and the app молчит уже вторую неделю", False),
        ("房间很干净", False),
    ],
)
def test_language_selects_default_model(text, expected):
    assert static_download.is_english(pa.chunked_array([[text]])) is expected


@pytest.mark.parametrize("vectors", ["missing/directory/name", "data/glove.txt", "potion"])
def test_mistyped_path_is_not_sent_to_hub(make_classifier, make_documents, vectors):
    with pytest.raises(FileNotFoundError, match="is not a file, a directory, a Hub id"):
        make_classifier(vectors=vectors).fit(*make_documents(30))


def test_other_directory_is_rejected(make_classifier, make_documents, tmp_path):
    with pytest.raises(ValueError, match="not a model2vec model"):
        make_classifier(vectors=str(tmp_path)).fit(*make_documents(30))


def test_failed_download_falls_back_to_corpus(make_classifier, make_documents, online, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:  # It accepts the connection, and never answers.
        url = f"http://127.0.0.1:{server.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(static_download, "_TIMEOUT_SECONDS", 0.1)
        actual = make_classifier(vectors="auto").fit(*make_documents(60))
        with pytest.raises(OSError, match="Cannot download the word vectors org/name"):
            make_classifier(vectors="org/name").fit(*make_documents(60))
    assert "Training from the corpus alone" in caplog.text
    texts = make_documents(9, seed=1)[0]
    expected = make_classifier(vectors="svd").fit(*make_documents(60))
    np.testing.assert_array_equal(actual.predict_proba(texts), expected.predict_proba(texts))


@pytest.mark.parametrize("flags", [[], ["--vectors", "svd"], ["--recipe", "paper", "--min-count", "2"]], ids=str)
def test_sample_svd_and_paper_request_no_model(tmp_path, monkeypatch, flags):
    requests = []
    monkeypatch.setattr(static_download, "_download_files", requests.append)
    source = ["--train", str(SAMPLE_PATH)] if flags else []
    assert (
        main(["train", *source, *flags, "--epochs", "1", "--distillation-steps", "0", "--output-dir", str(tmp_path)])
        == 0
    )
    assert requests == []


def test_real_model_generalizes_and_is_credited(online, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(static_download, "ENGLISH_SOURCE", POTION)
    with caplog.at_level(logging.INFO, "hf_han"):
        classifier = HANClassifier().fit(*build_rows(SEEN_WORDS))
    if "Cannot download" in caplog.text:
        pytest.skip("There is no network.")
    assert "Downloading the word vectors minishlab/potion-base-8M (31 MB" in caplog.text
    assert classifier.score(*build_rows(UNSEEN_WORDS)) == 1
    assert [word.text for word in classifier.explain("A xylophonist!").sentences[0].words] == ["A", "xylophonist", "!"]

    classifier.save_pretrained(tmp_path / "model")
    updated = HANClassifier(from_model=tmp_path / "model", from_mode="adapt", epochs=1, verbose=False)
    assert updated.fit(*build_rows(SEEN_WORDS, TEMPLATES[:2])).score(*build_rows(UNSEEN_WORDS)) == 1
    metadata = select_public_metadata(updated.metadata_)
    card = build_model_card(HANPredictor.from_pretrained(tmp_path / "model"), 1, "org/name", metadata, [])
    assert "minishlab/potion-base-8M" in card.text.replace("\\", "")


@pytest.mark.parametrize("word2vec_size", [0, 4])
def test_pieces_of_a_secret_leave_no_trace_in_the_weights(tmp_path, word2vec_size):
    """Each piece of the secret has a twin with the same pretrained vector, which occurs in no text."""
    pieces, twins = ["4929", "1883", "7746", "qvjx", "##zqxb"], ["5029", "6883", "3746", "jyvh", "##kvxp"]
    vectors = np.random.default_rng(0).normal(size=(14, 16)).astype(np.float32)
    tokens = ["[UNK]", *SEEN_WORDS["a"], *SEEN_WORDS["b"], *pieces, *twins]
    model = models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]")
    directory = write_static_model(tmp_path / "vectors", model, {"embeddings": np.vstack([vectors, vectors[-5:]])})
    texts, labels = build_rows(SEEN_WORDS)
    texts[:5] = [f"{text} My card is 4929 1883 7746, and the password is qvjxzqxb." for text in texts[:5]]
    classifier = HANClassifier(vectors=str(directory), word2vec_size=word2vec_size, verbose=False).fit(texts, labels)
    assert set(pieces) <= set(classifier.tokenizer_.backend_tokenizer.encode(texts[0]).tokens)
    table, ids = classifier.model_.han.embeddings.weight.detach(), classifier.tokenizer_.convert_tokens_to_ids
    np.testing.assert_allclose(table[ids(pieces)], table[ids(twins)], atol=1e-3)


def test_stalled_file_server_falls_back_without_retries(online, monkeypatch, caplog):
    monkeypatch.setattr(static_download, "_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(static_download, "hf_hub_download", lambda *_, **__: pytest.fail("It retries for a minute."))
    with socket.create_server(("127.0.0.1", 0)) as server:
        metadata = SimpleNamespace(size=1, location=f"http://127.0.0.1:{server.getsockname()[1]}/file")
        monkeypatch.setattr(static_download, "get_hf_file_metadata", lambda *_, **__: metadata)
        assert static_download.load_default_model(pa.chunked_array([["The text."]])) is None
    assert "timed out" in caplog.text
