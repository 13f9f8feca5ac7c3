import re

import datasets
import pandas as pd
import pytest

from hf_han.core.labels import LabelSet
from hf_han.data import (
    DataError,
    Examples,
    ReadOptions,
    label_encoding,
    load_split,
    match_labels,
    select_rows,
    stream_batches,
)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["10", "2", "-1"], (-1, 2, 10)),
        (["1.0", "5.0"], (1.0, 5.0)),
        (["007", "7"], ("007", "7")),
        (["NA", "null", "None"], ("NA", "None", "null")),
        (["TRUE", "FALSE"], ("FALSE", "TRUE")),
        (["1", "other"], ("1", "other")),
        (["Arts, Culture", "Sport"], ("Arts, Culture", "Sport")),
        (["[POS]", "[NEG]"], ("[NEG]", "[POS]")),
        (["(1)", "(2)"], ("(1)", "(2)")),
    ],
)
def test_csv_classes_keep_their_spelling(cells, classes, write_labels, read_corpus):
    assert repr(read_corpus(write_labels(cells)).label_set) == repr(LabelSet("single", classes))


@pytest.mark.parametrize("classes", [(False, True), (3, 9), (1.0, 2.0), ("1", "2"), ("0.5", "1.5"), ("a", "a,b")])
def test_typed_labels_keep_their_type(classes, read_corpus):
    assert repr(read_corpus(Examples(["x", "y"], classes[::-1])).label_set) == repr(LabelSet("single", classes))


def test_spellings_of_one_class_are_merged_and_reported(write_labels, read_corpus, caplog):
    corpus = read_corpus(write_labels(["Spam", "spam ", "Spam", "ｓｐａｍ", "ham"]))
    assert (corpus.label_set.classes, corpus.train.targets.tolist()) == (("Spam", "ham"), [0, 0, 0, 0, 1])
    assert "  spellings taken as one class: 'Spam' = 'spam' = 'ｓｐａｍ'" in caplog.messages


@pytest.mark.parametrize(
    "cells",
    [
        ('["a", "top 1 2"]', '["a"]'),
        ("['a', 'top 1 2']", "a"),
        ("['a' 'top 1 2']", "['a']"),
        ("('a', 'top 1 2')", "('a',)"),
        ("[a, top 1 2]", "[a]"),
        ("a|top 1 2", "a"),
        ("a;top 1 2", "a"),
        ("top 1 2,a", "a"),
    ],
)
def test_list_cells_are_parsed(cells, write_labels, read_pairs):
    assert [label for _, label in read_pairs(write_labels(cells))] == [["a", "top 1 2"], ["a"]]


def test_an_empty_list_is_a_label_and_an_empty_cell_is_not(write_labels, read_pairs):
    assert [label for _, label in read_pairs(write_labels(["[1, 3]", "[]", ""]))] == [[1, 3], []]


def test_indicator_columns_are_classes(write_file, read_pairs):
    path = write_file("a.csv", "text,rude,spam\none,1,0\ntwo,TRUE,yes\nthree,,0\n")
    assert read_pairs(path, label_column="rude,spam") == [("one", ["rude"]), ("two", ["rude", "spam"]), ("three", [])]


def test_integers_are_classes_unless_task_is_given(write_labels, read_corpus, caplog):
    path = write_labels(["1", "5"])
    read_corpus(path)
    assert caplog.messages[-3].startswith("Task: single-label (change it with task), 2 classes: 1 (1), 5 (1)")
    assert read_corpus(path, task="regression").train.targets.tolist() == [1.0, 5.0]
    assert read_corpus(write_labels(["1", "4.5"])).label_set == LabelSet("regression")
    assert read_corpus(write_labels(["1", "4.5"]), task="single").label_set.classes == ("1", "4.5")
    assert read_corpus(write_labels(["1", "4,5"]), task="regression").train.targets.tolist() == [1.0, 4.5]


@pytest.mark.parametrize(
    ("cells", "task", "message"),
    [
        (["a", "A "], None, "every row has the label 'a'"),
        (["", " "], None, "rows without a label, left out: 2"),
        (["[]", "[]"], None, "every list of labels is empty"),
        (["1.5", "2.5", "n/a"], None, "row 4: label 'n/a' is not a plain finite number"),
        (["1", "1e99"], "regression", "row 3: label '1e99'"),
        (["2.5", "2.5"], None, "every label is 2.5"),
        (["1", "4,5"], None, "row 3: label '4,5' could be a number or two classes"),
        (["a", '["a", "b"]'], "single", "row 3: there are 2 labels"),
        ([f"id{row}" for row in range(30)], None, "each of the 30 rows has a label of its own"),
        (["a", "b"], "ranking", "task='ranking' is unknown"),
    ],
)
def test_unusable_labels_are_refused(cells, task, message, write_labels, read_corpus):
    with pytest.raises(DataError, match=message):
        read_corpus(write_labels(cells), task=task)


