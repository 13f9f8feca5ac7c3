"""`HANPredictor` on saved models."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from hf_han import HANPredictor
from hf_han.core.parallel import get_thread_count
from hf_han.model.torch_predictor import TorchPredictor

TEXTS = ["The film was good. I loved it!", "Bad <pad>", "", "Slow at first, but the plot is great. " * 3, "good " * 120]
TORCH_FREE_SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sklearn", "scipy", "pyarrow"]))
from hf_han import HANPredictor
predictor, texts = HANPredictor.from_pretrained("han-imdb"), json.load(sys.stdin)
explanation, _ = predictor.explain(texts[0]), predictor.predict(texts)
assert "numba" not in sys.modules
contributions = [sentence.contribution for sentence in explanation.sentences]
scores = predictor.predict_proba(texts * 1000)[-len(texts):]
assert "numba" in sys.modules
print(json.dumps([scores.tolist(), contributions, explanation._repr_html_()]))
"""


@pytest.fixture
def save_and_load(tokenizer, tmp_path):
    def load_predictor(model):
        model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
        return HANPredictor.from_pretrained(tmp_path)

    return load_predictor


def test_predicts_and_explains_without_heavy_libraries():
    command = [sys.executable, "-c", TORCH_FREE_SCRIPT]
    result = subprocess.run(command, input=json.dumps(TEXTS), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    scores, contributions, html = json.loads(result.stdout)
    predictor = HANPredictor.from_pretrained().warm_up()
    np.testing.assert_allclose(scores, predictor.predict_proba(TEXTS), atol=1e-6)
    expected = [sentence.contribution for sentence in predictor.explain(TEXTS[0]).sentences]
    assert contributions == pytest.approx(expected, abs=1e-4)
    assert "loved" in html
    assert predictor.predict(["A wonderful film.", "Dull and far too long."]).tolist() == ["positive", "negative"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    "config", [{}, {"pooling": "max", "word_num_layers": 2, "sentence_num_layers": 3, "num_labels": 5}]
)
def test_logits_match_torch_reference(tokenizer, make_model, save_and_load, dtype, config):
    tokenizer.max_sentence_length = tokenizer.init_kwargs["max_sentence_length"] = 7
    model = make_model(tokenizer, backend="reference", **config).to(dtype)
    predictor = save_and_load(model)
    expected = model.float()(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(predictor.predict_logits(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(predictor.warm_up().predict_logits(TEXTS), expected, atol=1e-5)
    assert predictor.classes_.tolist() == list(model.config.id2label.values())


@pytest.mark.parametrize(
    "container", [tuple, iter, np.array, pd.Series, pa.array], ids=lambda function: function.__name__
)
def test_any_container_of_texts_is_accepted(tokenizer, make_model, container):
    predictor = TorchPredictor(make_model(tokenizer), tokenizer)
    np.testing.assert_array_equal(predictor.predict_proba(container(TEXTS)), predictor.predict_proba(TEXTS))


def test_pickled_predictor_is_independent_of_original(tokenizer, make_model, save_and_load):
    predictor = save_and_load(make_model(tokenizer)).warm_up()
    expected, copy = predictor.predict_proba(TEXTS), pickle.loads(pickle.dumps(predictor))
    predictor.network.embeddings[:] = 0
    np.testing.assert_array_equal(copy.warm_up().predict_proba(TEXTS), expected)


def test_prediction_records_have_short_scores_and_typed_labels(tokenizer, make_model):
    model = make_model(tokenizer, id2label={0: "3", 1: "1", 2: "2"}, classes=[3, 1, 2])
    prediction = TorchPredictor(model, tokenizer).compute_prediction(TEXTS[:1])
    [record], [ranking] = prediction.to_records(), prediction.rank_labels(2)
    assert record["label"] == [3, 1, 2][prediction.scores.argmax()]
    assert list(record["scores"].values()) == pytest.approx(prediction.scores[0], rel=1e-6)
    assert max(len(repr(score)) for score in record["scores"].values()) <= len("0.1234567")
    assert [item["score"] for item in ranking] == sorted(record["scores"].values(), reverse=True)[:2]
    assert ranking[0] == {"label": str(record["label"]), "score": record["score"]}


@pytest.mark.parametrize("problem_type", ["single_label_classification", "multi_label_classification", "regression"])
def test_blank_texts_get_no_label_in_records(tokenizer, make_model, problem_type):
    model = make_model(tokenizer, problem_type=problem_type, num_labels=1 if problem_type == "regression" else 2)
    first, *blanks = TorchPredictor(model, tokenizer).compute_prediction(["good", "", " \u3000\n", None]).to_records()
    assert [name for name, value in first.items() if value is None] == ["out_of_scope"]  # It has no statistics.
    assert blanks == [dict.fromkeys(first) | {"unknown_rate": 1, "blank": True}] * 3


def test_predict_never_holds_scores_of_all_texts(tokenizer, make_model):
    predictor, texts = TorchPredictor(make_model(tokenizer, num_labels=2000), tokenizer), ["good"] * 30_000
    expected = predictor.predict(texts[:6000])[0]
    tracemalloc.start()
    labels, peak_bytes = predictor.predict(texts), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.tolist() == [expected] * len(texts)
    assert peak_bytes < 30_000 * 2000 * 4 / 6 * get_thread_count()


@pytest.mark.parametrize("problem_type", ["single_label_classification", "multi_label_classification"])
@pytest.mark.filterwarnings("ignore:.* of these words")
def test_single_text_kernel_matches_batch(tokenizer, make_model, save_and_load, problem_type):
    predictor = save_and_load(make_model(tokenizer, num_labels=19, problem_type=problem_type)).warm_up()
    texts = [*TEXTS, "It is good &amp; slow.", "The film, the filmic plot", "<p></p>", "The \U00010400 was good"]
    is_scored = [predictor._text_scorer(text, False) is not None for text in texts if text]
    assert all(is_scored[:-1])  # The last text has a character that may not be loaded yet.
    for predict in predictor.predict_proba, predictor.predict_logits:
        np.testing.assert_array_equal([predict([text])[0] for text in texts], predict(texts))
    with pytest.warns(UserWarning, match="Most of these words"):
        predictor.predict(["Ceci est un tout autre texte"])
    with pytest.warns(UserWarning, match="Many of these words"):
        predictor.predict(["the film was muy aburrida " * 10])
