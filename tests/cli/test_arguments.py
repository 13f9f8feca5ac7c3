"""Flags that are repeated or take several values."""

import json
from pathlib import Path

import pytest

from hf_han.cli.parser import parse_arguments


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train --output-dir out", name) for name in ("train", "validation", "test", "unlabelled")),
        ("evaluate --model model", "test"),
        ("predict", "input"),
        ("explain", "input"),
    ],
)
def test_source_flags_collect_every_value(command, name):
    arguments = parse_arguments(f"{command} --{name} a.csv b.csv --no-header --{name}=c*.csv".split())
    assert getattr(arguments, name) == ["a.csv", "b.csv", "c*.csv"]


def test_trainer_flags_are_not_taken_as_sources():
    arguments = parse_arguments(["train", "--output-dir", "out", "--train", "a.csv", "--max_steps", "2"])
    assert (arguments.train, arguments.trainer_flags) == (["a.csv"], ["--max-steps", "2"])


@pytest.mark.parametrize("name", ["text_column", "label_column", "class_weights", "label_names"])
def test_repeated_list_flags_are_joined(name):
    arguments = parse_arguments(f"train --{name} a=1,b=2 --{name} c=3 --{name} b=2".split())
    assert getattr(arguments, name) == "a=1,b=2,c=3"


@pytest.mark.parametrize(
    "command_line",
    [
        *(f"train --{name}" for name in ("recipe", "from", "vectors", "group-column", "subset", "encoding")),
        *(f"predict text --{name}" for name in ("model", "output", "delimiter")),
        *(f"explain text --{name}" for name in ("label", "html")),
    ],
)
def test_single_valued_flags_refuse_a_second_value(command_line, capsys):
    *command, flag = command_line.split()
    parse_arguments([*command, flag, "a", flag, "a"])
    with pytest.raises(SystemExit):
        parse_arguments([*command, flag, "a", flag, "b"])
    assert f"{flag}: takes one value for the whole command; got 'a' and 'b'" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--limit=-1", "--top-words=0"])
def test_counts_must_be_positive(flag, capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["explain", "text", flag])
    assert "at least 1" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "expected"), [([], None), (["--resume"], True), (["--no-resume"], False)])
def test_checkpoints_are_discarded_only_on_request(flags, expected):
    assert parse_arguments(["train", *flags]).resume is expected


def test_commands_read_every_source(run_cli):
    for name, text, label in ("a", "soup oven", "food"), ("b1", "goal match", "sport"), ("b2", "orbit comet", "space"):
        Path(f"{name}.csv").write_text(f"text,label\n{text},{label}\n")
    lines = run_cli("predict --model model --input a.csv --input b*.csv").out.splitlines()
    assert [line.split()[0] for line in lines] == ["food", "sport", "space"]
    assert json.loads(run_cli("evaluate --model model --json --test data.csv a.csv --test b?.csv").out)["rows"] == 153


def test_delimiter_flag(run_cli):
    Path("rows.txt").write_text("text~label\nsoup, oven~food\ngoal; match~sport\n")
    metrics = json.loads(run_cli("evaluate --model model --json --test rows.txt --delimiter ~").out)
    assert (metrics["rows"], metrics["accuracy"]) == (2, 1)


@pytest.mark.parametrize("flag", ["--hub-model-id=org/name", "--public", "--space", "--example=text"])
def test_publishing_flags_need_push_to_hub(flag, capsys):
    assert parse_arguments(["train", flag, "--push-to-hub"]).push_to_hub
    with pytest.raises(SystemExit):
        parse_arguments(["train", flag])
    assert "has no effect without --push-to-hub" in capsys.readouterr().err
