"""Interrupted runs, failed writes and corrupt files."""

import errno
import json
import logging
import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from hf_han import HANClassifier, HANTokenizer
from hf_han.data import Examples
from hf_han.training import arguments, preparation, stage_trainer, train
from hf_han.training.fingerprint import compute_fingerprint
from hf_han.training.inputs import read_inputs
from hf_han.training.options import Options, resolve_options
from hf_han.training.stage_trainer import StageTrainer
from hf_han.training.train import Sources, train_model
from hf_han.training.trainer import HANTrainer

OPTIONS = {"epochs": 2, "distillation_steps": 4, "embedding_size": 12, "word_hidden_size": 8, "teachers": 2}


def read_weights(directory):
    return {name: weight.tobytes() for name, weight in load_file(directory / "model.safetensors").items()}


class SimulatedKill(BaseException):
    pass


@pytest.fixture(scope="module")
def train_weights(make_documents):
    sources = Sources(Examples(*make_documents(100)), unlabelled=Examples(make_documents(60, seed=1)[0]))

    def run_training(output_directory, resume=None, **options):
        options = resolve_options(OPTIONS | {"self_training_epochs": 2} | options)
        train_model(sources, options, output_directory, resume)
        return read_weights(output_directory)

    return run_training


@pytest.fixture(scope="module")
def expected_weights(train_weights, tmp_path_factory):
    return train_weights(tmp_path_factory.mktemp("expected_weights"))


def inject_fault(monkeypatch, owner, name, call_number, action):
    """Run `action` expected call number `call_number` of `owner.name`. Return the list that records the calls."""
    original, calls = getattr(owner, name), []

    def record_call(*positional, **keywords):
        calls.append(positional)
        if len(calls) == call_number:
            action()
        return original(*positional, **keywords)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def simulate_kill():
    raise SimulatedKill


