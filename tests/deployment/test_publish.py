"""What `publish_model` uploads, and which repos and tokens it rejects."""

import json
import logging
import re

import pytest
from huggingface_hub import ModelCard, SpaceCard
from packaging.requirements import Requirement

from hf_han import HANPredictor
from hf_han.deployment import check_publish_target, publish_model
from hf_han.deployment.hub.repository import compute_blob_id
from hf_han.model.torch_predictor import TorchPredictor

REPO_ID = "org/reviews"


@pytest.fixture
def publish_repo(hub, model, tokenizer, caplog):
    caplog.set_level(logging.INFO, "hf_han")

    def publish_and_get_repo(model=model, tokenizer=tokenizer, **options):
        assert publish_model(model, tokenizer, REPO_ID, **options) == f"{hub.url}/{REPO_ID}"
        return hub.repos["model", REPO_ID]

    return publish_and_get_repo


def add_published_files(repo, files):
    """Commit `files` with their manifest entries, as an earlier release would have."""
    manifest = json.loads(repo.files.get(".hf_han.json", "{}"))
    manifest |= {name: compute_blob_id(content) for name, content in files.items()}
    repo.commit_files(files | {".hf_han.json": json.dumps(manifest).encode()})


def get_repo_heads(hub):
    return {name: repo.head for name, repo in hub.repos.items()}


def test_publish_creates_private_repo_in_one_commit(publish_repo, caplog):
    repo = publish_repo()
    assert repo.private
    assert len(repo.commits) == 2  # The first commit created the repo.
    assert {name for name in repo.files if not name.endswith(".py")} == {
        *(".gitattributes", ".hf_han.json", "README.md", "requirements.txt"),
        *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    }
    assert {"handler.py", "modeling_han.py", "tokenization_han.py"} <= repo.files.keys()
    assert "vocabulary" in caplog.messages[0]


def test_requirements_replace_no_package_of_the_endpoint_image(publish_repo):
    files = publish_repo().files
    lines = files["requirements.txt"].decode().splitlines()
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}
    assert specifiers.keys() == {"numba", "transformers"}
    assert "4.57.6" in specifiers["transformers"]
    assert f'"{lines[-1]}"' in files["README.md"].decode()


def test_unchanged_model_creates_no_commit(publish_repo):
    assert publish_repo().head == publish_repo().head


def test_repo_id_defaults_to_account_namespace(hub, model, tokenizer):
    assert publish_model(model, tokenizer, "reviews") == f"{hub.url}/user/reviews"


def test_republishing_keeps_user_files_and_replaces_generated_files(publish_repo, model, caplog):
    repo = publish_repo()
    add_published_files(repo, {"old.py": b"1", "used.py": b"2"})
    weights = repo.files["model.safetensors"]
    user_files = {"README.md": b"# Mine", "handler.py": b"# Mine", "used.py": b"# Edited", "docs/notes.py": b"# Notes"}
    repo.commit_files(user_files)
    model.classifier.bias.data += 1
    for _ in range(2):
        publish_repo()
        assert user_files.items() <= repo.files.items()
    assert "old.py" not in repo.files
    assert repo.files["model.safetensors"] != weights
    assert any("Kept your own README.md" in line for line in caplog.messages)

    repo.commit_files({"README.md": None})
    assert ModelCard(publish_repo().files["README.md"].decode()).data.pipeline_tag == "text-classification"


def test_republishing_deletes_code_files_of_previous_layout(publish_repo, hub, model_directory):
    stale_files = dict.fromkeys(["ragged.py", "level_numba.py", "scanner.py", "threads.py"], b"# Previous release")
    repo = hub.add_repo(REPO_ID)
    add_published_files(repo, {path.name: path.read_bytes() for path in model_directory.glob("*.json")})
    add_published_files(repo, stale_files | {"modeling_han.py": b"from .ragged import Ragged"})
    publish_repo()
    expected = {path.name: path.read_bytes() for path in model_directory.glob("*.py")}
    actual = {name: content for name, content in repo.files.items() if name.endswith(".py") and name != "handler.py"}
    assert actual == expected


def test_first_publish_keeps_existing_card(publish_repo, hub):
    hub.add_repo(REPO_ID, {"README.md": b"# Mine"})
    assert publish_repo().files["README.md"] == b"# Mine"


