"""Publish a model, then load it by Hub id in a new process in which hf_han cannot be imported."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from hf_han import HANClassifier
from hf_han.cli import main
from hf_han.deployment import publish_model

REPO_ID = "org/han-imdb"
TEXTS = ["A wonderful film. I loved the ending!", "Dull.<br /><br />Dr. Gray isn't good, " + "very " * 150 + "bad.", ""]

# Dependencies of hf_han that a Space does not install.
UNLISTED_DEPENDENCIES = ["accelerate", "datasets", "pyarrow", "scipy", "sklearn", "torch", "transformers", "xxhash"]

# Each source is a separate copy of the remote code, which would compile the Numba kernels again.
REMOTE_CODE_SCRIPT = """
import contextlib, io, runpy, torch
from huggingface_hub import snapshot_download
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

def to_score_matrix(outputs):
    return [[{item["label"]: item["score"] for item in output}[label] for label in labels] for output in outputs]

def predict_with_each_interface(source):
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=True)
    model = AutoModelForSequenceClassification.from_pretrained(source, trust_remote_code=True, backend=backend)
    tokenizer(texts * 100)  # Enough characters to select the Numba encoder.
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        scores = {"auto": model(**batch).logits.softmax(1).tolist()}
    vectors = AutoModel.from_pretrained(source, trust_remote_code=True)(**batch).pooler_output  # With gradients.
    scores["encoder"] = model.classifier(vectors).softmax(1).tolist()
    classify = pipeline("text-classification", source, trust_remote_code=True)
    scores["pipeline"] = to_score_matrix(classify(texts, top_k=None, batch_size=2))
    model.save_pretrained("saved-again"), tokenizer.save_pretrained("saved-again")
    return scores

result = {"scores": [*map(predict_with_each_interface, sources)], "stdout": []}
result["modules"] = [name.rpartition(".")[2] for name in sys.modules if name.startswith("transformers_modules")]
for snippet in snippets:
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        exec(snippet, {})
    result["stdout"].append(stdout.getvalue())
