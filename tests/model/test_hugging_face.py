"""A saved directory in the stock tools of transformers. deployment/test_end_to_end.py runs it without this package."""

import ast
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, pipeline

from hf_han import HANForSequenceClassification, HANTokenizer
from hf_han.model.torch_predictor import TorchPredictor

TEXTS = [
    "The film was good. I loved it!",
    "Bad",
    "",
    "Slow at first, but the plot is great. Very good. Yes.",
    "good " * 120,
]

REGISTRATION_SCRIPT = """
import importlib.util, json, sys
import hf_han
importlib.util.find_spec("transformers")  # Libraries look for it without importing it.
is_lazy = not {"torch", "transformers", "numpy"} & set(sys.modules)
from transformers import AutoModelForSequenceClassification, AutoTokenizer
loaded = [auto.from_pretrained(sys.argv[1]) for auto in (AutoModelForSequenceClassification, AutoTokenizer)]
print(json.dumps([is_lazy, *(type(item).__module__ for item in loaded)]))
"""


@pytest.fixture
def model(tokenizer, make_model):
    return make_model(tokenizer)


@pytest.fixture
def directory(model, tokenizer, tmp_path):
    for component in model, tokenizer:
        component.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_import_is_lazy_and_registers_auto_classes(directory):
    output = subprocess.check_output([sys.executable, "-c", REGISTRATION_SCRIPT, directory])
    assert json.loads(output) == [True, "hf_han.model.modeling_han", "hf_han.model.tokenization_han"]


@pytest.mark.parametrize("trusted", [None, True])
def test_installed_classes_take_precedence_over_remote_code(directory, trusted):
    model = AutoModelForSequenceClassification.from_pretrained(directory, trust_remote_code=trusted)
    tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=trusted)
    assert (type(model), type(tokenizer)) == (HANForSequenceClassification, HANTokenizer)


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_stock_pipeline_is_independent_of_batch_size(model, tokenizer, directory, batch_size):
    outputs = pipeline("text-classification", str(directory), device="cpu")(TEXTS, batch_size=batch_size)
    expected = TorchPredictor(model, tokenizer).predict_proba(TEXTS)
    np.testing.assert_allclose([output["score"] for output in outputs], expected.max(1), atol=1e-5)
    assert [output["label"] for output in outputs] == [f"LABEL_{best}" for best in expected.argmax(1)]


def build_trainer(model, tokenizer, directory, **options):
    rows = [{**tokenizer(text), "label": label} for text, label in zip(TEXTS[:4], [1, 0, 0, 1], strict=True)]
    defaults = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(directory, per_device_eval_batch_size=3, **defaults, **options)
    return Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)


def test_stock_trainer_trains_and_predicts(model, tokenizer, tmp_path):
    trainer = build_trainer(model, tokenizer, tmp_path, max_steps=30, learning_rate=0.03)
    trainer.train()
    model.config.output_attentions = True
    logits = trainer.predict(trainer.train_dataset).predictions
    assert logits.argmax(1).tolist() == [1, 0, 0, 1]
    np.testing.assert_allclose(logits, TorchPredictor(model, tokenizer).predict_logits(TEXTS[:4]), atol=1e-5)


def test_gradient_accumulation_matches_large_batch(tokenizer, make_model, tmp_path):
    weights = []
    for steps in 1, 2:
        model = make_model(tokenizer, embedding_dropout=0.0, sentence_dropout=0.0, document_dropout=0.0)
        sizes = {"per_device_train_batch_size": 4 // steps, "gradient_accumulation_steps": steps}
        build_trainer(model, tokenizer, tmp_path, max_steps=1, optim="sgd", learning_rate=1.0, **sizes).train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("component", ["model", "config", "tokenizer"])
def test_saved_code_is_flat_and_self_contained(model, tokenizer, tmp_path, component):
    {"model": model, "config": model.config, "tokenizer": tokenizer}[component].save_pretrained(tmp_path)
    sources = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("*.py")}
    imports = [node for source in sources.values() for node in ast.walk(ast.parse(source, feature_version=(3, 11)))]
    modules = {(node.level, node.module) for node in imports if isinstance(node, ast.ImportFrom)}
    modules |= {(0, alias.name) for node in imports if isinstance(node, ast.Import) for alias in node.names}
    assert {"core_ragged"} <= {name for level, name in modules if level} <= sources.keys()
    assert not [name for _, name in modules if name.startswith("hf_han")]
