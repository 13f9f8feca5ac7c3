"""Blank texts in each output, and the size of batches."""

import json
from pathlib import Path

import pandas as pd
import pytest

from hf_han.cli.inputs import iter_batches
from hf_han.cli.parser import parse_arguments
from hf_han.core.labels import LabelSet
from hf_han.core.task import Task

TEXTS = ["soup oven", None, "", " \t\u3000", "goal match"]
IS_BLANK = [False, True, True, True, False]


@pytest.fixture
def blank_rows(run_cli):
    """Write `TEXTS` to `rows.jsonl`."""
    labels = ["food", "space", "sport", "food", "sport"]
    pd.DataFrame({"text": TEXTS, "topic": labels}).to_json("rows.jsonl", orient="records", lines=True)


@pytest.mark.usefixtures("blank_rows")
@pytest.mark.parametrize("problem_type", [None, "multi_label_classification", "regression"])
def test_predict_marks_blank_texts(problem_type, run_cli, make_model, tokenizer):
    label_count, column = (1, "value") if problem_type == "regression" else (2, "label")
    make_model(tokenizer, problem_type=problem_type, num_labels=label_count).save_pretrained("other")
    tokenizer.save_pretrained("other")
    command_line = "predict --model other --input rows.jsonl --text-column text"
    output = run_cli(command_line)
    assert [line == "(blank)" for line in output.out.splitlines()] == IS_BLANK
    assert output.err.count("no prediction: 3") == 1
    records = [json.loads(line) for line in run_cli(f"{command_line} --json").out.splitlines()]
    assert [record.get("blank", False) for record in records] == IS_BLANK
    assert [record[column] is None for record in records] == IS_BLANK
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda path: pd.read_json(path, lines=True)}
    for extension, read_table in readers.items():
        run_cli(f"{command_line} --output out.{extension}")
        table = read_table(f"out.{extension}").drop(columns=["text", "topic"])
        assert table.pop("blank").tolist() == IS_BLANK
        assert table.pop("out_of_scope").isna().all()  # The model has no statistics.
        assert (table.pop("unknown_rate")[IS_BLANK] == 1).all()
        assert column in table
        assert all(table[name].isna().tolist() == IS_BLANK for name in table)


@pytest.mark.usefixtures("blank_rows")
def test_explain_marks_blank_texts(run_cli):
    output = run_cli("explain --model model", " ")
    assert output.out.split() == ["(blank)", "no", "prediction"]
    assert "no prediction: 1" in output.err
    output = run_cli("explain --model model --input rows.jsonl --label-column topic --json --html page.html")
    records = [json.loads(line) for line in output.out.splitlines()]
    assert [record["label"] for record in records] == ["food", None, None, None, "sport"]
    assert [record.get("blank", False) for record in records] == IS_BLANK
    page = Path("page.html").read_text()
    assert "5 documents, 0 wrong, 3 blank." in page
    assert page.count("<bdi>no prediction</bdi>") == 3


@pytest.mark.usefixtures("run_cli")
@pytest.mark.parametrize("documents", [["--input", "data.csv"], ["soup"] * 150], ids=["file", "arguments"])
def test_batches_are_bounded_in_rows_times_classes(documents):
    arguments = parse_arguments(["predict", *documents])
    for class_count, expected in (3, [150]), (8192, [64, 64, 22]):
        batches = iter_batches(arguments, LabelSet(Task.SINGLE, tuple(range(class_count))))
        assert [len(batch.texts) for batch in batches] == expected
