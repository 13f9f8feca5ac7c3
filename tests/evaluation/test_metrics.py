import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from hf_han.core.model_spec import ModelSpec
from hf_han.core.task import Task
from hf_han.data import Examples, ReadOptions, load_split
from hf_han.evaluation.intervals import compute_rmse_interval
from hf_han.evaluation.metrics import compute_metrics, format_metrics
from hf_han.inference.prediction import Prediction

LABELS = np.array(list("abcdefg"))


def evaluate_scores(task, scores, labels):
    """Return the metrics and the predictions of a model whose classes are the first of `LABELS`."""
    spec = ModelSpec(problem_type=task.problem_type, id2label=dict(enumerate(LABELS[: scores.shape[1]].tolist())))
    prediction = Prediction(spec, scores)
    actual = compute_metrics(
        prediction, load_split(Examples(["text"] * len(labels), labels), spec.label_set, ReadOptions())
    )
    return json.loads(json.dumps(actual, allow_nan=False)), prediction.labels


def assert_metrics_equal(actual, true, predicted, classes):
    assert actual["accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))
    for average in "macro", "micro":
        assert actual[f"{average}_f1"] == pytest.approx(metrics.f1_score(true, predicted, average=average))
    rows = sorted(actual["classes"], key=lambda row: row["label"])
    assert [row["label"] for row in rows] == list(classes)
    expected = metrics.precision_recall_fscore_support(true, predicted, average=None, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "rows"), expected, strict=True):
        assert [row[name] for row in rows] == pytest.approx(values)


@pytest.mark.parametrize("seed", range(20))
def test_single_label_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    row_count, class_count = rng.integers(5, 60), rng.integers(2, 6)
    true = ["a", *rng.choice(LABELS[: rng.integers(2, 8)], row_count - 1).tolist()]
    actual, predicted = evaluate_scores(Task.SINGLE, rng.dirichlet(np.ones(class_count), row_count), true)
    classes = sorted({*true, *predicted})
    assert_metrics_equal(actual, true, predicted, classes)
    matrix = metrics.confusion_matrix(true, predicted)
    counts = [[actual["confusion_matrix"].get(row, {}).get(column, 0) for column in classes] for row in classes]
    assert counts == matrix.tolist()
    np.fill_diagonal(matrix, 0)
    assert [row["rows"] for row in actual["confusions"]] == sorted(matrix[matrix > 0], reverse=True)[:5]
    for row in actual["confusions"]:
        assert row["rows"] == matrix[classes.index(row["label"]), classes.index(row["predicted"])]
    expected = binomtest(round(actual["accuracy"] * row_count), row_count).proportion_ci(method="wilson")
    assert actual["intervals"]["accuracy"] == pytest.approx(list(expected))


@pytest.mark.parametrize("seed", range(20))
def test_multi_label_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    row_count, class_count = rng.integers(5, 60), rng.integers(2, 8)
    indicators = rng.random((row_count, len(LABELS))) < 0.2
    indicators[0, :2] = True
    true = [LABELS[row].tolist() for row in indicators]
    scores = 0.4 * indicators[:, :class_count] + 0.55 * rng.random((row_count, class_count))
    actual, predicted = evaluate_scores(Task.MULTI, scores, true)
    binarizer = MultiLabelBinarizer().fit(true + predicted)
    assert_metrics_equal(actual, binarizer.transform(true), binarizer.transform(predicted), binarizer.classes_)
    low, high = actual["intervals"]["micro_f1"]
    assert 0 < low < actual["micro_f1"] <= high <= 1


@pytest.mark.parametrize("spread", [0, 1, 1e5])
@pytest.mark.parametrize("noise", [0, 0.5, 3])
def test_regression_metrics_equal_scikit_learns(spread, noise):
    rng = np.random.default_rng(0)
    true = rng.normal(2, spread, 30).astype(np.float32).astype(float)
    actual, predicted = evaluate_scores(Task.REGRESSION, (true + rng.normal(0, noise, 30))[:, None], true)
    scorers = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    for name, scorer in scorers.items():
        assert actual[name] == pytest.approx(scorer(true, predicted))


def test_rmse_interval_covers_the_true_value():
    intervals = np.array(list(map(compute_rmse_interval, np.random.default_rng(0).normal(0, 2, (1000, 20)))))
    assert 0.93 < np.mean((intervals[:, 0] < 2) & (intervals[:, 1] > 2)) < 0.98


@pytest.mark.parametrize(
    ("task", "row_count", "expected"),
    [
        (Task.SINGLE, 10, "accuracy 100.00% (95% interval 72.25% to 100.00%), macro-F1 100.00%"),
        (Task.MULTI, 10, "micro-F1 100.00% (95% interval 83.89% to 100.00%), macro-F1 100.00%"),
        (Task.SINGLE, 1000, "accuracy 100.00%, macro-F1 100.00%"),
    ],
)
def test_score_on_few_rows_is_shown_with_its_interval(task, row_count, expected):
    actual, _ = evaluate_scores(task, np.tile([0.9, 0.1], (row_count, 1)), ["a"] * row_count)
    assert format_metrics(actual) == expected
