import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd

from hf_han import HANClassifier


def test_two_ranks_train_one_model_and_resume_to_it(make_documents, tmp_path):
    for seed, (name, row_count) in enumerate({"data": 150, "test": 31, "unlabelled": 40}.items()):
        texts, labels = make_documents(row_count, seed=seed)
        pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / f"{name}.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [
        Path(sys.executable).with_name("accelerate"),
        "launch",
        "--num_processes",
        2,
        "--main_process_port",
        port,
    ]
    process = subprocess.run(
        list(map(str, [*command, Path(__file__).with_name("train_on_two_ranks.py"), tmp_path])),
        env=os.environ
        | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr
    main_report, other_report = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert (main_report["preparation_count"], other_report["preparation_count"]) == (
        4,
        0,
    )  # Uninterrupted; interrupted twice; finished.
    assert len({*main_report["weights"], *other_report["weights"]}) == 1
    assert process.stderr.count("Saved to") == process.stderr.count("Test: accuracy") == 2  # Only rank 0 logs.
    classifier = HANClassifier.from_pretrained(tmp_path / "resumed")
    expected, actual = classifier.evaluate(tmp_path / "test.csv"), classifier.metrics_["test"]
    assert (actual["rows"], actual["classes"]) == (31, expected["classes"])
    assert expected["accuracy"] > 0.9
