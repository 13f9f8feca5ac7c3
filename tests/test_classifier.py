import inspect
import itertools
import json
import pickle
from dataclasses import fields

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import pipeline

from hf_han import HANClassifier, HANPredictor
from hf_han.cli import main
from hf_han.training.options import Options


def have_equal_weights(first, second):
    first_weights, second_weights = first.model_.state_dict(), second.model_.state_dict()
    return all(torch.equal(first_weights[name], second_weights[name]) for name in first_weights)


def test_constructor_parameters_match_options():
    parameters = inspect.signature(HANClassifier).parameters
    names = [field.name for field in fields(Options)]
    assert list(parameters) == [*names, "random_state", "class_weight", "verbose"]
    assert all(parameters[name].default is None for name in names)
    assert {parameter.kind for parameter in parameters.values()} == {inspect.Parameter.KEYWORD_ONLY}
    values = {name: object() for name in parameters}
    assert HANClassifier(**values).get_params() == values


@pytest.mark.parametrize("task", ["single", "multi", "regression"])
def test_each_task_trains_and_scores_match_across_interfaces(task, make_classifier, make_documents, tmp_path):
    classifier = make_classifier(epochs=8).fit(*make_documents(300, task))
    texts, labels = make_documents(90, task, seed=1)
    assert classifier.task_ == task
    assert classifier.score(texts, labels) > (0.8 if task == "regression" else 0.9)
    classifier.save_pretrained(tmp_path)
    reloaded, scores = HANClassifier.from_pretrained(tmp_path), classifier.predict_proba(texts)
    np.testing.assert_array_equal(reloaded.predict_proba(texts), scores)
    assert list(reloaded.predict(texts)) == list(classifier.predict(texts))
    np.testing.assert_allclose(
        HANPredictor.from_pretrained(tmp_path).predict_proba(texts), scores, rtol=1e-6, atol=1e-6
    )
    assert reloaded.metrics_ == classifier.metrics_
    pipeline_output = pipeline("text-classification", str(tmp_path), top_k=None)(texts[:5])
    by_label = [[entry["score"] for entry in sorted(row, key=lambda entry: entry["label"])] for row in pipeline_output]
    np.testing.assert_allclose(by_label, scores[:5], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "mean"},
        {"pooling": "max", "epochs": 10},
        {"word_num_layers": 2, "sentence_num_layers": 2, "epochs": 8},
        {"evidence": False, "vectors": "random", "epochs": 15, "learning_rate": 0.02},
        {"backend": "reference"},
        {"training_args": {"bf16": True}},
        {"training_args": {"optim": "adafactor", "label_smoothing_factor": 0.1, "gradient_accumulation_steps": 2}},
    ],
    ids=str,
)
def test_options_train(options, make_classifier, make_documents):
    assert make_classifier(**options).fit(*make_documents()).score(*make_documents(60, seed=1)) > 0.85


def test_seed_determines_weights(make_classifier, make_documents, fitted_classifier):
    assert have_equal_weights(make_classifier().fit(*make_documents()), fitted_classifier)
    assert not have_equal_weights(make_classifier(seed=1).fit(*make_documents()), fitted_classifier)


@pytest.mark.parametrize("classes", [(7, 8, 20), ("007", "NA", "é"), (False, True, True)], ids=str)
def test_predicted_labels_keep_their_types(classes, make_classifier, make_documents, tmp_path):
    texts, labels = make_documents()
    names = dict(zip(("food", "space", "sport"), classes, strict=True))
    make_classifier().fit(texts, [names[label] for label in labels]).save_pretrained(tmp_path)
    predictions = HANClassifier.from_pretrained(tmp_path).predict(["soup oven spice", "goal match coach"]).tolist()
    assert [(type(prediction), prediction) for prediction in predictions] == [
        (type(classes[index]), classes[index]) for index in (0, 2)
    ]


def test_predict_returns_matrix_after_fit_on_matrix(make_classifier, make_documents, tmp_path):
    texts, labels = make_documents(200, "multi")
    matrix = MultiLabelBinarizer().fit_transform(labels)
    for targets in matrix, matrix.tolist():
        classifier = make_classifier(epochs=6).fit(texts, targets)
        predictions = classifier.predict(texts)
        assert (predictions == matrix).mean() > 0.9
    classifier.save_pretrained(tmp_path)
    for loader in HANClassifier, HANPredictor:
        np.testing.assert_array_equal(loader.from_pretrained(tmp_path).predict(texts), predictions, strict=True)
    assert classifier.fit(texts, labels).predict(["soup oven spice"]) == [["food"]]


