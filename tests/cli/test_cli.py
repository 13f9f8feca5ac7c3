import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from hf_han import HANClassifier


def test_help_imports_no_numerical_library():
    code = "import sys; from hf_han.cli.parser import build_parser; build_parser().format_help(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "transformers", "pyarrow"} & set(modules)


IMPORT_CHECK = """
import sys

sys.modules.update(dict.fromkeys(["torch", "transformers", "sklearn", "scipy", "pyarrow"]))  # Importing now fails.
import hf_han.cli.demo
from hf_han.cli import main

for flags in "predict", "predict --json", "explain", "explain --json --html page.html":
    assert main([*flags.split(), "--model", "model", "Hot soup."]) == 0, flags
del sys.modules["pyarrow"]
for flags in "predict --output out.csv --input", "explain --html page.html --input", "evaluate --test":
    assert main([*flags.split(), "data.csv", "--model", "model"]) == 0, flags
"""


@pytest.mark.usefixtures("run_cli")
def test_inference_commands_run_without_torch():
    result = subprocess.run([sys.executable, "-c", IMPORT_CHECK], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("food\t")


def test_train_defaults_to_bundled_sample(run_cli, tmp_path):
    messages = run_cli("train --epochs 1").err
    assert "model-written" in messages
    assert "--train stanfordnlp/imdb" in messages
    assert list(HANClassifier.from_pretrained("out/sample").classes_) == ["negative", "positive"]


def test_training_metrics_match_evaluate(run_cli, tmp_path):
    messages = run_cli(
        "train --train data.csv --test data.csv --output_dir new --num_train_epochs 2 --max_grad_norm 2"
    ).err
    assert "epoch 2/2" in messages
    assert "the best linear model" in messages
    saved = json.loads((tmp_path / "new/metrics.json").read_text())
    saved["test"]["calibration_error"] = pytest.approx(saved["test"]["calibration_error"], abs=1e-6)
    assert json.loads(run_cli("evaluate --model new --test data.csv --json").out) == saved["test"]
    table = run_cli("evaluate --model new --test data.csv").out
    assert "Precision" in table
    assert f"95% interval {saved['test']['intervals']['accuracy'][0]:.2%}" in table
    assert all(path.is_file() for path in (tmp_path / "new").iterdir())


def test_predict_prints_a_line_for_each_document(run_cli, fitted_classifier, monkeypatch):
    texts = ["soup oven", "orbit", "goal match"]
    rows = [json.loads(line) for line in run_cli("predict --model model --json", *texts).out.splitlines()]
    assert [row["label"] for row in rows] == list(fitted_classifier.predict(texts))
    assert list(rows[0]["scores"].values()) == pytest.approx(fitted_classifier.predict_proba(texts)[0].tolist())
    assert rows[0]["score"] == rows[0]["scores"]["food"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"soup oven\ngoal match\n")))
    assert [line.split()[0] for line in run_cli("predict --model model --input -").out.splitlines()] == [
        "food",
        "sport",
    ]


def test_predict_output_keeps_input_rows_and_columns(run_cli, fitted_classifier):
    run_cli("predict --model model --input data.csv --output out.csv")
    source, written = pd.read_csv("data.csv", dtype=str), pd.read_csv("out.csv", dtype=str)
    pd.testing.assert_frame_equal(written[source.columns], source)
    assert written.predicted_label.tolist() == list(fitted_classifier.predict(source.text))


@pytest.mark.parametrize("task", ["multi", "regression"])
def test_predict_output_for_multi_label_and_regression(task, run_cli, make_classifier, make_documents):
    classifier = make_classifier().fit(*make_documents(150, task))
    classifier.save_pretrained("other")
    row = json.loads(run_cli("predict --model other --json", "soup oven").out)
    expected = classifier.predict(["soup oven"])[0]
    assert list(row) == [*(["label", "scores"] if task == "multi" else ["value"]), "unknown_rate", "out_of_scope"]
    assert row["label"] == expected if task == "multi" else row["value"] == pytest.approx(expected)
    run_cli("predict --model other --input data.csv --output out.parquet")
    assert len(pd.read_parquet("out.parquet")) == 150