def test_class_limits_are_enforced(read_corpus, monkeypatch):
    assert len(read_corpus(Examples(["x"] * 40_000, list(range(20_000)) * 2)).label_set.classes) == 20_000
    with pytest.raises(DataError, match="20,001 different labels, and the limit is 20,000"):
        read_corpus(Examples(["x"] * 20_001, range(20_001)))
    monkeypatch.setattr(label_encoding, "MAX_MULTI_LABEL_CELLS", 5)
    with pytest.raises(DataError, match="product is limited to 5"):
        read_corpus(Examples(["x", "y"], [["a", "b"], ["c"]]))


def test_report_counts_each_issue_once(write_file, read_corpus, caplog):
    train = write_file("train.csv", "text,label\n" + "fine,a\n" * 5 + "no label,\n ,a\nrare,b\n")
    test = write_file("test.csv", "text,label\nfine ,A\nnew,c\n,b\n")
    corpus = read_corpus(train, test=test)
    assert caplog.messages == [
        f"Train: 6 rows from {train}",
        "  text from 'text', label from 'label'",
        "  rows without a label, left out: 1 (first at row 7)",
        "  blank texts, left out: 1 (first at row 8)",
        "  near-duplicates of an earlier row, kept on its side of every split: 4",
        f"Test: 3 rows from {test}",
        "  text from 'text', label from 'label'",
        "  blank texts, scored too: 1 (first at row 4)",
        "  labels not seen in training, counted as mistakes: 1 (c)",
        "  texts that also occur in training or have a near-duplicate there: 1",
        "Task: single-label (change it with task), 2 classes: a (5), b (1)",
        "  classes with fewer than 5 rows: 1 (b)",
        "No rows are held out, so there is no validation score",
    ]
    assert corpus.test.targets.tolist() == [0, -1, 1]
    assert {label: rows.tolist() for label, rows in corpus.test.unseen.items()} == {"c": [1]}


def test_report_escapes_control_characters(read_corpus, caplog):
    read_corpus(Examples(["x", "y"], ["\x1b[2Ja", "b\nc"]))
    assert "\\x1b[2Ja" in caplog.text
    assert all(message.isprintable() for message in caplog.messages)


def test_known_classes_keep_their_indices(write_labels, read_corpus):
    corpus = read_corpus(write_labels(["a", "Z"]), known=LabelSet("single", ("z", "m")))
    assert (corpus.label_set.classes, corpus.train.targets.tolist()) == (("z", "m", "a"), [2, 0])
    with pytest.raises(DataError, match="saved model's task is single"):
        read_corpus(write_labels(["1", "2"]), known=corpus.label_set, task="regression")


def test_labels_are_matched_by_name_or_position(write_labels, caplog):
    label_set = LabelSet("single", ("negative", "positive"))
    assert load_split(write_labels(["Positive"]), label_set, ReadOptions()).targets.tolist() == [1]
    split = load_split(write_labels(["1", "0"]), label_set, ReadOptions())
    assert split.targets.tolist() == [1, 0]
    assert "  labels matched to the model's by position: 0 = negative, 1 = positive" in caplog.messages
    with pytest.raises(DataError, match=r"none of its labels \(good\) is one of the model's"):
        load_split(write_labels(["good"]), label_set, ReadOptions())


def test_a_renamed_class_is_found_under_both_names(write_labels, read_corpus):
    label_set = LabelSet("single", (0, "good"), {"1": "good"})
    assert load_split(write_labels(["1", "0", "good"]), label_set, ReadOptions()).targets.tolist() == [1, 0, 1]
    corpus = read_corpus(write_labels(["1", "0"]), known=label_set)
    assert (corpus.label_set.classes, corpus.train.targets.tolist()) == ((0, "good"), [1, 0])


def test_single_indicator_column_is_not_matched_by_position(write_labels):
    with pytest.raises(DataError, match="name each class's column"):
        load_split(write_labels(["1", "0"]), LabelSet("multi", ("toxic", "spam")), ReadOptions())


def test_lists_of_the_first_two_classes_are_not_a_matrix(write_labels):
    split = load_split(write_labels(["[0, 1]", "[1, 0]"]), LabelSet("multi", (0, 1, 2)), ReadOptions())
    assert split.targets.tolist() == [[True, True, False]] * 2


def test_float_vectors_are_refused(read_corpus):
    with pytest.raises(DataError, match="several measurements"):
        read_corpus(Examples(["a", "b"], [[0.1, 0.7], [0.4, 0.2]]))


def test_pandas_intervals_become_strings(read_corpus):
    assert read_corpus(Examples(["a", "b"], pd.cut([1, 3], [0, 2, 4]))).label_set.classes == ("(0, 2]", "(2, 4]")


