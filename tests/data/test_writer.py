import csv
import json

import pandas as pd
import pyarrow as pa
import pytest

from hf_han.data import Batch, DataError, ReadOptions, TableWriter, stream_batches

READERS = {
    "csv": lambda path: pd.read_csv(path, dtype=str, keep_default_na=False),
    "tsv": lambda path: pd.read_csv(path, dtype=str, keep_default_na=False, sep="\t"),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
    "parquet": pd.read_parquet,
}


def write_batches(path, *batches, **added):
    with TableWriter(path, None) as writer:
        for columns in batches:
            writer.write(Batch(None, pa.table(columns), []), {name: pa.array(values) for name, values in added.items()})
    return path


def copy_with_label(source, path):
    with TableWriter(path, source) as writer:
        for batch in stream_batches(source, ReadOptions()):
            writer.write(batch, {"label": pa.array(["new"] * len(batch.texts))})
    return path


@pytest.mark.parametrize("extension", READERS)
def test_input_columns_and_row_order_are_preserved(extension, tmp_path, write_file):
    source = write_file("in.csv", 'id;text;Label\n007;"Two\nlines, ""très"" good";NA\n002;;x\n001;=1+1;y\n')
    with TableWriter(tmp_path / f"new/out.{extension}", source) as writer:
        for batch in stream_batches(source, ReadOptions(), batch_rows=2):
            writer.write(batch, {"label": pa.array([f"n{len(text)}" for text in batch.texts.to_pylist()])})
    assert READERS[extension](tmp_path / f"new/out.{extension}").to_dict("list") == {
        "id": ["007", "002", "001"],
        "text": ['Two\nlines, "très" good', "", "'=1+1" if extension in ("csv", "tsv") else "=1+1"],
        "Label": ["NA", "x", "y"],
        "predicted_label": ["n22", "n0", "n4"],
    }


def test_formulas_in_added_columns_are_escaped(tmp_path):
    formulas, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"], ["-1", "+2.5", "a=b"]
    added = {"=name": formulas + safe}
    with write_batches(tmp_path / "a.csv", {"id": range(9)}, **added).open(newline="") as file:
        assert [row[1] for row in csv.reader(file)] == [f"'{cell}" for cell in ("=name", *formulas)] + safe
    assert (
        list(READERS["jsonl"](write_batches(tmp_path / "a.jsonl", {"id": range(9)}, **added))["=name"])
        == formulas + safe
    )


@pytest.mark.parametrize("extension", READERS)
def test_label_lists_round_trip(extension, tmp_path, read_pairs):
    path = write_batches(tmp_path / f"a.{extension}", {"text": ["x", "y"]}, label=[["a", "b, c"], []])
    assert read_pairs(path) == [("x", ["a", "b, c"]), ("y", [])]


def test_json_lines_nan_becomes_null(tmp_path):
    path = write_batches(tmp_path / "a.jsonl", {"price": [float("nan")]}, score=[0.5])
    assert json.loads(path.read_text()) == {"price": None, "score": 0.5}


def test_column_that_is_null_in_first_batch(tmp_path):
    path = write_batches(tmp_path / "a.parquet", {"note": [None]}, {"note": ["late"]}, score=[0.5])
    assert pd.read_parquet(path).note[1] == "late"


def test_failed_write_preserves_existing_file(tmp_path, write_file):
    path = write_file("a.csv", "old")
    with pytest.raises(DataError, match="line 5001"):
        copy_with_label(write_file("in/a.jsonl", '{"text": "a"}\n' * 5000 + "broken"), path)
    assert (sorted(tmp_path.iterdir()), path.read_text()) == ([path, tmp_path / "in"], "old")


