"""A smoke test of the benchmark script. Its timings are not asserted."""

import json
import sys
from pathlib import Path

import torch


def test_benchmark_writes_selected_rows_and_their_peers(tmp_path, monkeypatch):
    data, output = tmp_path / "texts.jsonl", tmp_path / "result.json"
    data.write_text("".join(json.dumps({"text": f"Film {index} was good. I liked it."}) + "\n" for index in range(20)))
    rows = ["threads", "train", "train_stock", "preparation"]
    arguments = ["--data", str(data), "--output", str(output), "--rounds", "1", "--only", *rows]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *arguments])
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: True)  # It would outlive this test.
    monkeypatch.setenv("TORCH_CPP_LOG_LEVEL", "ERROR")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    __import__("benchmark").main()
    result = json.loads(output.read_text())
    assert set(result["rows"]) == {"train_bucketed", "train", "train_stock"}
    assert (result["rows"]["train"]["peer"], result["rows"]["train"]["documents"]) == ("train_bucketed", 10)
    assert result["machine"]["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert set(result["threads"]["two_threads"]) == {"documents_per_second", "rounds", "ratio_to_one_thread"}
    assert set(result["preparation"]) == {"preparation_seconds", "epoch_seconds"}