# The two teachers take 14 steps each, self-training 18 and the refit 9.
@pytest.mark.parametrize("step", [1, 7, 11, 14, 23, 30, 46, 50])
def test_sigint_loses_no_step_in_any_stage(step, train_weights, expected_weights, tmp_path, monkeypatch):
    steps = inject_fault(monkeypatch, HANTrainer, "training_step", step, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train_weights(tmp_path)
    assert train_weights(tmp_path) == expected_weights
    assert len(steps) == 55


@pytest.mark.parametrize(
    ("owner", "name", "call_number"),
    [
        (HANTrainer, "training_step", 12),
        (StageTrainer, "_save_scaler", 3),
        (stage_trainer, "save_file", 3),
        (HANTokenizer, "save_pretrained", 1),
    ],
    ids=["training-step", "checkpoint", "end-of-stage", "final-save"],
)
def test_a_killed_run_resumes_to_the_same_weights(
    owner, name, call_number, train_weights, expected_weights, tmp_path, monkeypatch
):
    inject_fault(monkeypatch, owner, name, call_number, simulate_kill)
    with pytest.raises(SimulatedKill):
        train_weights(tmp_path, save_steps=3)
    assert train_weights(tmp_path, resume=True) == expected_weights


def test_resume_with_gradient_accumulation(train_weights, tmp_path, monkeypatch):
    expected = train_weights(tmp_path / "uninterrupted", gradient_accumulation_steps=2)
    inject_fault(monkeypatch, HANTrainer, "training_step", 12, simulate_kill)
    with pytest.raises(SimulatedKill):
        train_weights(tmp_path, gradient_accumulation_steps=2, save_steps=1)
    assert train_weights(tmp_path, resume=True, gradient_accumulation_steps=2) == expected


def test_another_runs_checkpoint_is_neither_used_nor_lost(train_weights, expected_weights, tmp_path, monkeypatch):
    steps = inject_fault(monkeypatch, HANTrainer, "training_step", 9, simulate_kill)
    with pytest.raises(SimulatedKill):
        train_weights(tmp_path, save_steps=4)
    with pytest.raises(ValueError, match="other data, options"):
        train_weights(tmp_path, resume=True, seed=1)
    train_weights(tmp_path, seed=1)
    step_count = len(steps)
    assert train_weights(tmp_path, resume=True) == expected_weights
    assert len(steps) - step_count == 55 - 8


def interrupt_training(monkeypatch, run_training, signal_number=signal.SIGINT):
    """Interrupt `run_training()` at step 7. Return the list that records this and later runs' steps."""
    steps = inject_fault(monkeypatch, HANTrainer, "training_step", 7, lambda: signal.raise_signal(signal_number))
    with pytest.raises(KeyboardInterrupt):
        run_training()
    return steps


@pytest.mark.parametrize(("resume", "step_count"), [(None, 55), (False, 7 + 55)])
def test_repeated_run_resumes_unless_told_to_restart(
    resume, step_count, train_weights, expected_weights, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "hf_han")
    steps = interrupt_training(monkeypatch, lambda: train_weights(tmp_path), signal.SIGHUP)
    assert train_weights(tmp_path, resume) == expected_weights
    assert len(steps) == step_count
    assert ("To start anew, add resume=False" in caplog.text) == (resume is None)
    assert not [*tmp_path.glob("hf-han-*"), *tmp_path.glob(".hf-han*")]


def test_resumed_run_ignores_changed_defaults(train_weights, expected_weights, tmp_path, monkeypatch):
    steps = interrupt_training(monkeypatch, lambda: train_weights(tmp_path))
    for name in "assign_splits", "build_run_vocabulary", "resolve_defaults", "build_embeddings":
        monkeypatch.delattr(preparation, name)
    monkeypatch.setitem(Options.__init__.__kwdefaults__, "adversarial", 5.0)
    monkeypatch.setitem(arguments._DEFAULTS, "warmup_steps", 0.5)
    assert train_weights(tmp_path) == expected_weights
    assert len(steps) == 55


def test_run_is_identified_by_file_contents(make_documents, tmp_path):
    def compute_identity(directory, vector="1 2", epochs=2, last_text="goal"):
        (directory := tmp_path / directory).mkdir()
        (directory / "vectors.txt").write_text(f"goal {vector}\n")
        (directory / "recipe.yaml").write_text(f"epochs: {epochs}\nvectors: {directory / 'vectors.txt'}")
        texts, labels = make_documents(30)
        options = resolve_options({"recipe": directory / "recipe.yaml", "logging_steps": len(directory.name)})
        inputs = read_inputs(Sources(Examples([*texts, last_text], [*labels, "sport"])), options)
        return compute_fingerprint(inputs, options.explicit_values, world_size=1)

    expected = compute_identity("a")
    assert compute_identity("moved") == expected
    variants = (
        compute_identity("b", vector="1 3"),
        compute_identity("c", epochs=3),
        compute_identity("d", last_text="w"),
    )
    assert len({expected, *variants}) == 4


def test_corrupt_plan_is_reported_and_kept(train_weights, tmp_path, monkeypatch):
    interrupt_training(monkeypatch, lambda: train_weights(tmp_path))
    (path,) = tmp_path.glob("hf-han-checkpoints/*/plan/tokenizer.json")
    os.truncate(path, 10)
    with pytest.raises(OSError, match=r"Cannot resume.*resume=False"):
        train_weights(tmp_path)
    assert [*tmp_path.glob("hf-han-checkpoints/*/training/step-*")]


def test_second_run_is_rejected_before_it_reads_data(train_weights, expected_weights, tmp_path, monkeypatch):
    def start_second_run():
        with pytest.raises(OSError, match="Another training run is writing"):
            train_model(Sources(tmp_path / "missing.csv"), Options(), tmp_path)

    calls = inject_fault(monkeypatch, train, "read_inputs", 1, start_second_run)
    assert train_weights(tmp_path) == expected_weights
    assert len(calls) == 1


def test_repeated_run_backs_up_the_existing_model(train_weights, expected_weights, tmp_path):
    train_weights(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert train_weights(tmp_path, seed=1) != expected_weights
    assert read_weights(tmp_path / "previous-1") == expected_weights
    assert HANClassifier.from_pretrained(tmp_path / "previous-1").metrics_
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_full_disk_is_reported_and_leaves_files_unchanged(fitted_classifier, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fitted_classifier.save_pretrained(tmp_path)
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="the disk is full"):
        fitted_classifier.save_pretrained(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


@pytest.mark.parametrize("file_name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_truncated_file_is_named(file_name, fitted_classifier, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    os.truncate(tmp_path / file_name, (tmp_path / file_name).stat().st_size // 2)
    with pytest.raises(OSError, match="truncated"):
        HANClassifier.from_pretrained(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(fitted_classifier, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises((ValueError, OSError), match=r"format version 99.*Upgrade"):
        HANClassifier.from_pretrained(tmp_path)


def test_pickled_weights_are_never_opened(fitted_classifier, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    Path(tmp_path / "model.safetensors").unlink()
    torch.save(fitted_classifier.model_.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match=r"missing required files: model\.safetensors"):
        HANClassifier.from_pretrained(tmp_path)


def test_weights_file_mode_matches_config(fitted_classifier, tmp_path):
    fitted_classifier.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "config.json").stat().st_mode
