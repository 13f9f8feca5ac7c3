"""The small installation. Set `RUNTIME_ENVIRONMENT` to a virtual environment with it, as `.ci/run` does."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hf_han import HANPredictor

ENVIRONMENT = Path(os.environ.get("RUNTIME_ENVIRONMENT", ""))
TEXTS = ["A wonderful film. I loved it!", "Dull, slow and <b>far</b> too long."]
# The second call is on the compiled kernels.
PREDICT = """
import json, sys
from hf_han import HANPredictor
predictor, texts = HANPredictor.from_pretrained("han-imdb"), sys.argv[1:]
print(json.dumps([predictor.predict_proba(texts).tolist(), predictor.warm_up().predict_proba(texts).tolist()]))
"""

pytestmark = pytest.mark.skipif(not ENVIRONMENT.name, reason="RUNTIME_ENVIRONMENT is not set.")


@pytest.fixture
def run_program(tmp_path):
    def run_installed_program(name, *arguments, status=0):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [ENVIRONMENT / "bin" / name, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run_installed_program


def test_predictor_gives_the_same_scores(run_program):
    result = run_program("python", "-c", PREDICT, *TEXTS)
    expected = HANPredictor.from_pretrained("han-imdb").predict_proba(TEXTS)
    np.testing.assert_allclose(json.loads(result.stdout), [expected, expected], atol=1e-4)
    assert not result.stderr


def test_commands_predict_and_explain_texts(run_program, tmp_path):
    assert run_program("hf-han", "predict", *TEXTS).stdout.split()[::2] == ["positive", "negative"]
    assert "wonderful +" in run_program("hf-han", "explain", TEXTS[0]).stdout
    run_program("hf-han", "explain", "--html", "page.html", *TEXTS)
    assert "wonderful" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "command_line",
    [
        "train",
        "train --max_steps 1",
        "predict --input -",
        "predict text --output out.csv",
        "predict text --device cuda",
        "evaluate --model han-imdb --test -",
        "export --model han-imdb --onnx out",
        "publish --model han-imdb org/name",
        "demo",
        "serve",
    ],
)
def test_other_commands_name_what_to_install(run_program, command_line):
    messages = run_program("hf-han", *command_line.split(), status=1).stderr
    assert "is not installed" in messages
    assert "pip install" in messages
    assert "Traceback" not in messages


def test_environment_is_small():
    assert not list(ENVIRONMENT.glob("lib/*/site-packages/torch"))
    assert sum(path.lstat().st_size for path in ENVIRONMENT.rglob("*")) <= 350_000_000
