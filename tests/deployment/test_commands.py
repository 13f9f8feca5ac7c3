"""Publishing and loading through `hf-han` and `HANClassifier`."""

import contextlib
import json
import os
import pickle

import pytest
from huggingface_hub import ModelCard

from hf_han import HANClassifier
from hf_han.cli import main

REPO_ID = "org/reviews"


@pytest.fixture
def run_training(tmp_path):
    rows = [f"The film {number} was {word}.,{word}\n" for number in range(20) for word in ("good", "bad")]
    (tmp_path / "rows.csv").write_text("".join(["text,label\n", *rows]))
    flags = ["--train", tmp_path / "rows.csv", "--output-dir", tmp_path / "out", "--max_steps", 2]
    return lambda *extra_flags: main(
        ["train", *map(str, flags), *extra_flags, "--push_to_hub", "--hub_model_id", REPO_ID]
    )


def test_invalid_token_fails_before_training(run_training, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")
    assert run_training() == 1
    assert "refused the token" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_trained_model_can_be_published_after_failed_upload(run_training, hub, tmp_path, capsys):
    def drop_connection():
        raise ConnectionError

    hub.hooks["create_commit"] = drop_connection
    assert run_training() == 1
    assert f"hf-han publish --model {tmp_path / 'out'} {REPO_ID}" in capsys.readouterr().err

    hub.hooks.clear()
    assert main(["publish", "--model", str(tmp_path / "out"), REPO_ID]) == 0
    assert capsys.readouterr().out == f"{hub.url}/{REPO_ID}\n"
    repo = hub.repos["model", REPO_ID]
    accuracy = json.loads((tmp_path / "out" / "metrics.json").read_text())["validation"]["accuracy"]
    results = ModelCard(repo.files["README.md"].decode()).data.eval_results
    assert [result.metric_value for result in results if result.metric_type == "accuracy"] == [round(accuracy, 4)]
    assert not any(str(tmp_path).encode() in content for content in repo.files.values())

    card = repo.files["README.md"]
    HANClassifier.from_pretrained(REPO_ID).push_to_hub(REPO_ID)
    assert repo.files["README.md"] == card


def test_training_without_held_out_rows_publishes_no_score_or_former_label(run_training, hub):
    assert run_training("--validation-fraction", "0", "--label-names", "good=approved,bad=rejected") == 0
    files = hub.repos["model", REPO_ID].files
    assert ModelCard(files["README.md"].decode()).data.eval_results is None
    assert "metrics.json" not in files
    assert b"approved" in files["config.json"]
    assert b"good" not in files["config.json"]


def test_export_command_writes_three_files(model_directory, tmp_path):
    pytest.importorskip("onnx")
    assert main(["export", "--model", str(model_directory), "--onnx", str(tmp_path / "onnx")]) == 0
    assert {path.name for path in (tmp_path / "onnx").iterdir()} == {"model.onnx", "tokenizer.json", "labels.json"}


class PicklePayload:
    """Unpickling this creates the directory `path`."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"transformers_weights": "adapter_model.bin"},
        {"attn_implementation": "org/kernel"},
        {"_attn_implementation": "org/kernel"},
        {"_attn_implementation_internal": "org/kernel"},
    ],
    ids=lambda settings: next(iter(settings), "default"),
)
def test_loading_runs_no_code_and_unpickles_nothing(hub, model_directory, tmp_path, monkeypatch, settings):
    marker_path, torch_load_calls = tmp_path / "marker", []
    monkeypatch.setattr("torch.load", lambda *args, **_: torch_load_calls.append(args))
    expected = HANClassifier.from_pretrained(model_directory).predict_proba(["Good."])
    for path in model_directory.glob("*.py"):
        path.write_text(f"open({str(marker_path)!r}, 'w')")
    for name in "pytorch_model.bin", "adapter_model.bin":
        (model_directory / name).write_bytes(pickle.dumps(PicklePayload(marker_path)))
    config = model_directory / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    repo = hub.add_repo(REPO_ID, {path.name: path.read_bytes() for path in model_directory.iterdir()})

    for name in REPO_ID, model_directory:
        with contextlib.suppress(*(OSError, ValueError) if settings else ()):  # Rejecting the config is also safe.
            assert HANClassifier.from_pretrained(name).predict_proba(["Good."]) == pytest.approx(expected)
    repo.commit_files({"model.safetensors": None})
    with pytest.raises(OSError, match=r"missing required files: model\.safetensors"):
        HANClassifier.from_pretrained(REPO_ID)
    assert not marker_path.exists()
    assert not torch_load_calls
    assert not [path for path in hub.requested_paths if "org/kernel" in path or path.endswith((".py", ".bin"))]