def test_bytes_labels_are_decoded(make_classifier, make_documents):
    texts, labels = make_documents()
    classifier = make_classifier().fit(texts, np.array([f"{label}é".encode() for label in labels]))
    assert classifier.classes_.tolist() == ["foodé", "spaceé", "sporté"]


@pytest.mark.parametrize(
    "column_type", [np.array, pd.Series, lambda values: datasets.Dataset.from_dict({"x": values})["x"]]
)
def test_column_types_give_equal_weights(column_type, make_classifier, make_documents, fitted_classifier):
    texts, labels = make_documents()
    assert have_equal_weights(make_classifier().fit(column_type(texts), column_type(labels)), fitted_classifier)
    assert list(fitted_classifier.predict(column_type(texts))) == list(fitted_classifier.predict(texts))


def test_cross_validation_and_grid_search(make_classifier, make_documents):
    texts, labels = make_documents()
    assert cross_val_score(make_classifier(), texts, labels, cv=2, scoring="f1_macro").min() > 0.85
    search = GridSearchCV(make_classifier(), {"word_hidden_size": [6, 8]}, cv=2, scoring="neg_log_loss").fit(
        texts, labels
    )
    assert search.best_estimator_.model_.config.word_hidden_size == search.best_params_["word_hidden_size"]
    with pytest.raises(NotFittedError):
        make_classifier().predict(texts)


def test_pickle_omits_caches_and_predicts_in_worker_processes(fitted_classifier, make_documents, tmp_path):
    texts, _ = make_documents(40, seed=2)
    fitted_classifier.save_pretrained(tmp_path)
    classifier = HANClassifier.from_pretrained(tmp_path)  # Unlike the shared fixture, it has no caches yet.
    initial_size = len(pickle.dumps(classifier))
    expected = classifier.predict_proba(texts)
    classifier.explain(texts)
    assert len(pickle.dumps(classifier)) < 1.02 * initial_size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(texts), expected)
    scored = datasets.Dataset.from_dict({"text": texts}).map(
        lambda rows: {"scores": classifier.predict_proba(rows["text"])}, batched=True, num_proc=2
    )
    np.testing.assert_allclose(scored["scores"][:], expected, atol=1e-5)


@pytest.mark.parametrize("row_count", [4, 20])
def test_fit_on_few_rows(row_count, make_classifier, make_documents):
    texts, labels = make_documents(row_count)
    classifier = make_classifier().fit(
        [f"{text} the {label}" for text, label in zip(texts, labels, strict=True)], labels
    )
    assert np.isfinite(classifier.predict_proba(["the sport", ""])).all()


def test_fit_on_1000_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(2200) % 1000
    # Short words, because the linear models have a weight for each class and character n-gram.
    words = ["".join(letters) for letters in itertools.product("abcdefghij", repeat=3)]
    texts = [f"w{rng.integers(50)} {words[label]} w{rng.integers(50)}" for label in labels]
    classifier = HANClassifier(epochs=1, distillation_steps=0, adversarial=0, verbose=False)
    classifier.fit(texts[:2000], labels[:2000], validation=(texts[2000:], labels[2000:]))
    assert classifier.score([f"{word} w0" for word in words], range(1000)) > 0.9


