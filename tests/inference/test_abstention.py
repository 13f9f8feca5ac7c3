"""Thresholds, `top_k`, `unknown_rate` and `out_of_scope` in predictions."""

import sys
from dataclasses import asdict, replace

import numpy as np
import pytest

from hf_han import HANPredictor
from hf_han.core.model_spec import ModelSpec
from hf_han.core.scope_statistics import ScopeStatistics
from hf_han.inference.keep_rule import KeepRule
from hf_han.inference.prediction import Prediction
from hf_han.model.torch_predictor import TorchPredictor

pytestmark = pytest.mark.filterwarnings("ignore:.* of these words")

SCORES = np.float32([[0.9, 0.04, 0.06], [0.2, 0.5, 0.3], [0.15, 0.1, 0.75]])
SPEC = ModelSpec(id2label={0: "7", 1: "8", 2: "9"}, classes=[7, 8, 9], abstention_threshold=0.75)
STATISTICS = asdict(ScopeStatistics([0, 3, 20], [4.0, -1.0, 2.0], 5.0, [1.0, -0.1, -0.5], 1.0))


@pytest.mark.parametrize(
    ("threshold", "expected"), [(None, [7, None, 9]), (0, [7, 8, 9]), (0.8, [7, None, None]), (1, [None] * 3)]
)
def test_prediction_abstains_below_threshold_and_keeps_scores(threshold, expected):
    prediction = Prediction(SPEC, SCORES, threshold=threshold)
    records = prediction.to_records()
    assert prediction.labels.tolist() == [record["label"] for record in records] == expected
    assert [record["score"] for record in records] == [0.9, 0.5, 0.75]
    assert records[1]["scores"] == {"7": 0.2, "8": 0.5, "9": 0.3}


def test_threshold_replaces_multi_label_thresholds():
    spec = replace(SPEC, problem_type="multi_label_classification", thresholds=[0.1, 0.9, 0.9])
    assert Prediction(spec, SCORES).labels == [[7], [7], [7]]
    assert Prediction(spec, SCORES, threshold=0.25).labels == [[7], [8, 9], [9]]


def test_top_k_limits_and_sorts_scores():
    actual = [list(record["scores"].items()) for record in Prediction(SPEC, SCORES).to_records(top_k=2)]
    assert actual == [[("7", 0.9), ("9", 0.06)], [("8", 0.5), ("9", 0.3)], [("9", 0.75), ("7", 0.15)]]
    with pytest.raises(ValueError, match="top_k must be an integer of at least 1"):
        Prediction(SPEC, SCORES).to_records(top_k=0)


@pytest.mark.parametrize(("threshold", "expected"), [(None, [False, False, True]), (0.5, [False, True, True])])
def test_filter_drops_abstentions_unless_given_a_threshold(threshold, expected):
    rule = KeepRule.from_labels(SPEC.label_set, [8, 9], threshold)
    assert rule.select_rows(Prediction(SPEC, SCORES)).tolist() == expected


@pytest.mark.parametrize("threshold", [-0.1, 90, float("nan"), "0.5", True])
def test_invalid_threshold_is_refused(trained_predictor, threshold):
    for predict in trained_predictor.predict, trained_predictor.compute_prediction:
        with pytest.raises(ValueError, match="threshold must be a probability"):
            predict(["good"], threshold)


def test_saved_threshold_applies_to_predict_and_explain(tokenizer, make_model, tmp_path):
    make_model(tokenizer, abstention_threshold=0.999).save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    predictor = HANPredictor.from_pretrained(tmp_path)
    assert predictor.predict(["good"]).tolist() == [None]
    assert predictor.explain("good").to_dict()["abstained"]
    assert predictor.predict(["good"], threshold=0).tolist() == [predictor.explain("good").label]


def test_unknown_rate_counts_words_not_pieces():
    texts = ["the film was good", "the film was qzxqzxqzx", "qzxqzxqzx \U00010400", "", "good"]
    assert HANPredictor.from_pretrained().compute_prediction(texts).unknown_rate.tolist() == [0, 0.25, 1, 1, 0]


def test_every_blank_text_is_out_of_scope(trained_predictor):
    spaces = [*filter(str.isspace, map(chr, range(sys.maxunicode)))]
    prediction = trained_predictor.compute_prediction(["", "".join(spaces), *spaces, "great"])
    assert (
        prediction.is_blank.tolist() == (prediction.out_of_scope == 1).tolist() == [True] * (len(spaces) + 2) + [False]
    )
    assert trained_predictor.compute_prediction([]).to_records() == []


@pytest.mark.parametrize("label_count", [1, 2, 19])
def test_out_of_scope_is_independent_of_batch_and_backend(tokenizer, make_model, tmp_path, label_count):
    model = make_model(tokenizer, num_labels=label_count, scope_statistics=STATISTICS, backend="reference")
    model.classifier.weight.data *= 100
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    texts = ["The film was good. I loved it!", "Bad", "Ceci est &amp; texte", "Slow at first, but great. " * 30]
    expected = TorchPredictor(model, tokenizer).compute_prediction(texts)
    assert np.ptp(expected.out_of_scope) > 0.01
    assert expected.unknown_rate.any()
    for predictor in HANPredictor.from_pretrained(tmp_path), HANPredictor.from_pretrained(tmp_path).warm_up():
        predictions = [predictor.compute_prediction([text]) for text in texts]
        np.testing.assert_allclose([each.out_of_scope[0] for each in predictions], expected.out_of_scope, atol=1e-4)
        assert [each.unknown_rate[0] for each in predictions] == expected.unknown_rate.tolist()


@pytest.mark.parametrize(
    "changes",
    [
        {"first_ids": [1, 3, 20]},
        {"first_ids": [0, 20, 3]},
        {"weights": [1]},
        {"bias": "1"},
        {"prior_length": -1},
        {"a": 1},
    ],
    ids=str,
)
def test_edited_scope_statistics_are_refused(changes):
    with pytest.raises(ValueError, match="scope_statistics is not as training wrote it"):
        ModelSpec(scope_statistics=STATISTICS | changes).validate()
