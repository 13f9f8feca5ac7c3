"""Soft labels and row weights, from files and from Python."""

import json

import numpy as np
import pandas as pd
import pytest

from hf_han import HANPredictor
from hf_han.cli import main
from hf_han.core.errors import DataError
from hf_han.data import Examples, ReadOptions, read_corpus

TEXTS = ["first text here", "second text here", "third text here"]
SCORES = [[0.9, 0.1], [0.25, 0.75], [0.4, 0.6]]


def read_file(tmp_path, name, content, task=None, **options):
    (path := tmp_path / name).write_text(content)
    return read_corpus(path, options=ReadOptions(**options), task=task)


def format_csv(header, cells, delimiter=","):
    return "\n".join([header, *(f"{text}{delimiter}{cell}" for text, cell in zip(TEXTS, cells, strict=True))])


def format_jsonl(cells):
    return "\n".join(json.dumps({"text": text, "p": cell}) for text, cell in zip(TEXTS, cells, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", format_csv("text,ham,spam", ["0.9,0.1", "0.25,0.75", "0.4,0.6"]), "ham,spam"),
        ("a.csv", format_csv("text,Score_spam,Score_ham", ["0.1,0.9", "0.75,0.25", "0.6,0.4"]), "score"),
        ("a.csv", format_csv("text;p_ham;p_spam", ["0,9;0,1", "25%;75%", "0,4;"], ";"), "p_ham,p_spam"),
        ("a.csv", format_csv("text,ham,spam", ["90,10", "25,75", "40,60"]), "ham,spam"),
        ("a.csv", format_csv("text,label,score", ["ham,0.9", "spam,0.75", "spam,0.6"]), "score"),
        ("a.tsv", format_csv("text\tp", [{"ham": ham, "spam": spam} for ham, spam in SCORES], "\t"), "p"),
        ("a.jsonl", format_jsonl([{"ham": 0.9}, {"spam": 0.75, "ham": 0.25}, {"spam": 0.6}]), "p"),
        (
            "a.jsonl",
            format_jsonl([[{"label": "ham", "score": a}, {"label": "spam", "score": b}] for a, b in SCORES]),
            "p",
        ),
    ],
    ids=["columns", "prefix", "spreadsheet", "percent", "confidence", "python-literal", "top-k", "pipeline"],
)
def test_forms_of_soft_labels_agree(tmp_path, name, content, column):
    corpus = read_file(tmp_path, name, content, soft_label_column=column)
    assert (corpus.label_set.task, corpus.label_set.classes) == ("single", ("ham", "spam"))
    assert corpus.train.texts.to_pylist() == TEXTS
    assert corpus.train.targets.tolist() == [0, 1, 1]
    np.testing.assert_allclose(corpus.train.soft_targets, SCORES, atol=1e-6)


@pytest.mark.parametrize(
    ("soft_labels", "task", "classes", "expected"),
    [
        (np.array(SCORES), "single", (0, 1), SCORES),
        ([0.1, 0.75, 0.6], "single", (0, 1), SCORES),
        (
            pd.DataFrame({"b": [0.9, 0.0, 0.7], "a": [0.8, 0.1, 0.7]}),
            "multi",
            ("a", "b"),
            [[0.8, 0.9], [0.1, 0], [0.7, 0.7]],
        ),
        ([1.5, -2, 7], "regression", (), [[1.5], [-2], [7]]),
    ],
    ids=["matrix", "probability", "multi-label", "regression"],
)
def test_task_is_inferred(soft_labels, task, classes, expected):
    corpus = read_corpus(Examples(TEXTS, soft_labels=soft_labels), options=ReadOptions())
    assert (corpus.label_set.task, corpus.label_set.classes) == (task, classes)
    np.testing.assert_allclose(corpus.train.soft_targets, expected, atol=1e-6)


