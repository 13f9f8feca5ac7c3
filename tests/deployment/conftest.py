"""Every test here uses a mock Hub on loopback and an empty cache, in this process and in its subprocesses."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants


@pytest.fixture(scope="session")
def hub_module():
    """The namespace of hub.py."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("hub.py"))))


@pytest.fixture(autouse=True)
def hub(hub_module, tmp_path, monkeypatch):
    home = tmp_path / "hf-home"
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    with hub_module.Hub() as hub:
        for name, value in (hub.get_environment(home) | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
            monkeypatch.setenv(name, value)
        # This process has already read the environment.
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        yield hub


@pytest.fixture
def model(make_model, tokenizer):
    return make_model(tokenizer, backend="reference", id2label={0: "negative", 1: "positive"})


@pytest.fixture
def model_directory(model, tokenizer, tmp_path):
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def run_python(tmp_path):
    """`run_python(code, **variables)`: run `code` in a new process, and return its variable `result`."""

    def run_code(code, *, blocked_modules=(), cwd=tmp_path, **variables):
        script = (
            "import json, sys\n"
            f"sys.modules.update(dict.fromkeys({list(blocked_modules)}))\n"
            "globals().update(json.load(sys.stdin))\n"
            f"{code}\n"
            "print('\\n' + json.dumps(result))"
        )
        process = subprocess.run(
            [sys.executable, "-c", script], input=json.dumps(variables), cwd=cwd, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout.splitlines()[-1])

    return run_code
