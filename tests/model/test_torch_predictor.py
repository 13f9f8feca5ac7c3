"""Prediction from raw text: in bulk, from threads, after a fork, and after weights change."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import pipeline

from hf_han.core import parallel
from hf_han.model.torch_predictor import TorchPredictor

TEXTS = [f"{'The film was good. ' * (index % 5)}{'bad plot ' * (index % 7)}" for index in range(60)]


@pytest.fixture(autouse=True)
def _use_small_jobs(monkeypatch):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr("hf_han.inference.predictor._CHARACTERS_PER_CHUNK", 500)
    monkeypatch.setattr("hf_han.kernels.layer._MIN_PRODUCTS_PER_JOB", 1000)
    monkeypatch.setattr("hf_han.tokenization.encoder._MIN_CHARACTERS_FOR_NUMBA", 0)
    yield
    torch.set_num_threads(thread_count)


def predict_logits(model, tokenizer, texts):
    return TorchPredictor(model, tokenizer).predict_logits(texts)


def compute_reference_logits(model, tokenizer, texts=TEXTS):
    backend, model.config.backend = model.config.backend, "reference"
    logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.detach().numpy()
    model.config.backend = backend
    return logits


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("backend", ["numba", "reference"])
@pytest.mark.parametrize("pooling", ["attention", "max"])
def test_logits_match_reference_in_train_and_eval_mode(tokenizer, make_model, backend, pooling):
    model = make_model(tokenizer, backend=backend, pooling=pooling, word_num_layers=2, num_labels=3)
    expected = compute_reference_logits(model, tokenizer)
    for training in False, True:
        for count in 0, 1, 4, 60:
            assert_close(predict_logits(model.train(training), tokenizer, TEXTS[:count]), expected[:count])
        assert all(module.training == training for module in model.modules())
    assert_close(predict_logits(model, tokenizer, pa.chunked_array([TEXTS[:9], TEXTS[9:]])), expected)


def test_out_of_range_ids_are_rejected(tokenizer, make_model):
    with pytest.raises(IndexError, match="vocabulary"):
        predict_logits(make_model(tokenizer), tokenizer.extended(["zebra", "a zebra"]), [*TEXTS, "zebra"])


@pytest.mark.parametrize(
    ("problem_type", "label_count"),
    [("single_label_classification", 3), ("multi_label_classification", 3), ("regression", 1), (None, 1), (None, 2)],
)
def test_scores_match_stock_pipeline(tokenizer, make_model, problem_type, label_count):
    model = make_model(tokenizer, problem_type=problem_type, num_labels=label_count)
    outputs = pipeline("text-classification", model, tokenizer=tokenizer, device="cpu", top_k=None)(TEXTS[:4])
    expected = [[item["score"] for item in sorted(output, key=lambda item: item["label"])] for output in outputs]
    assert_close(TorchPredictor(model, tokenizer).predict_proba(TEXTS[:4]), np.float32(expected))
    assert np.isfinite(model.config.spec.task.apply_activation(np.float32([[1e4, -1e4, 0]]))).all()


@pytest.mark.parametrize(
    "get_view", [lambda weight: weight.detach(), lambda weight: weight.data.numpy()], ids=["torch", "numpy"]
)
def test_in_place_weight_update_invalidates_cache(tokenizer, make_model, get_view):
    model, good = make_model(tokenizer), tokenizer.convert_tokens_to_ids("good")
    torch.set_num_threads(1)
    for name, weight in model.named_parameters():
        before = predict_logits(model, tokenizer, TEXTS)
        get_view(weight)[good if "embeddings" in name else -1] += 1
        after = predict_logits(model, tokenizer, TEXTS)
        assert not np.array_equal(before, after), name
        assert_close(after, compute_reference_logits(model, tokenizer))


@pytest.mark.parametrize("has_openmp", [True, False])
def test_concurrent_calls_match_reference(tokenizer, make_model, monkeypatch, has_openmp):
    if not has_openmp:
        monkeypatch.setattr(parallel, "_openmp_parallel", None)
    model, counts = make_model(tokenizer), [60, 3, 1, 25] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: predict_logits(model, tokenizer, TEXTS[-count:]), counts))
    expected = compute_reference_logits(model, tokenizer)
    for count, result in zip(counts, results, strict=True):
        assert_close(result, expected[-count:])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")
def test_forked_child_matches_parent(tokenizer, make_model):
    model, context = make_model(tokenizer), multiprocessing.get_context("fork")
    expected, (receiver, sender) = predict_logits(model, tokenizer, TEXTS), context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(predict_logits(model, tokenizer, TEXTS)), daemon=True)
    child.start()
    assert receiver.poll(60)
    assert_close(receiver.recv(), expected)
    child.join()


def test_replaced_parameters_invalidate_cache(tokenizer, make_model):
    model = make_model(tokenizer)
    before = predict_logits(model, tokenizer, TEXTS)
    model.han.word_level.context = torch.nn.Parameter(model.han.word_level.context * -30)
    after = predict_logits(model, tokenizer, TEXTS)
    assert np.abs(after - before).max() > 1e-4
    assert_close(after, compute_reference_logits(model, tokenizer))
