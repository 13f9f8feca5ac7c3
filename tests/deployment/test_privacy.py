"""Training texts, local paths, tokens, former label names and the user's own files are never uploaded."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import hf_han
from hf_han import HANForSequenceClassification, HANTokenizer
from hf_han.deployment import publish_model
from hf_han.deployment.hub.metadata import BUILT_IN_RECIPES

REPO_ID = "org/reviews"
PACKAGE_DIRECTORY = Path(hf_han.__file__).parent
SPACE_OPTIONS = [{"space": True}, *([{"static_space": True}] if find_spec("onnx") else [])]


def read_uploads(hub):
    return b"".join(content for repo in hub.repos.values() for content in repo.files.values()).lower()


@pytest.mark.parametrize("space_option", SPACE_OPTIONS, ids=str)
def test_upload_excludes_texts_paths_and_token(hub, hub_module, make_model, tmp_path, space_option):
    texts = ["The patient Quillfeather is well.", "The patient is not well."]
    tokenizer, directory = HANTokenizer.from_corpus(texts), tmp_path / "confidential"
    make_model(tokenizer).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    (directory / "train.csv").write_text("\n".join(texts))
    load_options = {"token": hub_module.WRITE_TOKEN, "cache_dir": str(directory)}
    model = HANForSequenceClassification.from_pretrained(directory, **load_options)
    model.config.data_path = str(directory / "train.csv")
    tokenizer = HANTokenizer.from_pretrained(directory, corpus_path=str(directory), **load_options)
    tokenizer(texts)
    metadata = {
        "training.json": {"recipe": "quillfeather-notes", "source": str(directory)},
        "metrics.json": {"test": {"accuracy": 0.5, "worst": texts[0], "confusions": [{"label": "Quillfeather"}]}},
    }

    publish_model(model, tokenizer, REPO_ID, metadata=metadata, token=hub_module.WRITE_TOKEN, **space_option)
    uploads = read_uploads(hub)
    assert b'"patient"' in uploads
    for secret in "quillfeather", "the patient", str(tmp_path), hub_module.WRITE_TOKEN:
        assert secret.lower().encode() not in uploads


@pytest.mark.parametrize(
    "config",
    [
        {"classes": ["client_a", "other"], "renamed": {"Zorblatt": "client_a"}},
        {"classes": ["Zorblatt", "other"], "label2id": {"Zorblatt": 0, "other": 1}},
    ],
    ids=["label-names-option", "edited-id2label"],
)
@pytest.mark.parametrize("space_option", SPACE_OPTIONS, ids=str)
def test_upload_excludes_former_label_names(hub, make_model, tokenizer, config, space_option):
    model = make_model(tokenizer, id2label={0: "client_a", 1: "other"}, backend="reference", **config)
    publish_model(model, tokenizer, REPO_ID, examples=["The film was good."], **space_option)
    assert b"zorblatt" not in read_uploads(hub)
    assert json.loads(hub.repos["model", REPO_ID].files["config.json"])["classes"] == ["client_a", "other"]
    assert "Zorblatt" in model.config.to_json_string()  # The local model keeps them.


@pytest.mark.parametrize("visibility", ["private", "public"])
def test_upload_names_only_a_public_dataset(hub, model, tokenizer, visibility):
    hub.add_repo("org/zorblatt-claims", repo_type="dataset", visibility=visibility)
    metadata = {"training.json": {"dataset": "org/zorblatt-claims"}, "metrics.json": {"test": {"accuracy": 0.5}}}
    publish_model(model, tokenizer, REPO_ID, metadata=metadata, public=True)
    assert (b"zorblatt" in read_uploads(hub)) == (visibility == "public")


def test_upload_keeps_every_setting_of_the_model(hub, make_model, tokenizer, tmp_path):
    settings = {"problem_type": "multi_label_classification", "thresholds": [0.2, 0.7], "classes": [3, 5]}
    model = make_model(tokenizer, id2label={0: "3", 1: "5"}, label2id={"3": 0, "5": 1}, **settings)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    publish_model(model, tokenizer, REPO_ID)
    for name in "config.json", "tokenizer_config.json":
        expected = json.loads((tmp_path / name).read_bytes())
        expected.pop("renamed", None)
        assert json.loads(hub.repos["model", REPO_ID].files[name]) == expected


def test_space_excludes_user_files_in_package_directory(run_python, tmp_path):
    package_copy = tmp_path / "hf_han"
    shutil.copytree(PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("pretrained", "__pycache__"))
    for name in "training/recipes/mine.yaml", "mine.py", "core/mine.py", "explanation/templates/mine.html":
        (package_copy / name).touch()
    script = "from hf_han.deployment.hub import space\nresult = space.__file__, [*space.read_space_sources()]"
    module_path, names = run_python(script)
    assert Path(module_path).is_relative_to(package_copy)
    assert "hf_han/core/task.py" in names
    assert not [name for name in names if "mine" in name]


@pytest.mark.parametrize("name", ["models/acme", Path("org/acme"), "./org/acme", "acme"])
def test_mistyped_model_path_is_not_sent_to_hub(hub, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    with pytest.raises(FileNotFoundError, match="is not a directory"):
        hf_han.HANPredictor.from_pretrained(name)
    assert hub.requested_paths == []


def test_every_built_in_recipe_may_be_named():
    recipe_files = (PACKAGE_DIRECTORY / "training" / "recipes").glob("*.yaml")
    assert {"default", *(path.stem for path in recipe_files)} == set(BUILT_IN_RECIPES)
