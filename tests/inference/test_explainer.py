import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch
from scipy.special import expit

from hf_han import HANPredictor
from hf_han.inference.attribution import _compute_baseline_vector, smooth_attributions
from hf_han.model.backends.reference import run_level
from hf_han.model.torch_predictor import TorchPredictor

TEXTS = [
    "The film was good. The acting was awful, and I hated the ending! Is it too long?",
    "Good",
    "",
    "  Zzyzx 👍🏽 <b>good</b>.<br /><br />İstanbul, cafe\u0301 \ud800 很好。 bad ",
    "good " * 250,
]
TASKS = {
    "binary": {"num_labels": 2},
    "single": {"num_labels": 4},
    "multi": {"num_labels": 3, "problem_type": "multi_label_classification"},
    "regression": {"num_labels": 1, "problem_type": "regression"},
}


def explain(model, tokenizer, texts, label=None):
    return TorchPredictor(model, tokenizer).explain(texts, label)


def list_words(explanation):
    return [word for sentence in explanation.sentences for word in sentence.words]


def get_contributions(explanation):
    return np.array([word.contribution for word in list_words(explanation)])


@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("task", TASKS)
def test_explanation_matches_scores_and_sums_consistently(tokenizer, make_model, task, pooling):
    model = make_model(tokenizer, pooling=pooling, **TASKS[task])
    scores = TorchPredictor(model, tokenizer).predict_proba(TEXTS)
    for explanation, row in zip(explain(model, tokenizer, TEXTS), scores, strict=True):
        if task == "regression":
            assert explanation.value == explanation.logit == pytest.approx(row[0], abs=1e-5)
        else:
            assert explanation.label == f"LABEL_{row.argmax()}"
            assert expit(explanation.logit) == pytest.approx(explanation.score) == pytest.approx(row.max(), abs=1e-5)
        assert sum(sentence.attention for sentence in explanation.sentences) == pytest.approx(1, abs=1e-5)
        for sentence in explanation.sentences:
            assert sum(word.contribution for word in sentence.words) == pytest.approx(sentence.contribution, abs=1e-9)
            assert sum(word.attention for word in sentence.words) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("task", ["binary", "multi", "regression"])