def test_fine_tuning_keeps_accuracy_and_adds_words_and_labels(fitted_classifier, make_documents, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    texts, labels = make_documents(60, seed=3)
    texts += [f"w{number} w{number + 1} chord piano." for number in range(30)]
    fine_tuned = HANClassifier(from_model=tmp_path, verbose=False).fit(texts, labels + ["music"] * 30)
    assert list(fine_tuned.classes_) == [*fitted_classifier.classes_, "music"]
    assert fitted_classifier.tokenizer_.get_vocab().items() < fine_tuned.tokenizer_.get_vocab().items()
    assert list(fine_tuned.predict(["w40 w3 chord piano."])) == ["music"]
    assert fine_tuned.score(*make_documents(60, seed=1)) > 0.9
    with pytest.raises(ValueError, match="word_hidden_size cannot change"):
        HANClassifier(from_model=tmp_path, word_hidden_size=9).fit(texts, labels + ["music"] * 30)


def test_fine_tuning_on_only_new_labels_drops_old_labels(fitted_classifier, make_documents, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    texts, labels = make_documents(60)
    renamed = HANClassifier(from_model=tmp_path, epochs=1, verbose=False).fit(texts, [f"on {x}" for x in labels])
    assert list(renamed.classes_) == ["on food", "on space", "on sport"]


def test_fine_tuning_keeps_regression_scale(make_classifier, make_documents, tmp_path):
    texts, values = make_documents(150, "regression")
    first = make_classifier().fit(texts, values)
    first.save_pretrained(tmp_path)
    reloaded = HANClassifier(from_model=tmp_path, epochs=1, learning_rate=0, verbose=False).fit(texts, values)
    assert np.abs(reloaded.predict(texts) - first.predict(texts)).max() < 15


def test_self_training_learns_words_that_only_unlabelled_texts_have(make_classifier, make_documents):
    texts, labels = make_documents(450, seed=4)
    new_words = {"sport": "umpire", "food": "saucepan", "space": "nebula"}
    unlabelled = [f"{text} {new_words[label]} {new_words[label]}" for text, label in zip(texts, labels, strict=True)]
    classifier = make_classifier(
        teachers=2, self_training_rounds=2, self_training_epochs=8, word_dropout=0.5, embedding_rate=4
    )
    classifier.fit(*make_documents(), unlabelled=unlabelled)
    assert list(classifier.predict([f"{word} {word}" for word in new_words.values()])) == list(new_words)


def test_class_weights_multiply_the_odds(make_classifier, make_documents, fitted_classifier):
    texts, _ = make_documents(10, seed=5)
    weighted = make_classifier(class_weights={"Space": "5e0"}).fit(*make_documents())
    shift = weighted.decision_function(texts) - fitted_classifier.decision_function(texts)
    np.testing.assert_allclose(shift, np.tile([0, np.log(5), 0], (10, 1)), atol=1e-4)


def test_half_precision_saves_float16_weights_that_match_metrics(make_documents, tmp_path):
    texts, labels = make_documents()
    pd.DataFrame({"text": texts, "label": labels}).to_csv(data := tmp_path / "data.csv")
    flags = ["--train", data, "--test", data, "--output-dir", tmp_path, "--epochs", 1, "--half-precision"]
    assert main(["train", *map(str, flags), "--label-names", "food=cooking"]) == 0
    assert {weight.dtype for weight in load_file(tmp_path / "model.safetensors").values()} == {torch.float16}
    assert pipeline("text-classification", str(tmp_path)).model.dtype == torch.float32
    classifier = HANClassifier.from_pretrained(tmp_path)
    assert list(classifier.classes_) == ["cooking", "space", "sport"]
    renamed = [label.replace("food", "cooking") for label in labels]
    accuracy = json.loads((tmp_path / "metrics.json").read_text())["test"]["accuracy"]
    assert classifier.score(texts, renamed) == classifier.score(texts, labels) == accuracy


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [(None, [0, 1], "by position: 0 = negative"), ("0=negative,1=positive", ["negative", "positive"], "2 classes")],
)
def test_fine_tuning_on_numbered_labels_keeps_classifier_weights(names, classes, message, capsys):
    texts = [f"{word} film number {number}." for number in range(5) for word in ("An awful", "A wonderful")]
    options = {
        "from_model": "han-imdb",
        "label_names": names,
        "epochs": 1,
        "learning_rate": 0,
        "validation_fraction": 0,
    }
    classifier = HANClassifier(**options).fit(texts, [0, 1] * 5)
    assert classifier.classes_.tolist() == classes
    assert classifier.model_.classifier.weight.equal(HANClassifier.from_pretrained().model_.classifier.weight)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "hidden_size"),
    [(["房间很干净，服务也周到", "早餐难吃，空调太吵"], 64), (["clean and quiet room", "cold and late dinner"], 32)],
)
def test_character_level_texts_get_larger_word_hidden_size(texts, hidden_size, make_classifier):
    texts = [f"{text} {number}" for number in range(10, 20) for text in texts]
    config = make_classifier(word_hidden_size=None, epochs=1).fit(texts, [0, 1] * 10).model_.config
    assert (config.word_hidden_size, config.sentence_hidden_size) == (hidden_size, 32)
