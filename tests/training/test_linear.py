"""The linear models, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.feature_extraction import text
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from hf_han.core.task import Task
from hf_han.training.teachers.linear_solver import solve_linear_model
from hf_han.training.teachers.logistic_solver import solve_logistic_model
from hf_han.training.teachers.stacking import StackWeights
from hf_han.training.teachers.tfidf import TfidfVectorizer


def compute_features(dataset, vocab_size, order):
    batch = dataset.select_documents(np.arange(len(dataset)))
    return TfidfVectorizer.fit(batch, vocab_size, order, output_count=3, idf_power=1)[0].transform(batch)


def test_tfidf_matches_scikit_learn(make_documents, tokenize_texts):
    texts, _ = make_documents()
    actual = compute_features(*tokenize_texts(texts), order=1)
    expected = text.TfidfVectorizer(sublinear_tf=True, min_df=2, token_pattern=r"\w+|\.").fit_transform(texts)
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


@pytest.mark.parametrize("is_hinge", [True, False], ids=["svm", "ridge"])
def test_solver_matches_scikit_learn(is_hinge, make_documents, tokenize_texts):
    texts, labels = make_documents()
    features = compute_features(*tokenize_texts(texts), order=2)
    targets = np.where(np.array(labels)[:, None] == sorted(set(labels)), 1, -1).astype(np.float32)
    gains, row_indices = np.ones((features.shape[1], 3), np.float32), np.arange(100)
    row_weights = np.resize(np.float32([0.2, 1, 2, 1]), len(texts))
    weights, bias = solve_linear_model(features, targets, row_weights, row_indices, is_hinge, gains)
    dense = np.c_[features.toarray(), np.ones(len(texts))]
    reference = LinearSVC(fit_intercept=False) if is_hinge else Ridge(0.5, fit_intercept=False)
    reference.fit(dense[row_indices], labels[:100] if is_hinge else targets[row_indices], row_weights[row_indices])
    np.testing.assert_allclose(features @ weights + bias, dense @ reference.coef_.T, atol=0.03)


@pytest.mark.parametrize("task", Task)
def test_logistic_solver_matches_scikit_learn(task, monkeypatch):
    monkeypatch.setattr("hf_han.training.teachers.logistic_solver._INTERCEPT_KERNEL", 1.0)  # Its bias has no penalty.
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(300, 20)) / 4 + 0.1).astype(np.float32)
    values = features[:, :3] * 6 + rng.normal(size=(300, 3))
    row_weights = np.resize(np.float32([0.2, 1, 2, 1]), 300)
    if task is Task.SINGLE:
        targets = np.eye(3)[values.argmax(1)]
        expected = LogisticRegression().fit(features, values.argmax(1), row_weights).predict_proba(features)
    elif task is Task.MULTI:
        targets = values > 1
        expected = np.transpose(
            [
                LogisticRegression().fit(features, column, row_weights).predict_proba(features)[:, 1]
                for column in targets.T
            ]
        )
    else:
        targets = values[:, :1] - values[:, 0].mean()
        expected = Ridge().fit(features, targets, row_weights).predict(features).reshape(-1, 1)
    weights, bias = solve_logistic_model(features, targets.astype(np.float32), row_weights, task, penalty=1.0)
    np.testing.assert_allclose(task.apply_activation(features @ weights + bias), expected, atol=0.01)


def test_stack_ignores_uninformative_member():
    rng = np.random.default_rng(0)
    logits, noise = rng.normal(size=(2, 3000, 4)).astype(np.float32)
    targets = np.eye(4, dtype=np.float32)[(2 * logits + rng.gumbel(size=logits.shape)).argmax(1)]
    np.testing.assert_allclose(
        StackWeights.fit(Task.SINGLE, [logits, noise], targets, np.ones(3000)).weights, [2, 0], atol=0.15
    )