def test_warns_when_most_words_are_unknown(run_cli):
    assert (
        "unknown to the model" in run_cli("predict --model model", "Ceci est un tout autre texte, vraiment. " * 3).err
    )
    assert not run_cli("predict --model model", "soup oven w1 w2 w3 zebra. " * 4).err
    assert "unknown" not in run_cli("predict --model model", "", " ").err
    assert "unknown to the model" in run_cli("explain --model model", "Ceci est un tout autre texte.").err


def test_explain_has_every_view(run_cli, fitted_classifier, tmp_path):
    assert "soup" in run_cli("explain --model model", "Hot soup. An oven.").out
    row = json.loads(run_cli("explain --model model --json --label space", "Hot soup. An oven.").out)
    assert (row["label"], len(row["sentences"])) == ("space", 2)
    assert "rocket" in run_cli("explain --model model --input data.csv --top-words 4").out
    assert "label from 'label'" in run_cli("explain --model model --input data.csv --limit 30 --html page.html").err
    table = pd.read_csv("data.csv")[:30]
    error_count = (fitted_classifier.predict(table.text) != table.label).sum()
    assert f"30 documents, {error_count} wrong." in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("task", "file_name", "content"),
    [
        ("single", "rows.csv", "text,label\nsoup oven,Food\nspice recipe,FOOD \ngoal match,sport\ngoal coach,food\n"),
        (
            "single",
            "rows.txt",
            "__label__food soup oven\n__label__food spice\n__label__sport goal\n__label__food coach\n",
        ),
        (
            "multi",
            "rows.csv",
            "text,label\nsoup oven,food\nsoup oven goal match,Sport|food\ngoal match,sport\ngoal coach,FOOD\n",
        ),
        (
            "multi",
            "rows.csv",
            "text,seen,food,space,sport\nsoup oven,1,1,0,0\nsoup oven goal match,0,1,0,1\n"
            "goal match,1,0,0,1\ngoal coach,0,1,0,0\n",
        ),
    ],
    ids=["spellings", "fasttext", "lists", "indicator-columns"],
)
def test_page_matches_labels_as_evaluate_does(task, file_name, content, run_cli, make_classifier, make_documents):
    if task == "multi":
        make_classifier(epochs=8).fit(*make_documents(300, task)).save_pretrained("model")
    Path(file_name).write_text(content)
    run_cli(f"explain --model model --input {file_name} --html page.html")
    page = Path("page.html").read_text()
    assert json.loads(run_cli(f"evaluate --model model --test {file_name} --json").out)["accuracy"] == 0.75
    assert "4 documents, 1 wrong." in page
    true_label_filter = page.partition('<select name="true"')[2].partition("</select>")[0]
    assert re.findall(r">(\w+)</option>", true_label_filter) == ["all", "food", "sport"]


def test_page_groups_by_labels_that_are_not_the_models(run_cli, tmp_path):
    (tmp_path / "ratings.csv").write_text("text,rating\nsoup oven,10\ngoal match,3\nsoup spice,10\n")
    run_cli("explain --model model --input ratings.csv --label-column rating --html page.html")
    page = (tmp_path / "page.html").read_text()
    assert '<option value="0">3</option><option value="1">10</option></select>' in page
    assert "no mistakes are marked" in page


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("predict --model missing text", "missing is not a directory"),
        ("predict --model . text", "missing required files: config.json"),
        ("predict --model model --input data.csv --output data.csv", "never overwritten"),
        ("explain --model model --input data.csv --html data.csv", ".html"),
        ("explain --model model --label music text", "music"),
        ("train --train data.csv --output-dir data.csv", "Cannot write to data.csv"),
        ("train --train nothing.csv --output-dir new", "nothing.csv"),
        ("train --train data.csv --output-dir new --label-column topic", "'id', 'text', 'label'"),
        ("train --train data.csv --output-dir new --epoch 3", "Did you mean --epochs"),
        ("train --train data.csv --output-dir new --hub_strategy end", "cannot be used here"),
        ("train --train data.csv --output-dir new --class-weights music=2", "food, space, sport"),
        ("train --train data.csv --output-dir new --learning-rate 1e30", "diverged"),
        ("explain --model model --input page.html --html page.html", "never overwritten"),
        ("predict --model model --device gpu text", "Cannot use --device gpu"),
    ],
)
def test_invalid_arguments_print_error_without_traceback(command_line, cause, run_cli, tmp_path):
    (tmp_path / "page.html").write_text("<p>Hot soup.</p>")
    assert cause in run_cli(command_line, status=1).err.splitlines()[-1]
