"""`from_model` on data that covers only a part of the saved model. The texts are synthetic."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest

from hf_han import HANClassifier
from hf_han.data import DataError, Examples
from hf_han.inference.model_files import METRICS_FILE
from hf_han.training.options import resolve_options
from hf_han.training.train import Sources, train_model

SAVED_TOPICS = ["a", "b", "c", "d"]


def generate_rows(topics, rows_per_topic, seed=0):
    """Each text has two of its topic's five keywords among filler words, whose frequencies follow Zipf's law."""
    rng, labels = np.random.default_rng(seed), list(topics) * rows_per_topic
    weights = 1 / np.arange(2, 42)

    def generate_text(topic):
        words = [f"w{index}" for index in rng.choice(40, rng.integers(5, 10), p=weights / weights.sum())]
        return " ".join(rng.permutation([*words, *(f"{topic}key{index}" for index in rng.choice(5, 2))]))

    return [generate_text(topic) for topic in labels], labels


@pytest.fixture(scope="module")
def save_model(make_classifier, tmp_path_factory):
    def train_and_save(texts, labels, **options):
        directory = tmp_path_factory.mktemp("saved")
        make_classifier(embedding_size=24, **options).fit(texts, labels).save_pretrained(directory)
        return directory

    return train_and_save


@pytest.fixture(scope="module")
def saved_path(save_model):
    return save_model(*generate_rows(SAVED_TOPICS, 80))


def update_model(path, texts, labels, **options):
    return HANClassifier(from_model=path, verbose=False, **options).fit(texts, labels)


def assert_keeps_saved_classes(updated, path):
    rows = generate_rows(SAVED_TOPICS, 50, seed=9)
    assert updated.score(*rows) >= HANClassifier.from_pretrained(path).score(*rows) - 0.02 > 0.9


@pytest.mark.parametrize(
    ("topics", "options"),
    [("x", {}), ("x" * 12 + "a", {}), ("xy", {"from_mode": "extend"}), ("a", {})],
    ids=["only-new", "new-and-few-saved", "two-new", "one-saved"],
)
def test_update_keeps_saved_classes_and_learns_new_ones(saved_path, topics, options):
    updated = update_model(saved_path, *generate_rows(topics, 60 // topics.count(topics[0]), seed=1), **options)
    assert list(updated.classes_) == sorted({*SAVED_TOPICS, *topics})
    assert_keeps_saved_classes(updated, saved_path)
    assert updated.score(*generate_rows(sorted(set(topics)), 50, seed=2)) > 0.8
    assert all(parameter.requires_grad for parameter in updated.model_.parameters())


@pytest.mark.parametrize("validation_fraction", [0, 0.1])
def test_updated_model_can_be_saved_over_itself(saved_path, tmp_path, validation_fraction):
    updated = update_model(saved_path, *generate_rows("a", 20), epochs=1, validation_fraction=validation_fraction)
    for _ in range(2):
        updated.save_pretrained(tmp_path)
    assert HANClassifier.from_pretrained(tmp_path).metrics_ == updated.metrics_ != {}


def test_multi_label_update_keeps_labels_that_the_new_rows_lack(save_model):
    texts, topics = generate_rows(SAVED_TOPICS, 80)
    path = save_model(texts, [[topic] for topic in topics])
    # Half of the new rows also are about "a", but are not annotated for it.
    texts = [text + " akey0 akey1" * (index % 2) for index, text in enumerate(generate_rows("x", 60, seed=1)[0])]
    updated = update_model(path, texts, [["x"]] * 60)
    texts, topics = generate_rows([*SAVED_TOPICS, "x"], 40, seed=9)
    assert updated.score(texts, [[topic] for topic in topics]) > 0.9


def test_report_compares_models_and_marks_partial_scores(saved_path, caplog):
    sources = Sources(Examples(*generate_rows("x", 60, 1)), test=Examples(*generate_rows([*SAVED_TOPICS, "x"], 20, 9)))
    with caplog.at_level(logging.INFO, "hf_han"):
        result = train_model(sources, resolve_options({"from_model": saved_path, "epochs": 10}))
    metrics = result.metadata[METRICS_FILE]
    assert "validation" not in metrics
    assert metrics["partial_validation"]["before_update"]["accuracy"] == 0
    saved_accuracy = HANClassifier.from_pretrained(saved_path).score(*generate_rows([*SAVED_TOPICS, "x"], 20, 9))
    assert metrics["test"]["before_update"]["accuracy"] == pytest.approx(saved_accuracy)
    assert metrics["test"]["saved_classes"]["accuracy_before"] == pytest.approx(saved_accuracy * 5 / 4)
    assert "with 0 of the 4 saved classes" in caplog.text
    assert "validation loss" not in caplog.text


def test_update_that_cannot_keep_and_learn_is_refused(saved_path):
    texts, _ = generate_rows("a", 60, seed=1)  # The new class is indistinguishable from a saved one.
    sources = Sources(Examples(texts, ["x"] * 60), test=Examples(*generate_rows(SAVED_TOPICS, 20, 9)))
    with pytest.raises(DataError, match=r"Give at least \d+ rows of each of the saved classes a, b, c, d"):
        train_model(sources, resolve_options({"from_model": saved_path, "epochs": 10}))


def test_update_is_checked_without_test_rows_or_distillation(saved_path):
    with pytest.raises(DataError, match="on pseudo-documents"):
        update_model(saved_path, *generate_rows("x", 60, seed=1), distillation_steps=0, learning_rate=0.05)


def test_new_class_is_checked_on_test_rows(saved_path):
    test = Examples(generate_rows("a", 20, seed=9)[0], ["x"] * 20)
    sources = Sources(Examples(*generate_rows("x", 60, seed=1)), test=test)
    with pytest.raises(DataError, match=r"only \d of the 20 test rows of x"):
        train_model(sources, resolve_options({"from_model": saved_path, "epochs": 10}))


def test_new_class_of_long_documents_needs_test_rows(saved_path):
    def generate_long_rows(topics, rows_per_topic, seed):
        parts = [generate_rows(topics, rows_per_topic, seed + offset) for offset in range(8)]
        return Examples([". ".join(row) for row in zip(*(texts for texts, _ in parts), strict=True)], parts[0][1])

    train, options = generate_long_rows("x", 60, 10), resolve_options({"from_model": saved_path, "epochs": 10})
    for test in None, generate_long_rows("ax", 5, 20):
        with pytest.raises(DataError, match="a test set with the saved and the new classes"):
            train_model(Sources(train, test=test), options)
    result = train_model(Sources(train, test=generate_long_rows([*SAVED_TOPICS, "x"], 5, 20)), options)
    assert result.metadata[METRICS_FILE]["test"]["accuracy"] > 0.9


def test_few_new_labels_without_saved_ones_need_from_mode(saved_path):
    rows = generate_rows("xy", 20)
    with pytest.raises(DataError, match=r"from_mode='extend'.*from_mode='replace'"):
        update_model(saved_path, *rows)
    assert list(update_model(saved_path, *rows, from_mode="replace", epochs=1).classes_) == ["x", "y"]


def test_sufficient_data_trains_the_whole_network(saved_path):
    updated = update_model(saved_path, *generate_rows(SAVED_TOPICS, 80, seed=1), epochs=1)
    saved = HANClassifier.from_pretrained(saved_path).model_
    assert not updated.model_.han.word_level.gru.weight_ih_l0.equal(saved.han.word_level.gru.weight_ih_l0)
    assert updated.metrics_["validation"]["before_update"]["accuracy"] > 0.9


def test_saved_model_is_scored_as_it_reads_the_test_rows(saved_path):
    def add_suffixes(texts, labels):  # The saved model reads these words in pieces. The update appends them whole.
        return [re.sub(r"(key\d)", r"\1s", text) for text in texts], labels

    train, test = (Examples(*add_suffixes(*generate_rows(SAVED_TOPICS, 20, seed))) for seed in (1, 2))
    options = resolve_options({"from_model": saved_path, "from_mode": "adapt", "epochs": 1})
    reported = train_model(Sources(train, test=test), options).metadata[METRICS_FILE]["test"]["before_update"]
    assert reported["accuracy"] == HANClassifier.from_pretrained(saved_path).score(test.texts, test.labels) > 0.6


def test_other_label_scheme_with_a_shared_name_gets_a_new_classifier(save_model, caplog):
    path, topics = save_model(*generate_rows("abcdefghij", 20)), "jklmnopqrstu"
    classifier = update_model(path, *generate_rows(topics, 8))
    assert classifier.classes_.tolist() == list(topics)
    assert classifier.score(*generate_rows(topics, 10, seed=1)) > 0.9
    assert "few of the labels are the saved model's" in caplog.text


def test_new_classifier_gets_subwords_from_a_format_1_model():
    path = Path(__file__).parents[1] / "released" / "v1" / "model"
    classifier = update_model(path, *generate_rows(SAVED_TOPICS, 10), from_mode="replace")
    assert "<unk>" not in classifier.tokenizer_.backend_tokenizer.encode("<p>unseen</p>").tokens


def test_baseline_is_logged_beside_the_test_score(caplog):
    train, test = (Examples(*generate_rows(SAVED_TOPICS, 10, seed)) for seed in (1, 2))
    with caplog.at_level(logging.INFO, "hf_han"):
        train_model(Sources(train, test=test), resolve_options({"validation_fraction": 0, "epochs": 1}))
    assert re.search(r"Test: accuracy.*\n.*the best linear model", caplog.text)
