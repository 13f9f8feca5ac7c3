"""`predict --threshold` and `--top-k`, the scope columns, and the tables of `evaluate`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hf_han import HANPredictor
from hf_han.cli import prediction_formats
from hf_han.data import ReadOptions, read_corpus


@pytest.fixture
def scores(run_cli):
    """Make the model abstain on a third of `data.csv`, and return its scores."""
    scores = HANPredictor.from_pretrained("model").predict_proba(pd.read_csv("data.csv").text)
    config = json.loads(Path("model/config.json").read_text())
    config["abstention_threshold"] = float(np.sort(scores.max(1))[49:51].mean())
    Path("model/config.json").write_text(json.dumps(config))
    return scores


def test_every_output_abstains_on_the_same_rows(run_cli, scores):
    expected = (scores.max(1).argsort().argsort() < 50).tolist()
    command = "predict --model model --input data.csv"
    for flags in "", "--top-k 2":
        lines = run_cli(f"{command} {flags}").out.splitlines()
        assert [line.startswith("(abstained)\t") for line in lines] == expected
    records = map(json.loads, run_cli(f"{command} --json --output out.parquet").out.splitlines())
    assert [record["label"] is None for record in records] == expected
    assert pd.read_parquet("out.parquet").predicted_label.isna().tolist() == expected
    run_cli(f"{command} --output-dir labelled")
    assert pd.read_csv("labelled/data.csv").predicted_label.isna().tolist() == expected

    assert "(abstained)" not in run_cli(f"{command} --threshold 0").out
    run_cli(f"{command} --output-dir answered --threshold 0")
    assert pd.read_csv("answered/data.csv").predicted_label.notna().all()
    assert "--top-k was None" in run_cli(f"{command} --output-dir labelled --top-k 2", status=1).err


def test_top_k_lists_the_best_labels(run_cli, scores):
    indices = np.argsort(-scores)[:, :2]
    labels, top_scores = np.array(["food", "space", "sport"])[indices], np.take_along_axis(scores, indices, 1)
    output = run_cli("predict --model model --input data.csv --top-k 2 --threshold 0").out
    assert [line.split("\t")[::2] for line in output.splitlines()] == labels.tolist()
    output = run_cli("predict --model model --input data.csv --top-k 2 --json --output out.csv").out
    assert [list(json.loads(line)["scores"]) for line in output.splitlines()] == labels.tolist()
    table = pd.read_csv("out.csv")
    assert table[["top_1_label", "top_2_label"]].to_numpy().tolist() == labels.tolist()
    np.testing.assert_allclose(table[["top_1_score", "top_2_score"]], top_scores, atol=1e-6)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_output_with_abstentions_is_valid_soft_labels(run_cli, scores, name):
    pd.read_csv("data.csv")[["text"]].to_csv("texts.csv", index=False)
    run_cli(f"predict --model model --input texts.csv --top-k 2 --output {name}")
    corpus = read_corpus(name, None, None, None, options=ReadOptions(soft_label_column="score"))
    assert corpus.label_set.classes == ("food", "space", "sport")
    np.testing.assert_allclose(corpus.train.soft_targets, scores, atol=1e-5)


def test_abstentions_are_skipped_if_only_the_top_score_is_written(run_cli, scores, monkeypatch):
    monkeypatch.setattr(prediction_formats, "_MAX_SCORE_COLUMNS", 2)
    pd.read_csv("data.csv")[["text"]].to_csv("texts.csv", index=False)
    run_cli("predict --model model --input texts.csv --output out.csv")
    corpus = read_corpus("out.csv", None, None, None, options=ReadOptions(soft_label_column="score"))
    np.testing.assert_allclose(np.sort(corpus.train.soft_targets.max(1)), np.sort(scores.max(1))[50:], atol=1e-5)


def test_output_file_shows_rows_out_of_scope(run_cli):
    Path("mixed.csv").write_text("text,id\nw1 w2 goal w3 match.,1\n,2\nUne toute autre langue est parlee ici,3\n")
    run_cli("predict --model model --input mixed.csv --output out.csv")
    table = pd.read_csv("out.csv")
    assert (table.out_of_scope > 0.5).tolist() == (table.unknown_rate > 0.5).tolist() == [False, True, True]


def test_regression_refuses_threshold_and_top_k(run_cli, make_model, tokenizer):
    make_model(tokenizer, problem_type="regression", num_labels=1).save_pretrained("other")
    tokenizer.save_pretrained("other")
    for flag in "--threshold", "--top-k":
        assert flag in run_cli(f"predict --model other {flag} 1", "good", status=1).err


def test_evaluate_prints_coverage_and_confusion_matrix(run_cli, scores, monkeypatch):
    table = pd.read_csv("data.csv")
    table.loc[table.index[table.label == "food"][:7], "label"] = "sport"
    table.to_csv("noisy.csv", index=False)
    expected = pd.crosstab(table.label, scores.argmax(1)).replace(0, ".").astype(str)
    lines = run_cli("evaluate --model model --test noisy.csv").out.splitlines()
    rows = [line.split() for line in lines]
    assert "coverage 66.67%" in lines[1]
    for number, (label, counts) in enumerate(expected.iterrows(), 1):
        assert [str(number), label, *counts] in rows
    is_correct = np.array(["food", "space", "sport"])[scores.argmax(1)] == table.label
    for threshold, *actual in rows[rows.index(["Threshold", "Coverage", "Precision"]) + 1 :]:
        is_answered = scores.max(1) >= float(threshold)
        assert actual == [f"{is_answered.mean():.1%}", f"{is_correct[is_answered].mean():.1%}"]
    assert 0 < is_answered.mean() < 1
    monkeypatch.setenv("COLUMNS", "36")
    assert "for 2 of 3 classes" in run_cli("evaluate --model model --test noisy.csv").out