"""
HANDLER_SCRIPT = """
directory = snapshot_download(sources[0])
handler = runpy.run_path(f"{directory}/handler.py")["EndpointHandler"](directory)
result["scores"][0]["handler"] = to_score_matrix(handler({"inputs": texts, "parameters": {"top_k": None}}))
result["single_text"] = handler({"inputs": texts[0], "parameters": None})
"""
NUMBA_MODULES = {"model_backends_numba_autograd", "tokenization_encoder_numba"}


def get_usage_snippets(hub, repo_id):
    usage = hub.repos["model", repo_id].files["README.md"].decode().split("## Use from the Hub")[1]
    return re.findall(r"```python\n(.*?)```", usage, re.DOTALL)


def read_python_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.py")}


@pytest.fixture
def run_published_model(hub, model_directory, run_python, tmp_path):
    """Publish han-imdb, run `script` on it and on `other_sources`, and compare the scores with those of hf_han."""

    def run_and_compare(script, other_sources=(), other_snippets=(), **variables):
        assert main(["publish", "--model", "han-imdb", REPO_ID]) == 0
        result = run_python(
            script,
            sources=[REPO_ID, *other_sources],
            texts=TEXTS,
            labels=["negative", "positive"],
            snippets=[*get_usage_snippets(hub, REPO_ID), *other_snippets],
            **variables,
        )
        for source, scores in zip(["han-imdb", *other_sources], result["scores"], strict=True):
            expected = HANClassifier.from_pretrained(source).predict_proba(TEXTS)
            for interface, actual in scores.items():
                np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=f"{source}, {interface}")
        pipeline_stdout, attention_stdout = result["stdout"][:2]
        assert "'score'" in pipeline_stdout
        assert attention_stdout.count("tensor(") == 2
        assert read_python_files(tmp_path / "saved-again") == read_python_files(model_directory)
        return result

    return run_and_compare


def test_remote_code_with_numba_matches_local_scores(run_published_model):
    result = run_published_model(REMOTE_CODE_SCRIPT, blocked_modules=["hf_han"], backend="numba")
    assert set(result["modules"]) >= NUMBA_MODULES


def test_remote_code_without_numba_matches_local_scores(
    run_published_model, hub, make_model, tokenizer, model_directory
):
    multi_label_model = make_model(
        tokenizer, num_labels=3, problem_type="multi_label_classification", thresholds=[1, 0, 1]
    )
    models = {
        "org/tags": multi_label_model,
        "org/stars": make_model(tokenizer, num_labels=1, problem_type="regression"),
    }
    for repo_id, model in models.items():
        publish_model(model, tokenizer, repo_id)
    result = run_published_model(
        REMOTE_CODE_SCRIPT + HANDLER_SCRIPT,
        other_sources=[str(model_directory)],
        other_snippets=[get_usage_snippets(hub, repo_id)[0] for repo_id in models],
        blocked_modules=["hf_han", "numba", "llvmlite", "pyarrow", "triton", "sklearn"],
        backend="auto",
    )
    assert NUMBA_MODULES.isdisjoint(result["modules"])
    expected_score = pytest.approx(max(result["scores"][0]["auto"][0]), abs=1e-5)
    assert result["single_text"] == [{"label": "positive", "score": expected_score}]
    assert [re.findall(r"LABEL_\d", stdout) for stdout in result["stdout"][2:]] == [["LABEL_1"], ["LABEL_0"]]


def test_stock_push_to_hub_uploads_weights_and_remote_code(hub, model, tokenizer, model_directory, tmp_path):
    model.push_to_hub("org/stock")
    tokenizer.push_to_hub("org/stock")
    arguments = TrainingArguments(
        tmp_path / "run", max_steps=2, learning_rate=0.01, push_to_hub=True, hub_model_id="org/trained"
    )
    rows = [{**tokenizer(text), "label": 1} for text in TEXTS]
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    initial_logits = trainer.predict(rows).predictions
    trainer.train()
    trainer.push_to_hub()
    trained_logits = trainer.predict(rows).predictions
    assert not np.allclose(trained_logits, initial_logits, atol=1e-2)
    for repo_id, expected in ("org/stock", initial_logits), ("org/trained", trained_logits):
        batch = AutoTokenizer.from_pretrained(repo_id)(TEXTS, padding=True, return_tensors="pt")
        actual = AutoModelForSequenceClassification.from_pretrained(repo_id)(**batch).logits
        np.testing.assert_allclose(actual.detach(), expected, atol=1e-5)
        # The test above runs these files without the package.
        files = hub.repos["model", repo_id].files
        assert read_python_files(model_directory).items() <= files.items()
        for name in "config.json", "tokenizer_config.json":
            assert json.loads(files[name])["auto_map"] == json.loads((model_directory / name).read_bytes())["auto_map"]


def test_space_runs_from_its_own_files(hub, model_directory, run_python, tmp_path):
    classifier, space = HANClassifier.from_pretrained(model_directory), tmp_path / "space"
    classifier.push_to_hub(REPO_ID, space=True, examples=[TEXTS[0]])
    for name, content in hub.repos["space", REPO_ID].files.items():
        (space / name).parent.mkdir(parents=True, exist_ok=True)
        (space / name).write_bytes(content)
    script = """
import os, runpy
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
token = os.environ.pop("HF_TOKEN")
try:
    runpy.run_path("app.py")
except SystemExit as error:
    error_message = str(error)
os.environ["HF_TOKEN"] = token
demo = runpy.run_path("app.py")["demo"]
[explain] = [event.fn for event in demo.fns.values() if event.api_name == "explain"]
result = sys.modules["hf_han"].__file__, error_message, str(demo.get_config_file()), *explain(text)
"""
    package_path, error_message, page, scores, highlights = run_python(
        script, cwd=space, blocked_modules=UNLISTED_DEPENDENCIES, text=TEXTS[0]
    )
    assert Path(space, package_path).is_relative_to(space)
    assert "secret HF_TOKEN" in error_message
    assert TEXTS[0] in page
    assert list(scores.values()) == pytest.approx(classifier.predict_proba(TEXTS[:1])[0], abs=1e-4)
    assert "wonderful" in highlights
