"""The whole model on a physical GPU, against the same model on the CPU."""

import importlib.util

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments, pipeline

from hf_han import HANClassifier, HANForSequenceClassification

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
CUDA_CASES = [
    pytest.param("cuda", "reference", marks=needs_cuda),
    pytest.param("cuda", "triton", marks=[needs_cuda, needs_triton]),
]
parametrize_cuda = pytest.mark.parametrize(("device", "backend"), CUDA_CASES)
parametrize_gpus = pytest.mark.parametrize(
    ("device", "backend"), [*CUDA_CASES, pytest.param("mps", "reference", marks=needs_mps)]
)


def compute_flat_gradient(model, loss):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))]).cpu()


@parametrize_gpus
@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
def test_gpu_trained_logits_match_cpu(device, backend, pooling, make_paper_model, make_batch, tmp_path):
    model = make_paper_model(backend=backend, pooling=pooling, word_num_layers=2).to(device)
    batch, labels = make_batch(32, 12, 40)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(40):
        optimizer.zero_grad()
        (loss := model(ragged=batch, labels=labels.to(device)).loss).backward()
        optimizer.step()
    assert loss < 0.4
    model.save_pretrained(tmp_path)
    loaded = HANForSequenceClassification.from_pretrained(tmp_path, backend="reference")
    with torch.no_grad():
        scores = [instance(ragged=batch).logits.cpu() for instance in (model.eval(), loaded)]
    torch.testing.assert_close(*scores, atol=1e-4, rtol=1e-4)


@parametrize_gpus
def test_eval_mode_gradients_match_cpu(device, backend, make_paper_model, make_batch):
    batch, labels = make_batch(8, 6, 20)
    models = make_paper_model(backend=backend).to(device).eval(), make_paper_model(backend="reference").eval()
    gradients = [
        compute_flat_gradient(model, model(ragged=batch, labels=labels.to(model.device)).loss) for model in models
    ]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-4)


@parametrize_cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def test_autocast_approximates_float32(device, backend, dtype, make_paper_model, make_batch):
    model, (batch, labels) = make_paper_model(backend=backend).to(device), make_batch(8, 6, 20)
    expected = model(ragged=batch, labels=labels.to(device))
    with torch.autocast(device, dtype):
        actual = model(ragged=batch, labels=labels.to(device))
    torch.testing.assert_close(actual.logits.float(), expected.logits, atol=0.01, rtol=0)
    assert (
        torch.cosine_similarity(
            compute_flat_gradient(model, 1024 * actual.loss), compute_flat_gradient(model, expected.loss), dim=0
        )
        > 0.99
    )


@parametrize_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_step_does_not_synchronise(device, backend, make_paper_model, make_batch):
    model, (batch, labels) = make_paper_model(backend=backend).to(device), make_batch(64, 12, 40)
    labels = labels.to(device)
    try:
        for mode in "default", "error":  # The first step initialises cuDNN and compiles.
            torch.cuda.set_sync_debug_mode(mode)
            model.train()(ragged=batch, labels=labels).loss.backward()
            with torch.no_grad():
                logits = model.eval()(ragged=batch).logits
        with pytest.raises(RuntimeError, match="synchroniz"):
            logits.cpu()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}], ids=["float32", "bf16", "fp16"])
def test_classifier_trains_on_cuda_and_matches_cpu(precision, tmp_path):
    texts = [f"Film {number} was {word}. We saw it." for number in range(60) for word in ("good", "bad")]
    labels = ["yes", "no"] * 60
    classifier = HANClassifier(training_args=precision, distillation_steps=10, verbose=False).fit(texts, labels)
    assert classifier.model_.device.type == "cuda"
    assert classifier.predict(texts).tolist() == labels
    classifier.save_pretrained(tmp_path)
    cpu_classifier = HANClassifier.from_pretrained(tmp_path)
    expected = cpu_classifier.predict_proba(texts)
    np.testing.assert_allclose(classifier.predict_proba(texts), expected, atol=1e-4)
    predictions = pipeline("text-classification", str(tmp_path), device=0)(texts, batch_size=16)
    np.testing.assert_allclose([prediction["score"] for prediction in predictions], expected.max(1), atol=1e-4)
    contributions = [instance.explain(texts[0]).sentences[0].contribution for instance in (classifier, cpu_classifier)]
    np.testing.assert_allclose(*contributions, atol=1e-4)


@needs_cuda
def test_transformers_trainer_trains_on_cuda(tokenizer, make_model, tmp_path):
    records = [{**tokenizer(text), "label": label} for label, text in enumerate(["It was bad.", "Good. I loved it!"])]
    arguments = TrainingArguments(tmp_path, max_steps=30, learning_rate=0.03, save_strategy="no", report_to="none")
    trainer = Trainer(make_model(tokenizer), arguments, train_dataset=records, processing_class=tokenizer)
    assert trainer.train().training_loss < 0.3
    assert trainer.model.device.type == "cuda"
    assert trainer.predict(records).predictions.argmax(1).tolist() == [0, 1]