def test_concurrent_commit_is_not_overwritten(publish_repo, hub):
    repo = publish_repo()
    hub.hooks["create_commit"] = lambda: repo.commit_files({"README.md": b"# Mine"})
    with pytest.raises(OSError, match="changed during the upload"):
        publish_repo(examples=["Good."])
    assert repo.files["README.md"] == b"# Mine"


@pytest.mark.parametrize(
    ("existing", "public", "private"), [(False, False, True), (False, True, False), (True, True, True)]
)
def test_space_visibility_matches_model(publish_repo, hub, caplog, existing, public, private):
    if existing:
        hub.add_repo(REPO_ID)
    assert publish_repo(public=public, space=True).private == hub.repos["space", REPO_ID].private == private
    assert any("HF_TOKEN" in line for line in caplog.messages) == private
    assert any("stays private" in line for line in caplog.messages) == existing


def test_space_includes_source_and_pins_latest_revision(publish_repo, hub, model):
    publish_repo(space=True)
    model.classifier.bias.data += 1
    repo, files = publish_repo(space=True, examples=["Good."]), hub.repos["space", REPO_ID].files
    assert json.loads(files["demo.json"]) == {"model": REPO_ID, "revision": repo.head, "examples": ["Good."]}
    assert SpaceCard(files["README.md"].decode()).data.models == [REPO_ID]
    assert "hf_han/serving/demo.py" in files
    assert not [name for name in files if re.search(r"pretrained/|__pycache__|\.csv", name)]
    assert b"numba" in files["requirements.txt"]
    assert not re.search(rb"hf.han", files["requirements.txt"])


SPACE, WITH_SPACE = {"repo_type": "space"}, {"space": True}
INVALID_TARGETS = {  # The existing repos, the options, and the expected message.
    "public": ([{"visibility": "public"}], {}, "is public.*Pass public=True"),
    "public-space": ([SPACE | {"visibility": "public"}], WITH_SPACE, "spaces/org/reviews is public"),
    "protected-space": ([SPACE | {"visibility": "protected"}], WITH_SPACE, "is protected, so anyone"),
    "listed-space": ([SPACE | {"visibility": "protected-listed"}], WITH_SPACE, "is protected-listed"),
    "private-model-public-space": (
        [{}, SPACE | {"visibility": "public"}],
        WITH_SPACE | {"public": True},
        "but .* is private",
    ),
    "private-model-protected-space": (
        [{}, SPACE | {"visibility": "protected"}],
        WITH_SPACE | {"public": True},
        "but .* is private",
    ),
    "other-model": ([{"files": {"config.json": b'{"model_type": "bert"}'}}], {}, "another kind of model"),
    "other-han": ([{"files": {"config.json": b'{"model_type": "han"}'}}], {}, "another kind of model"),
    "corrupt-config": ([{"files": {"config.json": b"\xff"}}], {}, "another kind of model"),
    "peft": ([{"files": {"adapter_config.json": b"{}", "tokenizer.json": b"{}"}}], {}, "adapter_config.json"),
    "gguf": ([{"files": {"q4/model.gguf": b"GGUF"}}], {}, "q4/model.gguf"),
    "other-app": ([SPACE | {"files": {"app.py": b""}}], WITH_SPACE, "another app"),
    "other-app-file": ([SPACE | {"files": {"main.py": b""}}], WITH_SPACE, "another app: main.py"),
    "static-space": ([SPACE | {"sdk": "static"}], WITH_SPACE, "its SDK is static"),
    "docker-space": ([SPACE | {"sdk": "docker"}], WITH_SPACE, "its SDK is docker"),
}


@pytest.mark.parametrize(("existing", "options", "message"), INVALID_TARGETS.values(), ids=INVALID_TARGETS)
def test_invalid_target_is_rejected_unchanged(publish_repo, hub, existing, options, message):
    for repo in existing:
        hub.add_repo(REPO_ID, **repo)
    expected_heads = get_repo_heads(hub)
    with pytest.raises(ValueError, match=message):
        check_publish_target(REPO_ID, **{"public": False} | options)
    with pytest.raises(ValueError, match=message):
        publish_repo(**options)
    assert get_repo_heads(hub) == expected_heads