def test_contributions_sum_to_logit_minus_that_of_baseline_document(tokenizer, make_model, task, pooling):
    model = make_model(tokenizer, pooling=pooling, backend="reference", **TASKS[task])
    predictor = TorchPredictor(model, tokenizer)
    baseline_vector = torch.from_numpy(_compute_baseline_vector(predictor.network))
    for explanation in predictor.explain(TEXTS, None if task == "regression" else "LABEL_1"):
        lengths = np.array([len(explanation.sentences)])
        pooled = run_level(model.han.sentence_level, baseline_vector.repeat(lengths[0], 1), None, lengths, False).pooled
        logits = model.classifier(pooled)[0].tolist()
        baseline_logit = {"binary": logits[-1] - logits[0], "multi": logits[len(logits) // 2], "regression": logits[0]}[
            task
        ]
        assert explanation.base == pytest.approx(baseline_logit, abs=1e-5)
        assert get_contributions(explanation).sum() == pytest.approx(explanation.logit - baseline_logit, abs=1e-5)


def test_versus_explains_the_difference_of_two_logits(tokenizer, make_model):
    model = make_model(tokenizer, num_labels=4)
    predictor, texts = TorchPredictor(model, tokenizer), [TEXTS[0]] * 3
    contrast, *unchanged = predictor.explain(texts, "LABEL_1", versus=["LABEL_3", "LABEL_1", None])
    [logits] = predictor.predict_logits(texts[:1])
    assert contrast.logit == pytest.approx(logits[1] - logits[3], abs=1e-5)
    assert contrast.to_dict()["versus"] == "LABEL_3"
    assert [explanation.versus for explanation in unchanged] == [None, None]
    assert unchanged[0].logit == pytest.approx(predictor.explain(texts[0], "LABEL_1").logit, abs=1e-5)

    binary_model = make_model(tokenizer, num_labels=2)
    head = {f"classifier.{name}": weight[[1, 3]] for name, weight in model.classifier.state_dict().items()}
    binary_model.load_state_dict(model.state_dict() | head)
    expected = TorchPredictor(binary_model, tokenizer).explain(texts[0], "LABEL_0")
    assert get_contributions(contrast) == pytest.approx(get_contributions(expected), abs=1e-6)
    with pytest.raises(ValueError, match="versus needs a single-label model"):
        TorchPredictor(make_model(tokenizer, **TASKS["multi"]), tokenizer).explain(texts, versus="LABEL_1")


def test_base_is_independent_of_words(trained_predictor):
    first, second = trained_predictor.explain(["It was great. We went home.", "Awful. Dull, dull, dull."], "positive")
    assert first.logit > 2 > -2 > second.logit
    assert first.base == pytest.approx(second.base, abs=1e-5)


@pytest.mark.parametrize(("keyword", "label"), [("awful", "negative"), ("great", "positive")])
def test_keyword_and_its_sentence_have_top_attribution(trained_predictor, keyword, label):
    text = f"We went on a Monday. It is set in a town. The acting was {keyword} there. My sister drove us home."
    [explanation] = trained_predictor.explain([text])
    assert explanation.label == label
    assert max(list_words(explanation), key=lambda word: word.contribution).text == keyword
    *others, best = sorted(explanation.sentences, key=lambda sentence: sentence.contribution)
    assert best.text == f"The acting was {keyword} there."
    assert best.contribution > 3 * max(abs(sentence.contribution) for sentence in others)


def test_smoothing_stays_within_sentence():
    smoothed = smooth_attributions(np.array([0, 0, 1.0, 0, 0, 0, 0, -2.0]), np.array([5, 2, 1]))
    np.testing.assert_allclose(smoothed, [*np.array([1, 2, 4, 2, 1]) / 10, 0, 0, -2])


def test_opposite_binary_label_negates_contributions(trained_predictor):
    text = "The acting was wonderful. We went home."
    predicted, other = trained_predictor.explain([text, text], [None, "negative"])
    assert (predicted.label, other.label, other.predicted) == ("positive", "negative", "positive")
    assert other.score == pytest.approx(1 - predicted.score)
    np.testing.assert_allclose(get_contributions(other), -get_contributions(predicted), atol=1e-5)


def test_contributions_are_invariant_to_logit_shift(tokenizer, make_model):
    model = make_model(tokenizer, num_labels=4)
    [before] = explain(model, tokenizer, TEXTS[:1])
    with torch.no_grad():
        model.classifier.weight += torch.randn(model.classifier.in_features)
    [after] = explain(model, tokenizer, TEXTS[:1])
    np.testing.assert_allclose(get_contributions(after), get_contributions(before), atol=1e-5)


def test_spans_index_original_text(tokenizer, make_model):
    [explanation] = explain(make_model(tokenizer), tokenizer, TEXTS[3:4])
    substrings = [TEXTS[3][word.start : word.end] for word in list_words(explanation)]
    assert substrings == [word.text for word in list_words(explanation)]
    assert {"Zzyzx", "👍🏽", "good", "İstanbul", "很", "bad"} <= set(substrings)
    assert explanation.sentences[0].text == "Zzyzx 👍🏽 <b>good</b>."


def test_explanation_is_independent_of_batch_backend_and_mode(tokenizer, make_model, monkeypatch):
    sizes = {"word_num_layers": 2, "sentence_num_layers": 2}
    expected = explain(make_model(tokenizer, **sizes), tokenizer, TEXTS * 20)[: len(TEXTS)]
    monkeypatch.setattr("hf_han.inference.predictor._CHARACTERS_PER_EXPLAINED_CHUNK", 20)
    training = make_model(tokenizer, **sizes).train()
    for model in make_model(tokenizer, backend="reference", **sizes), training, make_model(tokenizer, **sizes).double():
        with torch.inference_mode():
            actual = explain(model, tokenizer, TEXTS)
        for pair in zip(actual, expected, strict=True):
            np.testing.assert_allclose(*map(get_contributions, pair), atol=1e-5)
        assert all(parameter.grad is None for parameter in model.parameters())
    assert training.training


@pytest.mark.parametrize("pooling", ["attention", "max"])
def test_recomputed_word_states_give_same_contributions(tokenizer, make_model, monkeypatch, pooling):
    model = make_model(tokenizer, pooling=pooling)
    expected = explain(model, tokenizer, TEXTS)
    for module in "explainer", "attribution":
        monkeypatch.setattr(f"hf_han.inference.{module}.MAX_KEPT_STATES", 7)
    for pair in zip(explain(model, tokenizer, TEXTS), expected, strict=True):
        np.testing.assert_allclose(*map(get_contributions, pair), atol=1e-6)


def test_windowed_gradient_approximates_exact_one(monkeypatch):
    texts = ["We went on a Monday. " * 20 + "The acting was awful. " + "It is set in a town. " * 29, "Great."]
    predictor = HANPredictor.from_pretrained()
    expected = predictor.explain(texts, "negative")
    monkeypatch.setattr("hf_han.inference.attribution._MAX_GRADIENT_SENTENCES", 16)
    long, short = predictor.explain(texts, "negative")
    assert long.base == pytest.approx(expected[0].base, abs=1e-5)
    assert np.argmax(long.arrays.sentence_contributions) == 20
    assert 0.9 < np.corrcoef(get_contributions(long), get_contributions(expected[0]))[0, 1] < 1 - 1e-6
    np.testing.assert_allclose(get_contributions(short), get_contributions(expected[1]), atol=1e-5)


def test_labels_keep_their_original_type(tokenizer, make_model):
    model = make_model(tokenizer, id2label={0: "3", 1: "1", 2: "2"}, classes=[3, 1, 2])
    for label in 1, "1", np.int64(1), [1], np.array([1]):
        assert explain(model, tokenizer, ["good"], label)[0].label == 1
    with pytest.raises(ValueError, match=r"0 is not one of the model's labels\. Choose from: 3, 1, 2"):
        explain(model, tokenizer, ["good"], 0)
    with pytest.raises(ValueError, match="2 labels for 1 texts"):
        explain(model, tokenizer, ["good"], [1, 2])
    with pytest.raises(ValueError, match="predicts a value"):
        explain(make_model(tokenizer, **TASKS["regression"]), tokenizer, ["good"], 1)


def test_multi_label_default_target_is_predicted_label(tokenizer, make_model):
    model = make_model(tokenizer, **TASKS["multi"])
    lowest_index = TorchPredictor(model, tokenizer).predict_logits(["good"]).argmin()
    model.config.thresholds = [0.0 if label == lowest_index else 1.0 for label in range(3)]
    [explanation] = explain(model, tokenizer, ["good"])
    assert explanation.predicted == [explanation.label] == [f"LABEL_{lowest_index}"]


def test_dataclass_fields_match_json(trained_predictor):
    [explanation] = trained_predictor.explain(["Great. We went home."])
    assert pickle.loads(pickle.dumps(explanation)) == explanation
    line, fields = json.loads(json.dumps(explanation.to_dict())), dataclasses.asdict(explanation)
    assert list(line) == ["label", "score", "base", "logit", "text", "sentences"]
    assert list(line["sentences"][1]) == ["start", "end", "attention", "contribution", "words"]
    assert line["sentences"][1]["words"][0] | {"text": "We"} == fields["sentences"][1]["words"][0]


def test_empty_and_invalid_input(trained_predictor):
    assert trained_predictor.explain([]) == []
    with pytest.raises(ValueError, match="index 1 is of type dict"):
        trained_predictor.explain(["good", {}])
