"""Labels as other tools export them. Each column is read correctly, or refused with an option that works."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_han.core.labels import LabelSet
from hf_han.data import DataError, Examples, ReadOptions, load_split, match_labels, stream_batches

MATRIX = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1]])
CLASSES = ("art", "law", "sport")
LISTS = [["art"], ["law"], ["sport"], ["art", "sport"]]


@pytest.fixture(params=["csv", "memory"])
def make_source(request, write_labels):
    """Return string cells as the command reads them, or as `fit` gets them from `pandas.read_csv`."""
    return write_labels if request.param == "csv" else lambda cells: Examples(["text"] * len(cells), cells)


@pytest.fixture
def read_labels(read_pairs):
    return lambda source, **options: [label for _, label in read_pairs(source, **options)]


@pytest.mark.parametrize(
    "format_row",
    [
        lambda row: str(row.astype(float)),
        lambda row: str(row.astype(bool)),
        lambda row: repr(row.astype(np.float32)),
        lambda row: str(list(row)),
        lambda row: str(list(row.astype(bool))),
        lambda row: str(tuple(row.astype(np.float16))),
        lambda row: json.dumps(row.astype(bool).tolist()),
        lambda row: np.array2string(row, max_line_width=4),
        lambda row: "|".join(map(str, row)),
    ],
    ids=["float", "bool", "repr", "scalars", "bool-scalars", "tuple", "json", "wrapped", "delimited"],
)
def test_printed_matrix_rows_are_multi_label(format_row, make_source, read_corpus):
    source = make_source(list(map(format_row, MATRIX)))
    corpus = read_corpus(source)
    assert corpus.label_set == LabelSet("multi", (0, 1, 2))
    np.testing.assert_array_equal(corpus.train.targets, MATRIX)
    for classes in CLASSES, (1, 2, 3):
        np.testing.assert_array_equal(load_split(source, LabelSet("multi", classes), ReadOptions()).targets, MATRIX)


@pytest.mark.parametrize(
    "format_labels",
    [
        "#".join,
        "|".join,
        ", ".join,
        lambda labels: repr(np.array(labels, object)),
        lambda labels: str(list(np.array(labels))),
        lambda labels: str(set(labels)),
        lambda labels: "{" + ",".join(labels) + "}" if labels[1:] else labels[0],
        lambda labels: json.dumps({"choices": labels}) if labels[1:] else labels[0],
        lambda labels: json.dumps([{"id": 7, "result": [{"value": {"choices": labels}}]}]),
        lambda labels: str({name: np.float32(name in labels) for name in CLASSES}),
    ],
    ids=["doccano", "pipe", "comma", "array", "np-str", "set", "postgres", "label-studio", "annotations", "spacy"],
)
def test_exported_lists_are_multi_label(format_labels, make_source, read_corpus):
    source = make_source(list(map(format_labels, LISTS)))
    corpus = read_corpus(source)
    assert corpus.label_set == LabelSet("multi", CLASSES)
    np.testing.assert_array_equal(corpus.train.targets, MATRIX)
    np.testing.assert_array_equal(load_split(source, corpus.label_set, ReadOptions()).targets, MATRIX)


@pytest.mark.parametrize(
    "cells",
    [
        [{"art": 1.0, "law": 0.0}, {"art": 0.0, "law": 1.0}],
        [{"art": True}, {"law": True}],
        [{"choices": ["art"]}, {"choices": ["law"]}],
    ],
)
def test_objects_with_one_label_each_are_single_label(cells, write_file, read_labels):
    path = write_file("a.jsonl", "\n".join(json.dumps({"text": "x", "label": cell}) for cell in cells))
    assert read_labels(path) == read_labels(Examples(["x", "y"], cells)) == ["art", "law"]


def test_parquet_map_is_read_as_an_object(tmp_path, read_labels):
    labels = pa.array([{"art": 1, "law": 0}, {"law": 1}], pa.map_(pa.string(), pa.int8()))
    pq.write_table(pa.table({"text": ["x", "y"], "label": labels}), tmp_path / "a.parquet")
    assert read_labels(tmp_path / "a.parquet") == ["art", "law"]


def test_data_frame_columns_name_the_classes(read_corpus):
    frame = pd.DataFrame(MATRIX, columns=["sport", "law", "art"]).assign(unused=0)
    source = Examples(["text"] * 4, frame)
    corpus = read_corpus(source)
    assert corpus.label_set == LabelSet("multi", ("sport", "law", "art", "unused"))
    np.testing.assert_array_equal(corpus.train.targets, frame)
    reordered = Examples(source.texts, frame.iloc[:, ::-1])
    np.testing.assert_array_equal(load_split(reordered, corpus.label_set, ReadOptions()).targets, frame)
    unnamed = LabelSet("multi", (0, 1, 2, 3))
    assert read_corpus(source, known=unnamed).label_set == unnamed


def test_minus_one_in_indicator_columns_is_a_missing_label(write_file, read_pairs):
    path = write_file("a.csv", "text, art, law\none,1,1\ntwo,-1,-1\n")
    assert read_pairs(path, label_column="art,law") == [("one", ["art", "law"])]


@pytest.mark.parametrize(
    "cells",
    [
        ["Approve", "Reject", "Approve, with comments", "Reject, with comments"],
        ["\u22121", "０", "１"],
        ["C", "C#", "F#", "C++", "issue #1"],
        ["good", "bad", "very good", "very bad", "good/bad"],
        ["FOOD#PRICE", "FOOD#TASTE", "STAFF#SPEED"],
        ["2.1", "2.10", "2.2"],
        ["[1 - 5]", "[6 - 9]"],
        ["$", "$$", "$5", "$1.5-$3"],
        ["10%", "20%"],
        ["list(s)", "{other}"],
    ],
)
def test_names_with_separators_stay_whole(cells, make_source, read_labels):
    assert read_labels(make_source(cells * 2)) == cells * 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.50", "2.25", "10.00"], [1.5, 2.25, 10]),
        (["\u22121.5", "２．５"], [-1.5, 2.5]),
        (["1.250", "5.000"], [1.25, 5]),
        (["3", "0.125", "1.250"], [3, 0.125, 1.25]),
        (["4.5", "4.50", "3", "2.25"], [4.5, 4.5, 3, 2.25]),
        (["np.float64(0.5)", "np.float64(2.0)"], [0.5, 2]),
    ],
)
def test_fractions_are_regression_targets(cells, expected, write_labels, read_labels):
    assert read_labels(write_labels(cells)) == expected


@pytest.mark.parametrize(
    ("cells", "option", "expected"),
    [
        (["900", "1.000", "2.400"], {"decimal": ","}, [900, 1000, 2400]),
        (["900", "1.000", "2.000"], {"decimal": ","}, [900, 1000, 2000]),
        (["900", "1,000"], {"decimal": "."}, [900, 1000]),
        (["2", "1.125"], {"decimal": "."}, [2, 1.125]),
        (["-11,25", "1 098,5", "2\xa0000"], {"task": "regression"}, [-11.25, 1098.5, 2000]),
        (["900", "1'250.5"], {"task": "regression"}, [900, 1250.5]),
        (["1.500", "1.234,5"], {"task": "regression"}, [1500, 1234.5]),
        (["1,500", "2,000,000"], {"task": "regression"}, [1500, 2_000_000]),
        (["$900.00", "$1,200.50", "-$3.25"], {"task": "regression"}, [900, 1200.5, -3.25]),
        (["7,5 %", "19 %"], {"task": "regression"}, [7.5, 19]),
        (["7.5%", "19%"], {"task": "single"}, ["7.5%", "19%"]),
        (["2.1", "2.10", "2.2"], {"task": "single"}, ["2.1", "2.10", "2.2"]),
        (["2", "2.1", "2.10"] * 2, {"task": "single"}, ["2", "2.1", "2.10"] * 2),
        (["a#b", "a", "c"], {"task": "multi"}, [["a", "b"], ["a"], ["c"]]),
        (["Pass", "Fail", "Pass; with notes"], {"task": "single"}, ["Pass", "Fail", "Pass; with notes"]),
        (["a", "a | b"], {"task": "multi"}, [["a"], ["a", "b"]]),
        (["a", "b", "a b", "b a"], {"task": "multi"}, [["a"], ["b"], ["a", "b"], ["a", "b"]]),
        (["a", "b", "c", "a/b", "b/c"], {"task": "single"}, ["a", "b", "c", "a/b", "b/c"]),
        (["a b", "c", "a b\nc", "c\na b"], {"task": "multi"}, [["a b"], ["c"], ["a b", "c"], ["a b", "c"]]),
        (["a", "a, c", "a, b, c"], {"task": "multi"}, [["a"], ["a", "c"], ["a", "b", "c"]]),
        (["a|b", "b|c", "a|c"], {"task": "multi"}, [["a", "b"], ["b", "c"], ["a", "c"]]),
        (["a|b", "b|c", "a|c"], {"task": "single"}, ["a|b", "b|c", "a|c"]),
    ],
)
def test_ambiguous_column_is_refused_with_an_option_that_works(cells, option, expected, write_labels, read_labels):
    path = write_labels(cells)
    with pytest.raises(DataError) as error:
        read_labels(path)
    assert "{}={!r}".format(*next(iter(option.items()))) in str(error.value)
    assert read_labels(path, **option) == expected


def test_total_row_is_refused(write_labels, read_labels):
    values = [index + 0.25 for index in range(12)] * 2
    assert read_labels(write_labels(list(map(str, [*values, 500.5])))) == [*values, 500.5]
    with pytest.raises(DataError, match="row 26: label 138 is the sum"):
        read_labels(write_labels(list(map(str, [*values, sum(values)]))))


def test_regression_task_does_not_guess_the_decimal_mark(write_labels, read_labels):
    with pytest.raises(DataError, match=r"row 3.*decimal='\.' for 1\.25 or decimal=',' for 1250"):
        read_labels(write_labels(["900", "1.250"]), task="regression")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('{"art": 0.7, "law": 0.3}', "cannot read labels"),
        ('[[0, 5, "PERSON"]]', "cannot read labels"),
        ('[{"choices": ["art"]}, {"choices": ["law"]}]', "cannot read labels"),
        ("['art', 'la", "cannot read labels"),
        ("[0 0 1 ... 0 0 0]", "cannot read labels"),
        ("[1, -1, -1]", "several measurements"),
        ("[0.9, 0]", "several measurements"),
    ],
)
def test_structure_without_labels_is_refused(cell, message, make_source, read_labels):
    with pytest.raises(DataError, match=rf"row \d: .*{message}"):
        read_labels(make_source(["art", cell]))


def test_cell_that_is_a_class_of_the_model_is_not_parsed(write_labels):
    split = load_split(write_labels(["[x]", "a, b", "a, b|[x]"]), LabelSet("multi", ("[x]", "a, b")), ReadOptions())
    assert split.targets.tolist() == [[True, False], [False, True], [True, True]]


def test_fixed_precision_in_a_semicolon_file_needs_the_decimal_mark(write_file, read_labels):
    path = write_file("a.csv", "text;label\none;1.250\ntwo;12.500\n")
    with pytest.raises(DataError, match="thousands separator"):
        read_labels(path)
    assert read_labels(path, decimal=",") == [1250, 12500]


def test_columns_of_the_models_classes_are_found_without_an_option(write_file, read_corpus):
    path = write_file("a.csv", "text,country,law,art\none,fr,x,\ntwo,de,x,x\n")
    label_set = read_corpus(path, label_column="art,law").label_set
    assert load_split(path, label_set, ReadOptions()).targets.tolist() == [[False, True], [True, True]]
    batches = list(stream_batches(path, ReadOptions(), with_labels=True, classes=label_set.classes))
    assert match_labels(batches, label_set) == [["law"], ["art", "law"]]
