"""scikit-learn's estimator contract."""

import string

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import estimator_checks

from hf_han import HANClassifier

FAST_OPTIONS = {"epochs": 1, "distillation_steps": 0, "vectors": "random", "validation_fraction": 0, "verbose": False}


class NumericInputClassifier(HANClassifier):
    """Spells each row of numbers as a text, because scikit-learn's checks generate only numeric data."""

    def fit(self, X, y):
        return super().fit(format_rows(X), y)

    def predict(self, X):
        return super().predict(format_rows(X))

    def predict_proba(self, X):
        return super().predict_proba(format_rows(X))

    def decision_function(self, X):
        return super().decision_function(format_rows(X))

    def transform(self, X):
        return super().transform(format_rows(X))

    def score(self, X, y):
        return super().score(format_rows(X), y)


def format_rows(matrix):
    letters = np.array([*string.ascii_lowercase])[np.round(np.multiply(matrix, 10)).astype(int) % 26]
    return [" ".join(map(str.__add__, string.ascii_lowercase, row)) for row in letters.tolist()]


@pytest.mark.parametrize(
    "check_name",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_checks_without_data_pass(check_name):
    getattr(estimator_checks, check_name)("HANClassifier", HANClassifier())


@pytest.mark.filterwarnings("ignore:.*unknown to the model")
@pytest.mark.parametrize(
    "check_name",
    [
        "check_decision_proba_consistency",
        "check_dict_unchanged",
        "check_dont_overwrite_parameters",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_estimators_pickle",
        "check_estimators_unfitted",
        "check_fit_check_is_fitted",
        "check_fit_idempotent",
        "check_fit_score_takes_y",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
    ],
)
def test_checks_with_data_pass(check_name):
    classifier = NumericInputClassifier(task="single", evidence=False, **FAST_OPTIONS)
    getattr(estimator_checks, check_name)("HANClassifier", classifier)


def test_scikit_learn_names_select_the_same_options():
    expected = HANClassifier(seed=3, class_weights="balanced")._resolve_options()
    assert clone(HANClassifier(random_state=np.int64(3), class_weight="balanced"))._resolve_options() == expected
    seeds = [HANClassifier(random_state=np.random.RandomState(seed))._resolve_options().seed for seed in (0, 0, 1)]
    assert seeds[0] == seeds[1] != seeds[2]
    with pytest.raises(ValueError, match="seed and random_state are the same option"):
        HANClassifier(seed=1, random_state=2).fit(["a", "b"], [0, 1])


def test_transform_returns_the_inputs_of_the_output_layer(fitted_classifier, make_documents):
    texts, head = make_documents(9, seed=1)[0], fitted_classifier.model_.classifier
    logits = fitted_classifier.transform(texts) @ head.weight.numpy(force=True).T + head.bias.numpy(force=True)
    np.testing.assert_allclose(logits, fitted_classifier.decision_function(texts), atol=1e-5)
    assert fitted_classifier.transform([]).shape == (0, head.in_features)


def test_pipeline_fits_on_document_vectors(make_classifier, make_documents):
    pipeline = make_pipeline(make_classifier(), LogisticRegression()).set_output(transform="pandas")
    assert pipeline.fit(*make_documents()).score(*make_documents(60, seed=1)) > 0.85
    assert pipeline[-1].feature_names_in_[:2].tolist() == ["han0", "han1"]


@pytest.mark.parametrize("task", ["single", "multi", "regression"])
def test_polars_columns_fit_and_score_as_in_scikit_learn(task, make_documents):
    polars = pytest.importorskip("polars")
    texts, labels = make_documents(60, task)
    labels = [f" {label}" for label in labels] if task == "single" else labels  # Spaces must survive in `predict`.
    frame, weights = polars.DataFrame({"text": texts, "label": labels}), np.arange(60) % 4
    classifier = HANClassifier(task=task, **FAST_OPTIONS).fit(X=frame.select("text"), y=frame["label"])
    labels = labels[:30] + labels[:29:-1]  # Make some predictions wrong.
    actual, expected = classifier.predict(frame["text"]), labels
    if task == "multi":
        actual, expected = map(MultiLabelBinarizer().fit(labels).transform, (actual, expected))
    name = {"single": "accuracy", "multi": "micro_f1", "regression": "r2"}[task]
    metric = {
        "single": metrics.accuracy_score,
        "multi": lambda *columns, **options: metrics.f1_score(*columns, average="micro", **options),
        "regression": metrics.r2_score,
    }[task]
    assert classifier.evaluate(texts, labels)[name] == pytest.approx(metric(expected, actual), abs=1e-4)
    expected_score = metric(expected, actual, sample_weight=weights)
    assert classifier.score(texts, labels, sample_weight=weights) == pytest.approx(expected_score, abs=1e-4)
