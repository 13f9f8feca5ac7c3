"""What `static_space` uploads, and who may see it. `test_widget.py` runs the page."""

import json

import pytest
from huggingface_hub import ModelCard, SpaceCard

from hf_han.cli import main
from hf_han.deployment import check_publish_target, publish_model

pytest.importorskip("onnx")

REPO_ID = "org/reviews"
SPACE_KEY = "space", REPO_ID
SITE_FILES = {"index.html", "widget.css", "widget.js", "widget.json", "worker.js"}
SPACE_FILES = SITE_FILES | {
    "model.onnx",
    "tokenizer.json",
    "labels.json",
    "README.md",
    ".gitattributes",
    ".hf_han.json",
}


@pytest.fixture
def publish_space(hub, model, tokenizer):
    def publish_and_get_space(**options):
        publish_model(model, tokenizer, REPO_ID, static_space=True, **options)
        return hub.repos[SPACE_KEY]

    return publish_and_get_space


def test_command_publishes_a_private_space_that_the_card_links_to(hub, model_directory, capsys):
    assert main(["publish", "--model", str(model_directory), REPO_ID, "--static-space", "--example", "Good."]) == 0
    space, space_url = hub.repos[SPACE_KEY], f"{hub.url}/spaces/{REPO_ID}"
    assert (space.sdk, space.visibility, set(space.files)) == ("static", "private", SPACE_FILES)
    assert b"Placeholder" not in space.files["index.html"]
    assert json.loads(space.files["widget.json"])["examples"] == ["Good."]
    card_data = SpaceCard(space.files["README.md"].decode()).data
    assert (card_data.sdk, card_data.app_file, card_data.models) == ("static", "index.html", [REPO_ID])
    assert f"]({space_url})" in ModelCard(hub.repos["model", REPO_ID].files["README.md"].decode()).text
    messages = capsys.readouterr().err
    assert space_url in messages
    assert "HF_TOKEN" not in messages


@pytest.mark.parametrize(
    ("model_visibility", "gated", "expected"),
    [(None, False, "public"), ("private", False, "private"), ("public", "manual", "private")],
    ids=["new", "private", "gated"],
)
def test_space_is_as_private_as_the_model(publish_space, hub, model_visibility, gated, expected):
    if model_visibility:
        hub.add_repo(REPO_ID, visibility=model_visibility).gated = gated
    assert publish_space(public=True).visibility == expected


@pytest.mark.parametrize(
    ("model_settings", "space_settings", "message"),
    [
        (("private", False), {"visibility": "public"}, "is private"),
        (("private", False), {"visibility": "protected"}, "is private"),
        (("public", "auto"), {"visibility": "public"}, "is gated"),
        (("private", False), {"sdk": "gradio"}, "its SDK is gradio.* omit static_space=True"),
        (("private", False), {"files": {"index.html": b"Mine"}}, "another app: index.html"),
    ],
    ids=["public", "protected", "gated", "gradio", "other-site"],
)
def test_unsuitable_space_is_refused(publish_space, hub, model_settings, space_settings, message):
    repo = hub.add_repo(REPO_ID)
    repo.visibility, repo.gated = model_settings
    space = hub.add_repo(REPO_ID, **{"repo_type": "space", "sdk": "static"} | space_settings)
    heads = repo.head, space.head
    with pytest.raises(ValueError, match=message):
        check_publish_target(REPO_ID, public=True, static_space=True)
    with pytest.raises(ValueError, match=message):
        publish_space(public=True)
    assert (repo.head, space.head) == heads


def test_site_that_was_pushed_as_an_initial_commit_is_refused(publish_space, hub):
    space = hub.add_repo(REPO_ID, {"app.js": b"Mine"}, repo_type="space", sdk="static")
    del space.commits[next(iter(space.commits))]
    with pytest.raises(ValueError, match=r"another app: .*app\.js"):
        publish_space()


def test_refused_export_or_both_flags_create_nothing(publish_space, hub, monkeypatch):
    with pytest.raises(ValueError, match="Choose one"):
        publish_space(space=True)
    monkeypatch.setattr("hf_han.deployment.onnx.export.MAX_FILE_BYTES", 1)
    with pytest.raises(ValueError, match="as ONNX"):
        publish_space()
    assert not hub.repos


def test_blank_space_is_replaced_and_edited_page_is_kept(publish_space, hub, model):
    space = hub.add_repo(REPO_ID, repo_type="space", sdk="static")
    assert set(publish_space().files) == SPACE_FILES
    head = space.head
    assert publish_space().head == head

    graph, edited_page = space.files["model.onnx"], space.files["index.html"] + b"<p>Mine</p>"
    space.commit_files({"index.html": edited_page})
    model.classifier.bias.data += 1
    assert publish_space().files["index.html"] == edited_page
    assert space.files["model.onnx"] != graph


def test_publishing_without_the_flag_warns_of_the_stale_space(publish_space, hub, model, tokenizer, caplog):
    publish_model(model, tokenizer, REPO_ID)
    head = publish_space().head
    assert "not updated" not in caplog.text
    publish_model(model, tokenizer, REPO_ID)
    assert f"spaces/{REPO_ID} was not updated" in caplog.text
    assert hub.repos[SPACE_KEY].head == head
