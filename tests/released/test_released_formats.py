"""What each released format wrote must keep opening. Never write a directory again; add one for a new version.

A directory holds a `model` with its `scores.json`, and the same run `interrupted`. The texts are generated.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_han import HANClassifier, HANPredictor
from hf_han.cli import main
from hf_han.core.model_spec import FORMAT_VERSION
from hf_han.training.trainer import HANTrainer


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def release_directory(request):
    return Path(__file__).with_name(f"v{request.param}")


def read_scores(release_directory):
    scores = json.loads((release_directory / "scores.json").read_text())
    return list(scores), list(scores.values())


def test_released_model_loads_with_same_scores(release_directory):
    texts, expected = read_scores(release_directory)
    classifier = HANClassifier.from_pretrained(release_directory / "model")
    assert classifier.classes_.tolist() == ["food", "space", "sport"]
    assert classifier.metrics_["validation"]["rows"] == 5
    np.testing.assert_allclose(classifier.predict_proba(texts), expected, atol=1e-5)

    predictor = HANPredictor.from_pretrained(release_directory / "model")
    np.testing.assert_allclose(predictor.predict_proba(texts), expected, atol=1e-5)

    model = AutoModelForSequenceClassification.from_pretrained(release_directory / "model")
    torch.testing.assert_close(model.state_dict(), load_file(release_directory / "model" / "model.safetensors"))
    inputs = AutoTokenizer.from_pretrained(release_directory / "model")(texts, padding=True, return_tensors="pt")
    np.testing.assert_allclose(model(**inputs).logits.detach().softmax(1), expected, atol=1e-5)


def test_released_checkpoint_resumes_at_saved_step(release_directory, tmp_path, monkeypatch):
    steps, training_step = [], HANTrainer.training_step

    def record_step(trainer, *arguments):
        steps.append(trainer.state.global_step)
        return training_step(trainer, *arguments)

    monkeypatch.setattr(HANTrainer, "training_step", record_step)
    output_directory = shutil.copytree(release_directory / "interrupted", tmp_path / "model")
    monkeypatch.chdir(release_directory)
    assert (
        main(
            [
                "train",
                "--train",
                "train.csv",
                "--recipe",
                "recipe.yaml",
                "--output-dir",
                str(output_directory),
                "--resume",
            ]
        )
        == 0
    )
    assert steps[0] == 15
    texts, expected = read_scores(release_directory)
    np.testing.assert_allclose(
        HANClassifier.from_pretrained(output_directory).predict_proba(texts), expected, atol=2e-3
    )