def test_rows_keep_their_file_and_row_number(write_file, read_corpus):
    write_file("parts/a.csv", "text,label\none,x\nno label,\ntwo,y\n")
    train = read_corpus(write_file("parts/b.csv", "text,label\nthree,x\n").parent).train
    assert train.row_numbers.tolist() == [2, 4, 2]
    assert [name[-5:] for name in train.files.to_pylist()] == ["a.csv", "a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("label_set", "cells", "expected"),
    [
        (LabelSet("single", ("ham", "spam"), {"1": "spam"}), ["HAM", "1", "", "new"], ["ham", "spam", None, "new"]),
        (LabelSet("single", ("ham", "spam")), ["1", "0"], ["spam", "ham"]),
        (LabelSet("multi", ("a", "b")), ["B|a", "a", "[]", "c|a"], [["a", "b"], ["a"], [], ["a", "c"]]),
        (LabelSet("regression"), ["1", "2,5"], [1.0, 2.5]),
        (LabelSet("single", ("ham", "spam")), ["4", "5"], ["4", "5"]),
        (LabelSet("single", ("ham", "spam")), ["a|b", "a"], [["a", "b"], ["a"]]),
    ],
    ids=["by-name", "by-position", "multi-label", "regression", "ratings", "topics"],
)
def test_streamed_labels_are_matched_as_in_evaluation(label_set, cells, expected, write_labels):
    batches = list(stream_batches(write_labels(cells), ReadOptions(), batch_rows=1, with_labels=True))
    assert match_labels(batches, label_set) == expected


def test_former_and_current_names_that_overlap_are_told_apart(write_labels, read_corpus):
    path, names = write_labels(["1", "2"]), {"1": "0", "2": "1"}
    label_set = read_corpus(path).label_set.rename_classes(names)
    assert load_split(path, label_set, ReadOptions()).targets.tolist() == [0, 1]
    assert load_split(Examples(["x", "y"], ["1", "0"]), label_set, ReadOptions()).targets.tolist() == [1, 0]
    with pytest.raises(DataError, match="could be a former or a current name"):
        load_split(Examples(["x"], [1]), label_set, ReadOptions())


@pytest.mark.parametrize(
    ("saved", "names", "cells", "classes", "targets"),
    [
        (LabelSet("single", ("0", "1"), {"1": "0", "2": "1"}), {}, [2, 1], ("0", "1"), [1, 0]),
        (LabelSet("single", ("0", "1"), {"1": "0", "2": "1"}), {"1": "0", "2": "1"}, [2, 1], ("0", "1"), [1, 0]),
        (LabelSet("single", (0, 1)), {"1": "0", "2": "1"}, [2, 1], (0, 1), [1, 0]),
        (LabelSet("single", (1, 2)), {"1": "0", "2": "1"}, [2, 1], ("0", "1"), [1, 0]),
        (LabelSet("single", ("b", "x"), {"a": "b"}), {"b": "c"}, ["a", "b", "c", "x"], ("c", "x"), [0, 0, 0, 1]),
        (LabelSet("single", ("a", "b")), {"5": "6", "6": "7"}, ["a", "5", "6"], ("a", "b", "6", "7"), [0, 2, 3]),
    ],
    ids=["saved-names", "repeated-names", "to-saved-classes", "of-saved-classes", "chain", "new-classes"],
)
def test_fine_tuning_follows_renamed_labels(saved, names, cells, classes, targets, read_corpus):
    corpus = read_corpus(Examples(["x"] * len(cells), cells), known=saved.add_names(names))
    assert (corpus.label_set.rename_classes(names).classes, corpus.train.targets.tolist()) == (classes, targets)


@pytest.mark.parametrize(
    ("train_cells", "test_cells"),
    [(["0", "1"], ["-1"] * 3), (["a", "b"], ["?"] * 3), (["0", "1"], ["0"] * 20), (["0.5", "2.5"], ["-1.0"] * 3)],
)
def test_bundled_split_with_placeholder_labels_is_skipped(train_cells, test_cells, write_labels, read_corpus, caplog):
    write_labels(train_cells, "train.csv")
    assert read_corpus(write_labels(test_cells, "test.csv").parent).test is None
    assert "The test split has no labels" in caplog.text


def test_only_a_requested_split_with_other_labels_is_refused(write_labels, read_corpus, caplog):
    train, test = write_labels(["a", "b"], "train.csv"), write_labels(["x", "y"], "test.csv")
    assert read_corpus(train.parent).test is None
    assert re.search(r"The test split is not used.*none of its labels \(x, y\)", caplog.text)
    with pytest.raises(DataError, match="none of its labels"):
        read_corpus(train, test=test)


def test_minus_one_is_missing_only_in_a_class_label_column(read_pairs):
    features = datasets.Features({"label": datasets.ClassLabel(names=["no", "yes"])})
    labels = datasets.Dataset.from_dict({"label": [1, -1, 0]}, features)["label"]
    assert read_pairs(Examples(["x", "y", "z"], labels)) == [("x", 1), ("z", 0)]
    assert read_pairs(Examples(["x", "y", "z"], [1, -1, 0])) == [("x", 1), ("y", -1), ("z", 0)]


def test_selected_rows_keep_their_unseen_labels(write_labels):
    split = load_split(write_labels(["x", "a", "y", "a", "y"]), LabelSet("single", ("a", "b")), ReadOptions())
    unseen = select_rows(split, split.row_numbers > 2).unseen
    assert {label: rows.tolist() for label, rows in unseen.items()} == {"y": [1, 3]}
