"""The option `target_precision`, and the scope statistics that every run saves."""

import logging

import numpy as np
import pytest

from hf_han import HANPredictor
from hf_han.data import Examples
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.training import preparation
from hf_han.training.options import resolve_options
from hf_han.training.stage_trainer import StageTrainer
from hf_han.training.target_precision import TargetPrecisionError
from hf_han.training.train import Sources, train_model

SMALL_OPTIONS = {"epochs": 1, "distillation_steps": 0, "embedding_size": 12, "word_hidden_size": 8}
# Their keywords disagree, so their label cannot be predicted.
AMBIGUOUS_KEYWORDS = "goal soup orbit."


def add_ambiguous_rows(texts, labels):
    ambiguous = [" ".join(word for word in text.split() if word.startswith("w")) for text in texts[::2]]
    return texts + [f"{text} {AMBIGUOUS_KEYWORDS}" for text in ambiguous], labels + labels[: len(ambiguous)]


def test_threshold_reaches_target_on_new_rows(make_classifier, make_documents, caplog):
    texts, labels = add_ambiguous_rows(*make_documents(300))
    with caplog.at_level(logging.INFO, "hf_han"):
        classifier = make_classifier(target_precision=0.95, validation_fraction=0.4, verbose=True).fit(texts, labels)
    assert "Training rows held out" in caplog.text
    assert "Training on the held-out rows" not in caplog.text
    metrics = classifier.evaluate(Examples(*add_ambiguous_rows(*make_documents(600, seed=1))))
    assert metrics["accuracy"] < 0.85
    assert metrics["abstention"]["precision"] > 0.935
    assert metrics["abstention"]["coverage"] > 0.55


def test_multi_label_target_raises_thresholds_of_student(make_classifier, make_documents):
    student_options = {"recipe": "fast", "student_hidden_size": 8, "student_embedding_size": 8, "student_steps": 40}
    classifier = make_classifier(target_precision=0.9, validation_fraction=0.3, **student_options)
    classifier.fit(*make_documents(task="multi"))
    point, config = classifier.metrics_["target_precision"], classifier.model_.config
    assert min(point["precision"], point["best_precision"]) >= 0.9
    assert min(config.thresholds) >= point["threshold"]
    assert config.abstention_threshold is None


def test_refusal_in_python_holds_the_trained_classifier(make_classifier, make_documents):
    texts, labels = make_documents(100, seed=1)
    labels[::4] = ["food"] * 25
    with pytest.raises(TargetPrecisionError) as raised:
        make_classifier(target_precision=0.98, epochs=1).fit(*make_documents(), validation=(texts, labels))
    assert (
        raised.value.classifier.evaluate(Examples(texts, labels))["abstention"]["precision"]
        >= raised.value.best_precision
    )


def test_held_out_words_stay_out_of_vocabulary(make_documents):
    texts, labels = make_documents(60)
    texts = [f"{text} pair{chr(97 + index // 2 % 26) * (2 + index // 52)}" for index, text in enumerate(texts)]
    options = resolve_options(SMALL_OPTIONS | {"target_precision": 0.5, "vectors": "random", "subwords": False})
    result = train_model(Sources(Examples(texts, labels)), options)
    rates = (
        TorchPredictor(result.model, result.tokenizer)
        .compute_prediction([text.split()[-1] for text in texts])
        .unknown_rate
    )
    assert 6 <= rates.sum() <= 12  # The words of the 6 held-out rows, each of which one other row has.


def test_refused_run_resumes_with_lower_target(make_documents, tmp_path, monkeypatch):
    validation_texts, validation_labels = make_documents(200, seed=1)
    validation_labels[::4] = ["food"] * 50
    sources = Sources(Examples(*make_documents()), Examples(validation_texts, validation_labels))
    with pytest.raises(TargetPrecisionError, match=r"The best that the validation rows support is 0\.\d+") as raised:
        train_model(sources, resolve_options(SMALL_OPTIONS | {"target_precision": 0.99}), tmp_path)
    assert not (tmp_path / "config.json").exists()

    monkeypatch.setattr(StageTrainer, "train", lambda *_, **__: pytest.fail("The run trained again."))
    best_precision, expected = raised.value.best_precision, raised.value.result
    train_model(sources, resolve_options(SMALL_OPTIONS | {"target_precision": best_precision}), tmp_path)
    predictor = HANPredictor.from_pretrained(tmp_path)
    assert 0 < predictor.spec.abstention_threshold <= expected.model.config.abstention_threshold
    expected_scores = TorchPredictor(expected.model, expected.tokenizer).predict_proba(validation_texts)
    np.testing.assert_allclose(predictor.predict_proba(validation_texts), expected_scores, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({"target_precision": 95}, "single", "above 0 and below 1"),
        ({"target_precision": 0.9, "refit": True}, "single", "cannot be used with refit"),
        ({"target_precision": 0.9}, "regression", "needs classes"),
        ({"target_precision": 0.95}, "single", r"there are 15, which can show at most 0\.8"),
        ({"target_precision": 0.9, "validation_fraction": 0}, "single", "there are 0"),
    ],
)
def test_impossible_target_is_refused_before_any_fitting(
    make_classifier, make_documents, monkeypatch, options, task, message
):
    monkeypatch.delattr(preparation, "build_run_vocabulary")
    with pytest.raises(ValueError, match=message):
        make_classifier(**options).fit(*make_documents(task=task))


def test_validation_rows_that_training_sees_do_not_count(make_classifier, make_documents):
    with pytest.raises(ValueError, match="there are 0"):
        make_classifier(target_precision=0.9).fit(*make_documents(), validation=make_documents())


@pytest.mark.parametrize("from_mode", [None, "adapt", "replace"])
def test_rows_that_a_saved_model_may_know_are_not_held_out(
    make_classifier, make_documents, fitted_classifier, tmp_path, monkeypatch, from_mode
):
    fitted_classifier.save_pretrained(tmp_path)
    monkeypatch.delattr(preparation, "build_run_vocabulary")
    with pytest.raises(ValueError, match="needs rows that the saved model was not trained on"):
        make_classifier(from_model=tmp_path, from_mode=from_mode, target_precision=0.5).fit(*make_documents())


def test_update_drops_threshold_and_keeps_scope(make_classifier, make_documents, fitted_classifier, tmp_path, caplog):
    config = fitted_classifier.model_.config
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config, "abstention_threshold", 0.9)
        fitted_classifier.save_pretrained(tmp_path)
    texts, labels = make_documents(60, seed=1)
    updated = make_classifier(from_model=tmp_path).fit([f"{text} Novel." for text in texts], labels).model_.config
    assert "The saved model abstains" in caplog.text
    assert updated.abstention_threshold is None
    assert updated.scope_statistics["first_ids"] == [*config.scope_statistics["first_ids"], config.vocab_size]