@pytest.mark.parametrize("source_extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("extension", ["csv", "tsv"])
def test_formulas_in_input_columns_are_escaped(source_extension, extension, tmp_path):
    frame = pd.DataFrame(
        {"text": ["=2*3", "\n@A1", "\u00a0-A1", "＝1", "a=b"], "+note": ["-1", "-1,5", "-7%", "-1e3", "-1+1"]}
    )
    source = tmp_path / f"in.{source_extension}"
    if source_extension == "jsonl":
        frame.to_json(source, orient="records", lines=True)
    else:
        getattr(frame, f"to_{source_extension}")(source, index=False)
    assert READERS[extension](copy_with_label(source, tmp_path / f"out.{extension}")).to_dict("list") == {
        "text": ["'=2*3", "'\n@A1", "'\u00a0-A1", "'＝1", "a=b"],
        "'+note": ["-1", "-1,5", "-7%", "-1e3", "'-1+1"],
        "label": ["new"] * 5,
    }


JSON_ROWS = [
    '{"text": "a", "user": {"age": 30}, "size": 1, "code": 7}',
    '{"size": 2.5, "text": null, "user": {"tags": [1, "x"]}, "code": "x", "id": 123456789012345678901234567890}',
    '{"text": "cut \\ud83d", "user": {}}',
]


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_json_fields_are_unchanged(name, tmp_path, write_file):
    source = write_file(name, "\n".join(JSON_ROWS) if name == "in.jsonl" else f"[{','.join(JSON_ROWS)}]")
    actual = copy_with_label(source, tmp_path / "out.jsonl").read_text().splitlines()
    assert actual == [row[:-1] + ', "label": "new"}' for row in JSON_ROWS]
    frame = READERS["csv"](copy_with_label(source, tmp_path / "out.csv"))
    assert list(frame["user"]) == ['{"age": 30}', '{"tags": [1, "x"]}', "{}"]
    assert list(frame["size"]) == ["1", "2.5", ""]


def test_json_lines_keep_number_notation_and_empty_objects(tmp_path, write_file):
    source = write_file("in.jsonl", '{"text":"a","price":1.10000000000000000001}\r\n{ }\n"b"\n')
    assert copy_with_label(source, tmp_path / "out.jsonl").read_text().splitlines() == [
        '{"text":"a","price":1.10000000000000000001, "label": "new"}',
        '{"label": "new"}',
        '{"text": "b", "label": "new"}',
    ]


@pytest.mark.parametrize("extension", READERS)
@pytest.mark.parametrize("step", [1, -1], ids=["label-last", "label-first"])
def test_inputs_with_different_columns(extension, step, tmp_path, write_file):
    sources = [write_file("a.jsonl", '{"text": "a", "id": 1}'), write_file("b.csv", "id,text,label\nx,b,old\n")]
    frame = READERS[extension](copy_with_label(sources[::step], tmp_path / f"out.{extension}"))[::step]
    assert list(frame["id"].astype(str)) == ["1", "x"]
    assert list(frame["label"].fillna("")) == ["", "old"]
    assert list(frame["predicted_label"]) == ["new", "new"]


def test_input_is_never_overwritten(tmp_path, write_file):
    source = write_file("data/test.csv", "text\na\n")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    names = ("data/../data/test.csv", "soft.csv", "hard.csv")
    cases = [(tmp_path / name, source) for name in names] + [
        (source, source.parent),
        (source, f"{source.parent}:test"),
        (source, f"{tmp_path}/*/t*.csv"),
        (source, ["other.csv", source]),
    ]
    for output, input_source in cases:
        with pytest.raises(DataError, match="never overwritten"):
            TableWriter(output, input_source)


def test_unsupported_parquet_column_is_rejected(tmp_path):
    with pytest.raises(DataError, match="cannot hold the input's columns"):
        write_batches(tmp_path / "a.parquet", {"interval": [pa.MonthDayNano([1, 2, 3])]}, score=[0.5])
    assert list(tmp_path.iterdir()) == []


def test_parquet_column_types_are_unified(tmp_path):
    first, second = {"empty": [{}], "size": [1], "user": [{"a": 1}]}, {"empty": [{}], "size": [2.5], "user": [{"b": 2}]}
    assert pd.read_parquet(write_batches(tmp_path / "a.parquet", first, second, score=[0.5])).to_dict("list") == {
        "empty": ["{}", "{}"],
        "size": [1, 2.5],
        "user": [{"a": 1, "b": None}, {"a": None, "b": 2}],
        "score": [0.5, 0.5],
    }


@pytest.mark.parametrize("extension", READERS)
def test_empty_input_gives_output_without_rows(extension, tmp_path):
    path = write_batches(tmp_path / f"a.{extension}")
    assert pd.read_parquet(path).empty if extension == "parquet" else path.read_text().strip() == ""


def test_unknown_extension_is_rejected(tmp_path):
    with pytest.raises(DataError, match=r"Use the extension \.csv"):
        TableWriter(tmp_path / "a.pdf", None)


def test_added_names_that_differ_only_by_a_sign_are_kept(write_file, tmp_path):
    (batch,) = stream_batches(write_file("a.csv", "text,Label\nGood film,x\n"), ReadOptions())
    with TableWriter(tmp_path / "out.csv", None) as writer:
        writer.write(batch, {name: pa.array([0.5]) for name in ("score_-1", "score_1", "label", "predicted_label")})
    header = (tmp_path / "out.csv").read_text().splitlines()[0].replace('"', "")
    assert header == "text,Label,score_-1,score_1,predicted_label,predicted_predicted_label"
