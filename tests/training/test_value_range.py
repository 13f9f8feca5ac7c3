"""A regression trained on long documents must not extrapolate on a single word."""

import copy

import numpy as np
import pytest
import torch

from hf_han import HANPredictor
from hf_han.cli import main


@pytest.fixture(scope="module")
def regressor(make_classifier):
    rng, ratings = np.random.default_rng(0), np.arange(200) % 10 + 1.0
    texts = [
        " ".join(
            rng.permutation(
                ["great"] * int(rating)
                + ["awful"] * int(11 - rating)
                + [f"w{index}" for index in rng.integers(50, size=80)]
            )
        )
        for rating in ratings
    ]
    return make_classifier(task="regression").fit(texts, ratings)


def test_every_interface_stays_in_the_range_of_the_labels(regressor, tmp_path):
    texts, expected = ["awful", "great"], [1, 10]
    regressor.save_pretrained(tmp_path / "model")
    predictor = HANPredictor.from_pretrained(tmp_path / "model")
    assert regressor.predict(texts).tolist() == predictor.predict(texts).tolist() == expected
    assert predictor.warm_up().predict(texts[:1]).tolist() == expected[:1]
    inputs = regressor.tokenizer_(texts, padding=True, return_tensors="pt")
    assert regressor.model_(**inputs).logits[:, 0].tolist() == expected
    explanations = predictor.explain(texts)
    assert [each.logit for each in explanations] == expected
    assert all(1 < each.base < 10 for each in explanations)

    session_class = pytest.importorskip("onnxruntime").InferenceSession
    assert main(["export", "--model", str(tmp_path / "model"), "--onnx", str(tmp_path / "onnx")]) == 0
    feeds = {"ids": inputs.input_ids.numpy().ravel(), "lengths": np.array([1, 1])}
    assert session_class(tmp_path / "onnx" / "model.onnx").run(["scores"], feeds)[0][:, 0].tolist() == expected


def test_further_training_removes_the_range(regressor):
    model = copy.deepcopy(regressor.model_).train()
    inputs = regressor.tokenizer_(["great"], padding=True, return_tensors="pt")
    model.han.eval()  # Dropout could remove the one word's feature.
    assert model(**inputs, labels=torch.tensor([50.0])).logits.item() > 10
    assert model.config.value_range is None
