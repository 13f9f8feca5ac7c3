"""Check the files that `hf-han publish` uploads in another environment, such as that of Inference Endpoints.

    python scripts/check_endpoint.py --python endpoint-env/bin/python

docs/deployment.md has the commands that build that environment. The exit status is 1 if a check fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from hf_han import HANPredictor
from hf_han.data import ReadOptions, stream_batches
from hf_han.deployment.hub.staging import build_model_files
from hf_han.model.serialization import load_model

_TOLERANCE = 1e-4
_PACKAGE_DIRECTORY = Path(__file__).parents[1] / "hf_han"
_EDGE_CASES = ["", "<p>Dr. Gray isn&#39;t dull.</p><p>Ｆine ﬁlm… 房间很好。</p>", "very " * 250 + "bad."]
# Runs in the other environment, which has no hf_han.
_PROBE = """
import importlib.metadata, json, platform, runpy, sys, tempfile
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

directory, texts, labels = json.load(sys.stdin)

def to_matrix(outputs):
    return [[{item["label"]: item["score"] for item in output}[label] for label in labels] for output in outputs]

def predict_with_auto_classes(path):
    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=True)
    model = AutoModelForSequenceClassification.from_pretrained(path, trust_remote_code=True)
    with torch.no_grad():
        output = model(**tokenizer(texts, padding=True, return_tensors="pt"), output_attentions=True)
    assert torch.allclose(output.sentence_attentions.sum(1), torch.ones(len(texts)))
    return output.logits.softmax(1).tolist()

handler = runpy.run_path(f"{directory}/handler.py")["EndpointHandler"](directory)
scores = {
    "handler, single texts": to_matrix(handler({"inputs": text, "parameters": {"top_k": None}}) for text in texts),
    "handler, batches": to_matrix(handler({"inputs": texts, "parameters": {"top_k": None, "batch_size": 8}})),
    "auto classes": predict_with_auto_classes(directory),
}
with tempfile.TemporaryDirectory() as copy_directory:
    handler.classify.model.save_pretrained(copy_directory)
    handler.classify.tokenizer.save_pretrained(copy_directory)
    scores["saved again"] = predict_with_auto_classes(copy_directory)
names = "torch", "transformers", "tokenizers", "numpy", "numba"
versions = {item.name.lower(): item.version for item in reversed(list(importlib.metadata.distributions()))}
print(json.dumps({
    "versions": {"python": platform.python_version()} | {name: versions.get(name) for name in names},
    "uses_kernels": any(name.endswith("numba_autograd") for name in sys.modules),
    "scores": scores,
}))
"""


def run_python(python: str, directory: Path, *arguments: str | Path, stdin: str = "") -> Any:
    """Run `python` with an empty Hub cache, and return the JSON that it prints. Its messages are passed through."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"HF_HOME": str(directory / "cache"), "HF_HUB_OFFLINE": "1"}
    command = [Path(python).absolute(), *arguments]
    result = subprocess.run(command, input=stdin, cwd=directory, env=variables, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{python} exited with status {result.returncode}.")
    return json.loads(result.stdout)


def list_replaced_packages(python: str, directory: Path, requirements_path: Path) -> list[str]:
    """Return the installed packages that the endpoint's `pip install -r requirements.txt` would replace."""
    pip_flags = "--dry-run", "--quiet", "--report", "-", "-r", requirements_path
    report = run_python(python, directory, "-m", "pip", "install", *pip_flags)
    installed = {item["name"].lower() for item in run_python(python, directory, "-m", "pip", "list", "--format=json")}
    return sorted({item["metadata"]["name"].lower() for item in report["install"]} & installed)


def check_environment(python: str, model_directory: Path, texts: list[str]) -> bool:
    predictor = HANPredictor.from_pretrained(model_directory)
    expected = predictor.predict_proba(texts)
    with tempfile.TemporaryDirectory() as directory:
        replaced_packages = list_replaced_packages(python, Path(directory), model_directory / "requirements.txt")
        stdin = json.dumps([str(model_directory), texts, predictor.spec.label_names])
        result = run_python(python, Path(directory), "-c", _PROBE, stdin=stdin)
    errors = {name: float(np.abs(expected - scores).max()) for name, scores in result.pop("scores").items()}
    print(json.dumps(result | {"replaced_packages": replaced_packages, "max_score_errors": errors}, indent=2))
    return not replaced_packages and all(error <= _TOLERANCE for error in errors.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", nargs="+", required=True, help="the interpreter of each environment to check")
    parser.add_argument("--model", default="han-imdb", help="a single-label model")
    arguments = parser.parse_args()

    sample = stream_batches(str(_PACKAGE_DIRECTORY / "data" / "sample" / "reviews.csv"), ReadOptions())
    texts = [*_EDGE_CASES, *(text for batch in sample for text in batch.texts.to_pylist())]
    with tempfile.TemporaryDirectory() as directory:
        for name, content in build_model_files(*load_model(arguments.model), "org/model", {}, []).items():
            Path(directory, name).write_bytes(content)
        results = [check_environment(python, Path(directory), texts) for python in arguments.python]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
