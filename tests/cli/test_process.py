"""Closed pipes and termination signals."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from hf_han import HANPredictor
from hf_han.cli import main
from hf_han.cli.process import Terminated, raise_on_termination

pytestmark = [pytest.mark.usefixtures("run_cli"), pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")]


def run_with_closed_pipe(command_line, redirect=contextlib.redirect_stdout):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w", buffering=1) as pipe, redirect(pipe):
        return main(command_line.split())


@pytest.fixture
def default_signal_handlers():
    """The tests may run under `nohup`."""
    previous_handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in previous_handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("redirect", [contextlib.redirect_stdout, contextlib.redirect_stderr])
def test_files_are_finished_after_a_closed_pipe(redirect):
    flags = "--model model --input data.csv --json"
    assert run_with_closed_pipe(f"predict {flags} --output out.csv", redirect) == 0
    assert len(pd.read_csv("out.csv")) == 150
    assert run_with_closed_pipe(f"explain {flags} --top-words 3 --html page.html", redirect) == 0
    page = Path("page.html").read_text()
    assert "150 documents" in page
    assert page.rstrip().endswith("</html>")


def test_training_finishes_after_a_closed_pipe():
    assert run_with_closed_pipe("train --train data.csv --output-dir new --epochs 1", contextlib.redirect_stderr) == 0
    assert HANPredictor.from_pretrained("new").predict(["soup oven"]).tolist() == ["food"]


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_printing_commands_stop_at_a_closed_pipe(command, capsys):
    Path("rows.csv").write_text("id,text\n1,soup oven\n2,\n")
    assert run_with_closed_pipe(f"{command} --model model --input rows.csv") == 0
    messages = capsys.readouterr().err
    assert "error" not in messages
    assert "Blank texts" not in messages  # They are counted after the last batch.


def test_other_broken_pipes_are_errors(run_cli, monkeypatch):
    def fail_upload(*_, **__):
        raise BrokenPipeError("connection lost")

    monkeypatch.setattr("hf_han.cli.publish.publish_model", fail_upload)
    assert "connection lost" in run_cli("publish --model model org/name", status=1).err


@pytest.mark.usefixtures("default_signal_handlers")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("command", ["predict --output out/rows.csv", "explain --html out/page.html"])
def test_termination_leaves_no_file(command, signal_name, run_cli, monkeypatch, tmp_path):
    signal_number, output_directory = signal.Signals[signal_name], tmp_path / "out"
    output_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(output_directory))

    def send_signal(*_):
        assert any(output_directory.iterdir())
        signal.raise_signal(signal_number)

    monkeypatch.setattr(os, "fsync", send_signal)
    run_cli(f"{command} --model model --input data.csv", status=128 + signal_number)
    assert not any(output_directory.iterdir())
    assert signal.getsignal(signal_number) is signal.SIG_DFL


@pytest.mark.usefixtures("default_signal_handlers")
def test_second_signal_does_not_abort_cleanup():
    with pytest.raises(Terminated) as raised, raise_on_termination():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGHUP)
    assert raised.value.signal_number == signal.SIGTERM


@pytest.mark.usefixtures("default_signal_handlers")
def test_ignored_signal_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with raise_on_termination():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


def test_predict_imports_pandas_only_for_nanosecond_times():
    code = "import sys; from hf_han.cli import main; print(main(), 'pandas' in sys.modules)"
    time = pd.Timestamp("2020-01-02 03:04:05.000000006")
    pd.DataFrame({"text": ["soup oven"], "time": [time]}).to_parquet("times.parquet")
    for name, expected in ("data.csv", "0 False"), ("times.parquet", "0 True"):
        flags = f"predict --model model --input {name} --output out.jsonl".split()
        assert subprocess.check_output([sys.executable, "-c", code, *flags], text=True).strip() == expected
    assert str(time) in Path("out.jsonl").read_text()
