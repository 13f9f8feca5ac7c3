"""Saving never destroys a user's file, and loading rejects a model that would give wrong results."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from hf_han import HANPredictor
from hf_han.inference.model_files import PRETRAINED_DIRECTORY, read_metadata
from hf_han.model.serialization import load_model, save_model

METADATA = {"metrics.json": {"validation": {"accuracy": 0.5}}, "training.json": {"recipe": "default"}}


@pytest.fixture
def model(tokenizer, make_model):
    return make_model(tokenizer, problem_type="multi_label_classification", num_labels=3, word_num_layers=2)


@pytest.fixture
def directory(model, tokenizer, tmp_path):
    save_model(model, tokenizer, tmp_path / "model", METADATA)
    return tmp_path / "model"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def edit_json(path, edit):
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


def assert_load_fails(directory, file_name):
    for load in HANPredictor.from_pretrained, load_model:
        with pytest.raises((OSError, ValueError), match=file_name):
            load(directory)


@pytest.mark.parametrize("keep_previous", [False, True])
def test_user_files_survive_repeated_saves(model, tokenizer, directory, keep_previous):
    user_files = dict.fromkeys(("model_card.md", "threads.py", "texts.py", "level.py", "README.md"), b"mine")
    for name, content in user_files.items():
        (directory / name).write_bytes(content)
    for metadata in {}, {"model_card.md": "another card"}:
        save_model(model, tokenizer, directory, metadata, keep_previous)
    assert {name: (directory / name).read_bytes() for name in user_files} == user_files
    assert list(read_metadata(directory)) == ["model_card.md"]


def test_backup_includes_remote_code_of_another_release(model, tokenizer, directory):
    (directory / "modeling_han.py").write_text("from .ragged import Ragged")
    (directory / "ragged.py").write_text("class Ragged: ...")
    expected = read_files(directory)
    assert read_files(save_model(model, tokenizer, directory, METADATA, keep_previous=True)) == expected


def test_bundled_card_is_not_inherited_by_next_model(model, tokenizer, directory):
    save_model(model, tokenizer, directory, read_metadata(PRETRAINED_DIRECTORY / "han-imdb"))
    assert "model_card.md" in read_metadata(directory)
    save_model(model, tokenizer, directory, {})
    assert read_metadata(directory) == {}


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "metrics.json", "core_task.py"])
def test_foreign_file_is_never_replaced_without_backup(model, tokenizer, tmp_path, name):
    (tmp_path / name).write_text('{"port": 80}')
    with pytest.raises(ValueError, match=f"would replace {name}"):
        save_model(model, tokenizer, tmp_path, METADATA)
    assert read_files(tmp_path) == {name: b'{"port": 80}'}
    assert read_files(save_model(model, tokenizer, tmp_path, METADATA, keep_previous=True)) == {name: b'{"port": 80}'}


def test_rounded_weights_are_stored_in_half_the_size_and_load_exactly(model, tokenizer, directory):
    model.half().float().classifier.bias.data[0] = 1e6
    save_model(model, tokenizer, directory, {})
    dtypes = {name: weight.dtype for name, weight in load_file(directory / "model.safetensors").items()}
    assert dtypes == dict.fromkeys(dtypes, torch.float16) | {"classifier.bias": torch.float32}
    for loaded in load_model(directory)[0], AutoModelForSequenceClassification.from_pretrained(directory):
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weights_are_neither_saved_nor_loaded(model, tokenizer, directory, value):
    expected = read_files(directory)
    model.han.word_level.context.data[1] = value
    with pytest.raises(ValueError, match=r"NaN or infinity in han\.word_level\.context"):
        save_model(model, tokenizer, directory, {})
    assert read_files(directory) == expected
    save_file(model.state_dict(), directory / "model.safetensors")
    assert_load_fails(directory, "model.safetensors")


@pytest.mark.parametrize(
    "changes",
    [
        {"format_version": "1"},
        {"format_version": 99},
        {"embedding_size": 13},
        {"embedding_size": None},
        {"word_num_layers": 1},
        {"pooling": "mean"},
        {"problem_type": "ranking"},
        {"id2label": ["a", "b", "c"]},
        {"id2label": {"0": "a", "1": "b"}},
        {"id2label": {"1": "a", "2": "b", "3": "c"}},
        {"id2label": {"0": "a", "1": "a", "2": "c"}},
        {"thresholds": [0.5]},
        {"thresholds": [50, 50, 50]},
        {"thresholds": "0.5"},
        {"renamed": ["a"]},
        {"classes": 3},
    ],
    ids=str,
)
def test_invalid_config_is_rejected(directory, changes):
    edit_json(directory / "config.json", lambda config: config | changes)
    assert_load_fails(directory, "config.json")


@pytest.mark.parametrize("content", ["", "[]", "null", '{"model": '])
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_corrupt_file_is_named(directory, name, content):
    (directory / name).write_text(content)
    assert_load_fails(directory, name)


@pytest.mark.parametrize(
    ("change", "has_hash"), [("swapped", True), ("smaller", True), ("smaller", False), ("larger", False)]
)
def test_other_vocabulary_is_rejected(model, directory, change, has_hash):
    def edit_vocabulary(tokenizer):
        vocabulary = tokenizer["model"]["vocab"]
        if change == "swapped":
            vocabulary["good"], vocabulary["bad"] = vocabulary["bad"], vocabulary["good"]
        elif change == "smaller":
            vocabulary.popitem()
        else:
            vocabulary["zebra"] = len(vocabulary)
        return tokenizer

    if not has_hash:
        save_file(model.state_dict(), directory / "model.safetensors")
    edit_json(directory / "tokenizer.json", edit_vocabulary)
    assert_load_fails(directory, "tokenizer.json")
