"""Wrong paths and flags are refused before torch is imported."""

import json
import subprocess
import sys
from dataclasses import fields

import pytest
from transformers import TrainingArguments

from hf_han.cli.parser import parse_arguments
from hf_han.cli.validation import list_trainer_arguments, validate_arguments

CAUSES_BY_COMMAND_LINE = {
    "train --train missing.csv --output-dir new": "'missing.csv': no such file",
    "train --train data.csv --unlabelled logs/*.jsonl --output-dir new": "no file or directory matches",
    "train --train data.csv --test missing:test --output-dir new": "'missing': no such file",
    "train --train data.csv --output-dir data.csv/new": "data.csv is not a directory",
    "train --from missing": "missing is not a directory",
    "train --teacher-model missing --unlabelled data.csv --output-dir new": "missing is not a directory",
    "train --teacher-model model --output-dir new": "give --train or --unlabelled",
    "train --vectors missing/glove.txt": "--vectors missing/glove.txt is not a file",
    "train --recipe missing.yaml": "neither a file nor",
    "train --recipe misspelled.yaml": "Did you mean --epochs",
    "train --epochs 0": "--epochs must be at least 1",
    "train --max_steps 3 --weight_decey 0.1": "Did you mean --weight-decay",
    "train --bf16 --max_steps many": "--max-steps must be an integer",
    "train --optim=adam": "--optim must be one of",
    "train --train data.csv:train --output-dir new": "data.csv has no splits",
    "predict --device gpu text": "Cannot use --device gpu: give one of cpu, cuda",
    "train data.csv": "belongs to no flag",
    "train --encoding missing": "--encoding missing is unknown",
    "train --push-to-hub --hub-model-id a/b/c": "a/b/c",
    "evaluate --model model --test missing.csv --device cuda": "'missing.csv': no such file",
    "predict --model model --input data.csv --output data.csv/out.csv": "data.csv is not a directory",
    "export --model . --onnx new": "missing required files",
    "export --model model --onnx data.csv": "data.csv is not a directory",
    "publish --model missing org/name": "missing is not a directory",
    "publish --model model a/b/c": "a/b/c",
    "demo --model missing": "missing is not a directory",
    "demo --port 70000": "--port must be from 0 to 65535",
}
RUN_COMMAND_LINES = """
import contextlib, io, json, sys
from hf_han.cli import main

for command_line in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        status = main(command_line.split())
    print(json.dumps([status, messages.getvalue(), sorted({"gradio", "torch", "transformers"} & set(sys.modules))]))
"""


@pytest.mark.usefixtures("run_cli")
def test_wrong_arguments_are_refused_without_torch(tmp_path):
    (tmp_path / "misspelled.yaml").write_text("epoch: 3")
    expected_paths = set(tmp_path.iterdir())
    output = subprocess.check_output([sys.executable, "-c", RUN_COMMAND_LINES, *CAUSES_BY_COMMAND_LINE], text=True)
    for (command_line, cause), line in zip(CAUSES_BY_COMMAND_LINE.items(), output.splitlines(), strict=True):
        status, messages, imported_modules = json.loads(line)
        assert (status, imported_modules) == (1, []), command_line
        assert cause in messages, command_line
    assert set(tmp_path.iterdir()) == expected_paths


@pytest.mark.usefixtures("run_cli")
@pytest.mark.parametrize(
    "command_line",
    [
        "train --train org/reviews:train hf://datasets/org/more - *.csv --output-dir a/b/c --from org/model",
        "train --max_steps -1 --bf16 --no_log_on_each_node --warmup-steps=3 --vectors org/static",
        "predict --device cuda:1 text",
        "export --model han-imdb --onnx ~/new",
    ],
)
def test_valid_arguments_are_accepted(command_line, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected_paths = set(tmp_path.iterdir())
    validate_arguments(parse_arguments(command_line.split()))
    assert set(tmp_path.iterdir()) == expected_paths


def test_trainer_arguments_match_the_dataclass():
    assert list_trainer_arguments() == [field.name for field in fields(TrainingArguments)]
