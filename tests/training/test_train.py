import contextlib
import gc
import logging
import random

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from hf_han import HANPredictor
from hf_han.data import Examples
from hf_han.training.global_state import freeze_existing_objects
from hf_han.training.options import resolve_options
from hf_han.training.train import Sources, train_model


@pytest.mark.parametrize(("task", "row_count", "fraction"), [("single", 60, 0), ("multi", 60, 0), ("single", 3, 0.1)])
def test_no_score_comes_from_training_rows(task, row_count, fraction, make_classifier, make_documents, caplog):
    caplog.set_level(logging.INFO, "hf_han")
    classifier = make_classifier(validation_fraction=fraction, self_training_epochs=1)
    classifier.fit(*make_documents(row_count, task), unlabelled=make_documents(20, seed=1)[0])
    assert classifier.metrics_ == {}
    assert classifier.model_.config.thresholds is None
    assert "no validation score" in caplog.text
    assert not any(text in caplog.text for text in ("F1", "loss", "keeping epoch"))


def test_divergence_is_detected_without_validation_rows(make_classifier, make_documents):
    with pytest.raises(ValueError, match="diverged"):
        make_classifier(validation_fraction=0, learning_rate=1e30).fit(*make_documents(60, "regression"))


@pytest.mark.parametrize("fails", [False, True])
def test_fit_preserves_the_global_generators(fails, make_classifier, make_documents):
    def draw_numbers(between_seeding_and_drawing):
        random.seed(1), np.random.seed(2), torch.manual_seed(3)
        between_seeding_and_drawing()
        return random.random(), np.random.random(), torch.rand(1).item()

    def fit_classifier():
        with pytest.raises(ValueError, match="diverged") if fails else contextlib.nullcontext():
            make_classifier(learning_rate=1e30 if fails else None).fit(*make_documents(60, "regression"))

    assert draw_numbers(fit_classifier) == draw_numbers(lambda: None)


def test_frozen_objects_are_released_unless_the_caller_froze_them():
    with freeze_existing_objects():  # conftest.py has frozen some.
        pass
    assert gc.get_freeze_count()
    gc.unfreeze()
    with freeze_existing_objects():
        assert gc.get_freeze_count()
    assert not gc.get_freeze_count()
    gc.freeze()


@pytest.mark.parametrize(("mean", "std"), [(3e6, 1e6), (2019.4, 0.3), (0.0, 1e-7)], ids=["large", "offset", "tiny"])
def test_half_precision_keeps_regression_values(mean, std, make_documents, tmp_path):
    texts, values = make_documents(60, "regression")
    sources = Sources(Examples(texts, mean + std * (np.array(values) - 1100.5) / 100))
    predictions = []
    for half_precision in False, True:
        options = {"task": "regression", "epochs": 2, "distillation_steps": 0, "half_precision": half_precision}
        train_model(sources, resolve_options(options), tmp_path)
        predictions.append(HANPredictor.from_pretrained(tmp_path).predict(texts))
    assert predictions[0].std() > std / 3
    np.testing.assert_allclose(*predictions, rtol=0, atol=std / 100)
    assert load_file(tmp_path / "model.safetensors")["han.embeddings.weight"].dtype == np.float16
