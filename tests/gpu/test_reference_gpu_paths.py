"""The reference's GPU code paths, exercised on the CPU and on meta tensors."""

import numpy as np
import pytest
import torch
from torch.backends import cudnn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hf_han.model.backends.reference import run_level

POOLINGS = ["attention", "mean", "max"]


@pytest.fixture
def force_cudnn_branch(monkeypatch):
    """Return a function that makes the reference pass packed sequences to `nn.GRU`, as it does on CUDA."""
    return lambda: monkeypatch.setattr(cudnn.m, "is_acceptable", lambda _: True)


def spy_on_gru(level):
    """Record the settings under which each call to `nn.GRU` runs."""
    calls = []
    level.gru.register_forward_pre_hook(
        lambda *_: calls.append({"precision": cudnn.rnn.fp32_precision, "autocast": torch.is_autocast_enabled("cuda")})
    )
    return calls


def run_training_step(model, batch, labels):
    output = model(ragged=batch, labels=labels, output_attentions=True)
    return dict(output), torch.autograd.grad(output.loss, list(model.parameters()))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_packed_branch_matches_loop(pooling, make_paper_model, make_batch, force_cudnn_branch):
    model = make_paper_model(backend="reference", pooling=pooling, word_num_layers=2)
    calls, batch = spy_on_gru(model.han.word_level), make_batch(5, 4, 9)
    expected = run_training_step(model, *batch)
    assert not calls
    force_cudnn_branch()
    torch.testing.assert_close(run_training_step(model, *batch), expected)
    assert calls


def test_inference_disables_tf32_and_restores_setting(make_paper_model, make_batch, force_cudnn_branch):
    model, initial_precision = make_paper_model(backend="reference"), cudnn.rnn.fp32_precision
    calls, (batch, _) = spy_on_gru(model.han.word_level), make_batch(2, 2, 3)
    force_cudnn_branch()
    with torch.no_grad():
        model.eval()(ragged=batch)
    model.train()(ragged=batch)
    assert [call["precision"] for call in calls] == ["ieee", initial_precision]
    assert cudnn.rnn.fp32_precision == initial_precision != "ieee"


def test_cudnn_runs_outside_autocast(make_paper_model, force_cudnn_branch):
    level = make_paper_model().han.word_level
    calls = spy_on_gru(level)
    force_cudnn_branch()
    torch.set_autocast_enabled("cuda", True)
    try:
        output = run_level(level, torch.randn(3, 200).bfloat16(), None, np.array([3]), False)
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert [call["autocast"] for call in calls] == [False]
    assert output.pooled.dtype == torch.float32


def test_eval_mode_backward_bypasses_cudnn(make_paper_model, make_batch, force_cudnn_branch):
    model = make_paper_model(backend="reference").eval()
    calls = spy_on_gru(model.han.word_level)
    force_cudnn_branch()
    _, gradients = run_training_step(model, *make_batch(2, 2, 3))
    assert not calls
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_sequences_above_max_steps_bypass_cudnn(make_paper_model, force_cudnn_branch, monkeypatch):
    level = make_paper_model().han.word_level
    calls = spy_on_gru(level)
    force_cudnn_branch()
    monkeypatch.setattr("hf_han.model.backends.reference._CUDNN_MAX_STEPS", 4)
    for length in 4, 5:
        run_level(level, torch.randn(length, 200), None, np.array([length]), False)
        assert len(calls) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_autocast_approximates_float32(pooling, dtype, make_paper_model, make_batch):
    model, (batch, labels) = make_paper_model(backend="reference", pooling=pooling), make_batch(4, 3, 6)
    expected, expected_gradients = run_training_step(model, batch, labels)
    with torch.autocast("cpu", dtype):
        output = model(ragged=batch, labels=labels)
    gradients = torch.autograd.grad(output.loss, list(model.parameters()))
    torch.testing.assert_close(output.logits.float(), expected["logits"], atol=0.01, rtol=0)
    flat_gradients = (torch.cat([part.flatten() for part in tensors]) for tensors in (gradients, expected_gradients))
    assert torch.cosine_similarity(*flat_gradients, dim=0) > 0.99


class DtypeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.dtypes |= {leaf.dtype for leaf in tree_leaves([arguments, result]) if isinstance(leaf, torch.Tensor)}
        return result


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "loop"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_step_needs_no_synchronisation_or_float64(pooling, packed, make_paper_model, make_batch, force_cudnn_branch):
    """Meta tensors have no data, so any device-to-host read raises. MPS does not support float64."""
    model, (batch, labels) = make_paper_model(pooling=pooling).to("meta"), make_batch(2, 2, 3)
    if packed:
        force_cudnn_branch()
    with DtypeRecorder() as recorder:
        _, gradients = run_training_step(model, batch, labels.to("meta"))
        with torch.no_grad():
            logits = model.eval()(ragged=batch).logits
    assert all(tensor.is_meta for tensor in (logits, *gradients))
    assert recorder.dtypes <= {torch.float32, torch.int64, torch.bool}