def test_hard_and_soft_labels_combine():
    examples = Examples(TEXTS, ["spam", None, "ham"], soft_labels=np.array([*SCORES[:2], [np.nan] * 2]))
    train = read_corpus(examples, options=ReadOptions()).train
    assert train.targets.tolist() == [1, 1, 0]
    np.testing.assert_allclose(train.soft_targets, [[0.45, 0.55], [0.25, 0.75], [1, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("header", "cells", "options", "message"),
    [
        ("text,a,b", ["1,0", "2.5,-1", "0,1"], {"soft_label_column": "a,b"}, "row 3: .*not logits"),
        ("text,a,b", ["1,0", "high,0", "0,1"], {"soft_label_column": "a,b"}, "row 3: column 'a' holds 'high'"),
        ("text,a,b", ["1,0", "0.3,0.7", "0.9,0.9"], {"soft_label_column": "a,b"}, "only 67% of the rows sum to 1"),
        ("text,label,score", ["a,0.9", "b,0.1", "a,0.8"], {"soft_label_column": "score"}, "row 3: 'score' is too low"),
        ("text,label", ["a", "b", "a"], {"soft_label_column": "p"}, "no column 'p'"),
        ("text,label,w", ["a,1", "b,-1", "a,2"], {"weight_column": "w"}, "row 3: .*a weight of at least 0"),
        ("text,label,w", ["a,1", "b,", "a,2"], {"weight_column": "w"}, "row 3: .*a weight of at least 0"),
    ],
)
def test_invalid_values_name_their_row(tmp_path, header, cells, options, message):
    with pytest.raises(DataError, match=message):
        read_file(tmp_path, "a.csv", format_csv(header, cells), **options)


def test_weights_are_normalized_and_zero_drops_the_row(tmp_path):
    train = read_file(tmp_path, "a.csv", format_csv("body,w,kind", ["30,a", "0,a", "10,b"]), weight_column="w").train
    assert (train.weights.tolist(), train.row_numbers.tolist()) == ([1.5, 0.5], [2, 4])


@pytest.mark.parametrize("task", ["single", "multi", "regression"])
def test_predictions_train_another_model(task, make_classifier, make_documents, tmp_path):
    teacher = make_classifier(task=task).fit(*make_documents(task=task))
    teacher.save_pretrained(tmp_path / "teacher")
    pd.DataFrame({"text": make_documents(300, task, seed=1)[0]}).to_csv(source := tmp_path / "texts.csv", index=False)
    assert main(f"predict --model {tmp_path}/teacher --input {source} --output {tmp_path}/scores.csv".split()) == 0
    column = "value" if task == "regression" else "score"
    flags = f"--soft-label-column {column} --epochs 3 --word-hidden-size 8 --output-dir {tmp_path}/student"
    assert main(f"train --train {tmp_path}/scores.csv {flags}".split()) == 0
    student, texts = HANPredictor.from_pretrained(tmp_path / "student"), make_documents(100, task, seed=2)[0]
    assert (student.task_, student.classes_.tolist()) == (task, teacher.classes_.tolist())
    expected = teacher.predict_proba(texts)
    assert abs(student.predict_proba(texts) - expected).mean() < 0.4 * expected.std(0).mean()


def test_uncertainty_of_soft_labels_is_learnt(make_classifier, make_documents):
    texts, labels = make_documents(300)
    soft_labels = pd.get_dummies(labels) * 0.4 + 0.2
    probabilities = make_classifier().fit(texts, soft_labels=soft_labels).predict_proba(make_documents(seed=1)[0])
    assert probabilities.max(1).mean() == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("task", ["single", "multi", "regression"])
def test_heavier_rows_outvote_more_numerous_ones(task, make_classifier, make_documents):
    texts, labels = make_documents(300, task)
    is_trusted = np.arange(300) < 100
    labels = labels[:100] + labels[101:] + labels[100:101]  # The other rows have the label of their neighbour.
    test = make_documents(100, task, seed=1)
    scores = [
        make_classifier(task=task).fit(texts, labels, sample_weight=weights).score(*test)
        for weights in (None, np.where(is_trusted, 1, 0.01))
    ]
    trusted_score = make_classifier(task=task).fit(texts[:100], labels[:100]).score(*test)
    assert scores[1] > max(trusted_score - 0.05, scores[0] + 0.1)


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 0, 1], ["a", "b", "c"]])
def test_matrix_has_the_sorted_order_of_the_labels(labels):
    corpus = read_corpus(Examples(TEXTS, labels, soft_labels=np.eye(3) * 0.7 + 0.1), options=ReadOptions())
    assert list(corpus.label_set.classes) == labels
    np.testing.assert_allclose(corpus.train.soft_targets.diagonal(), 0.9, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "cells", "options", "task", "expected"),
    [
        ("text,label,p_fake", ["fake,0.8", "real,0.2", "real,0"], {"label_column": "label"}, "single", [0.9, 0.1]),
        ("text,label,confidence", ["a,60", "b,99", "b,85"], {}, "single", [0.6, 0.4]),
        ("text,score_std,score", ["0.5,0.3", "0.1,0.9", "0.2,0.8"], {}, "single", [0.7, 0.3]),
        ("text,label,p", ["0.13,0.11", "0.85,0.9", "0.25,0.2"], {"label_column": "label"}, "regression", [0.12]),
    ],
    ids=["named-class", "percent-confidence", "similar-name", "regression"],
)
def test_single_column_is_interpreted(tmp_path, header, cells, options, task, expected):
    column = header.rpartition(",")[2]
    corpus = read_file(tmp_path, "a.csv", format_csv(header, cells), soft_label_column=column, **options)
    assert corpus.label_set.task == task
    np.testing.assert_allclose(corpus.train.soft_targets[0], expected, atol=1e-6)


def test_empty_mapping_is_a_row_without_any_class(tmp_path):
    corpus = read_file(tmp_path, "a.jsonl", format_jsonl([{"a": 0.9}, {}, {"b": 0.8}]), soft_label_column="p")
    assert corpus.train.targets.tolist() == [[True, False], [False, False], [False, True]]


def test_test_split_keeps_its_true_labels(tmp_path):
    header = "text,label,predicted_label,score,score_a,score_b,blank"
    cells = ["a,b,0.9,0.1,0.9,false", "b,a,0.8,0.8,0.2,false", "a,a,0.7,0.7,0.3,false"]
    (path := tmp_path / "a.csv").write_text(format_csv(header, cells))
    corpus = read_corpus(path, test=path, options=ReadOptions(soft_label_column="score"))
    assert (corpus.train.targets.tolist(), corpus.test.targets.tolist()) == ([1, 0, 0], [0, 1, 0])


def test_source_without_weights_or_groups_gets_defaults():
    sources = [Examples(TEXTS, [0, 1, 0], groups=[7, 7, 8], weights=[2, 2, 4]), Examples(["one", "two"], [0, 1])]
    corpus = read_corpus(sources, options=ReadOptions())
    assert (corpus.train.weights.tolist(), corpus.user_groups.tolist()) == ([1, 1, 2, 0.5, 0.5], [0, 0, 1, 2, 3])