@pytest.mark.parametrize(
    ("repo_id", "token", "message"),
    [
        (REPO_ID, None, "needs a Hugging Face token.*hf auth login"),
        (REPO_ID, "hf_revoked", "refused the token.*401.*hf auth login"),
        (REPO_ID, "hf_loopback_read", "read-only"),
        (REPO_ID, "hf_loopback_unscoped", "refused the token.*403"),
        ("strangers/reviews", "hf_loopback_write", "Use one of: user, org"),
    ],
    ids=["none", "revoked", "read-only", "out-of-scope", "other-namespace"],
)
def test_check_rejects_token_without_write_access(hub, monkeypatch, repo_id, token, message):
    monkeypatch.delenv("HF_TOKEN")
    hub.add_repo(REPO_ID)
    with pytest.raises(PermissionError, match=message):
        check_publish_target(repo_id, public=False, token=token)


@pytest.mark.parametrize("repo_type", ["model", "space"])
def test_former_name_of_renamed_repo_is_rejected(publish_repo, hub, repo_type):
    hub.add_repo("org/production", repo_type=repo_type)
    hub.redirects[REPO_ID] = "org/production"
    expected_heads = get_repo_heads(hub)
    with pytest.raises(ValueError, match="renamed to org/production"):
        publish_repo(space=True)
    assert get_repo_heads(hub) == expected_heads


def test_repo_id_in_another_case_names_the_same_repo(hub, model, tokenizer):
    repo = hub.add_repo(REPO_ID)
    hub.redirects["org/Reviews"] = REPO_ID
    assert publish_model(model, tokenizer, "org/Reviews") == f"{hub.url}/{REPO_ID}"
    assert "model.safetensors" in repo.files


def test_edited_app_is_kept_unless_its_imports_would_break(publish_repo, hub):
    publish_repo(space=True)
    space = hub.repos["space", REPO_ID]
    edited_app = space.files["app.py"] + b"# Edited"
    space.commit_files({"app.py": edited_app})
    publish_repo(space=True, examples=["Good."])
    assert space.files["app.py"] == edited_app

    space.commit_files({"app.py": b"from hf_han.demo import build_demo"})
    expected_heads = get_repo_heads(hub)
    with pytest.raises(ValueError, match=r"imports hf_han\.demo"):
        publish_repo(space=True)
    assert get_repo_heads(hub) == expected_heads


def test_half_precision_model_is_published_at_half_size(publish_repo, make_model, tokenizer):
    model, texts = make_model(tokenizer, embedding_size=1024, backend="reference"), ["The film was good."]
    float32_size = len(publish_repo(model).files["model.safetensors"])
    assert len(publish_repo(model.half().float()).files["model.safetensors"]) < 0.51 * float32_size
    expected = TorchPredictor(model, tokenizer).predict_proba(texts)
    assert HANPredictor.from_pretrained(REPO_ID).predict_proba(texts) == pytest.approx(expected, abs=1e-5)


def test_check_creates_no_repo(hub):
    check_publish_target(REPO_ID, public=False, space=True)
    with pytest.raises(ValueError, match="Repo id"):
        check_publish_target("a/b/c", public=False)
    assert not hub.repos


@pytest.mark.parametrize("route", ["get_account", "get_repo_info", "create_repo", "create_commit"])
def test_connection_error_is_reported_and_retry_succeeds(publish_repo, hub, route):
    def drop_connection():
        raise ConnectionError

    hub.hooks[route] = drop_connection
    with pytest.raises(ConnectionError, match=f"connection to {hub.url} failed.*publish {REPO_ID} again"):
        publish_repo()
    assert not any("config.json" in repo.files for repo in hub.repos.values())
    hub.hooks.clear()
    assert "model.safetensors" in publish_repo().files


@pytest.mark.parametrize(
    ("route", "status", "server_message", "expected_cause"),
    [
        ("create_repo", 402, "Subscribe to host this Space", "paid plan.*Subscribe.*static_space=True is free"),
        ("create_commit", 403, "Private repository storage limit reached", "quota.*storage limit"),
    ],
    ids=["paid-plan", "storage-quota"],
)
def test_refused_space_reports_the_cause_and_the_published_model(
    publish_repo, hub, hub_module, route, status, server_message, expected_cause
):
    def refuse_once_model_is_published():
        if any("model.safetensors" in repo.files for repo in hub.repos.values()):
            raise hub_module.HubError(status, server_message)

    hub.hooks[route] = refuse_once_model_is_published
    with pytest.raises(OSError, match=f"model is published at {hub.url}/{REPO_ID}, .*{expected_cause}") as error:
        publish_repo(space=True)
    assert "token" not in str(error.value)
