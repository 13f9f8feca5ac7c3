"""The recipe `fast`."""

import numpy as np
import pytest

from hf_han import HANClassifier, HANPredictor
from hf_han.training import compression


@pytest.mark.parametrize("task", ["single", "multi", "regression"])
def test_student_is_smaller_and_as_accurate(task, make_documents, tmp_path):
    settings = {"task": task, "epochs": 2, "verbose": False}
    student_settings = {"student_steps": 150} | ({"student_hidden_size": 8} if task != "single" else {})
    large = HANClassifier(**settings).fit(*make_documents(task=task))
    classifier = HANClassifier(recipe="fast", **settings, **student_settings)
    classifier.fit(*make_documents(task=task), unlabelled=make_documents(60, task, 2)[0] if task == "multi" else None)
    texts, labels = make_documents(100, task, seed=1)
    assert (classifier.model_.config.word_hidden_size, classifier.model_.config.embedding_size) == (8, 32)
    assert classifier.score(texts, labels) > large.score(texts, labels) - 0.05 > 0.7
    classifier.save_pretrained(tmp_path)
    np.testing.assert_allclose(
        HANPredictor.from_pretrained(tmp_path).predict_proba(texts), classifier.predict_proba(texts), 1e-4, 1e-4
    )


def test_model_is_kept_if_no_student_is_close(make_documents, monkeypatch):
    monkeypatch.setattr(compression, "_LEARNING_RATE_RATIO", 1e-6)
    classifier = HANClassifier(recipe="fast", epochs=2, student_steps=2, verbose=False).fit(*make_documents())
    assert classifier.model_.config.word_hidden_size == 32
    assert classifier.score(*make_documents(seed=1)) > 0.95


def test_contradictory_options_are_refused(make_documents):
    with pytest.raises(ValueError, match="selects a size on validation rows"):
        HANClassifier(recipe="fast", validation_fraction=0, verbose=False).fit(*make_documents(30))
    with pytest.raises(ValueError, match="student_steps has no effect without compress=True"):
        HANClassifier(student_steps=5).fit(*make_documents(30))
