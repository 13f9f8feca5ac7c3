"""The Triton kernels against the reference in float64: on CUDA where there is one, else under the interpreter."""

import copy
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from hf_han.model.backends import reference, selection
from hf_han.model.backends.selection import select_backend
from hf_han.model.level import Level

SHORT_LENGTHS = [3, 1, 5, 2]
CASES = {  # (input_size, hidden_size, attention_size), lengths
    "paper-two-programs": ((20, 50, 100), [4, 1, 6, 6, 2, 3, 3, 1, 5, 2, 2, 1, 1, 4, 4, 2, 3, 2]),
    "odd-three-tiles": ((7, 21, 19), [2, 35]),
    "tiny-one-item": ((3, 1, 1), [1]),
    "largest": ((16, 64, 512), SHORT_LENGTHS),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make_level(sizes=(7, 21, 19), pooling="attention", layer_count=1, dropout=0.0):
    torch.manual_seed(0)
    level = Level(sizes[0], sizes[1], layer_count, sizes[2], pooling, dropout)
    if pooling == "attention":
        torch.nn.init.normal_(level.context)
    return level


def run_kernels(level, inputs, *arguments):
    return select_backend("triton", level.gru.weight_hh_l0)(level, inputs, *arguments)


def assert_all_close(actual_tensors, expected_tensors):
    """Compare with a tolerance of 1e-4, scaled by each expected tensor's largest magnitude if that exceeds 1."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert actual.dtype == torch.float32
        torch.testing.assert_close(
            actual.cpu().double(), expected, atol=1e-4 * max(1, expected.abs().max().item()), rtol=0
        )


def assert_kernels_match(device, level, lengths, vocab_size=None):
    lengths = np.array(lengths)
    index = None if vocab_size is None else np.random.default_rng(0).integers(0, vocab_size, lengths.sum())
    float64_level, level = copy.deepcopy(level).double(), level.to(device)
    inputs = torch.randn(vocab_size or lengths.sum(), level.gru.input_size)
    float64_inputs, inputs = inputs.double().requires_grad_(), inputs.to(device).requires_grad_()
    expected = reference.run_level(float64_level, float64_inputs, index, lengths, True)
    actual = run_kernels(level, inputs, index, lengths, True)
    assert_all_close(actual, expected)
    assert [output.requires_grad for output in actual] == [output.requires_grad for output in expected]

    def compute_gradients(outputs, *leaves):
        torch.manual_seed(1)
        outputs = [output for output in outputs if output.requires_grad]
        # Transposed, so that the upstream gradients are not contiguous.
        return torch.autograd.grad(outputs, leaves, [torch.randn(out.shape[::-1]).t().to(out) for out in outputs])

    assert_all_close(
        compute_gradients(actual, inputs, *level.parameters()),
        compute_gradients(expected, float64_inputs, *float64_level.parameters()),
    )


@pytest.mark.parametrize(("sizes", "lengths"), CASES.values(), ids=CASES)
def test_kernels_match_reference_at_edge_case_sizes(triton_device, sizes, lengths):
    assert_kernels_match(triton_device, make_level(sizes), lengths, vocab_size=9)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_mean_and_max_pooling_match_reference(triton_device, pooling):
    assert_kernels_match(triton_device, make_level(pooling=pooling), [1, 19, 2])


def test_stacked_layers_match_reference(triton_device):
    assert_kernels_match(triton_device, make_level(layer_count=3), SHORT_LENGTHS, vocab_size=4)


def test_tied_maxima_split_weight_and_gradient(triton_device):
    level = make_level(pooling="max")
    with torch.no_grad():
        for _, _, bias, _ in (level.get_gru_weights()[0][:4], level.get_gru_weights()[0][4:]):
            bias.view(3, -1)[1:, :5] = torch.tensor([[-60.0], [60.0]])  # Update gate 0, candidate 1: the state is 1.
    with np.errstate(over="ignore"):
        assert_kernels_match(triton_device, level, [18, 2])


def test_saturated_gates_and_large_scores_match_reference(triton_device):
    level = make_level()
    with torch.no_grad():
        level.gru.weight_ih_l0.mul_(100)
        level.key.bias[0], level.context[0] = 20, 150  # exp(150) overflows float32.
    with np.errstate(over="ignore"):
        assert_kernels_match(triton_device, level, SHORT_LENGTHS)


@needs_cuda
@pytest.mark.parametrize("pooling", ["attention", "mean"])
def test_kernels_match_reference_on_large_batch(triton_device, pooling):
    lengths = [*np.random.default_rng(0).integers(1, 60, 1000), 700]
    assert_kernels_match(triton_device, make_level((200, 50, 100), pooling), lengths, vocab_size=3000)


def test_layer_dropout_applies_only_in_training(triton_device):
    level = make_level(layer_count=2, dropout=0.5).to(triton_device)
    arguments = torch.randn(2, 7, device=triton_device), None, np.array([2]), False
    with torch.no_grad():
        training_output = run_kernels(level.train(), *arguments)
        eval_output = run_kernels(level.eval(), *arguments)
        torch.testing.assert_close(eval_output, reference.run_level(level, *arguments), atol=1e-4, rtol=0)
    assert eval_output.hidden_states is None
    assert not torch.allclose(training_output.pooled, eval_output.pooled)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def test_level_computes_in_float32_under_autocast(triton_device, dtype):
    level, lengths = make_level().to(triton_device), np.array([3])
    inputs = torch.randn(3, 7, device=triton_device, dtype=dtype, requires_grad=True)
    expected = run_kernels(level, inputs.float(), None, lengths, True)
    with torch.autocast(triton_device, dtype):
        actual = run_kernels(level, inputs, None, lengths, True)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.pooled.sum(), inputs) for output in (actual, expected)))


def test_triton_training_matches_reference(triton_device, make_paper_model, make_batch):
    batch, labels = make_batch(document_count=4, max_sentences=2, max_words=4)

    def train_model(backend, device):
        model, losses = make_paper_model(backend=backend).to(device), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            losses.append(model(ragged=batch, labels=labels.to(device)).loss)
            losses[-1].backward()
            optimizer.step()
        with torch.inference_mode():
            output = model.eval()(ragged=batch, output_attentions=True)
        return torch.stack(losses), dict(output), model.state_dict()

    actual, expected = train_model("triton", triton_device), train_model("reference", "cpu")
    assert actual[0][-1] < 0.9 * actual[0][0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize("sizes", [(4, 65, 4), (4, 4, 513)], ids=["hidden", "attention"])
def test_oversized_level_raises_on_triton_and_falls_back_on_auto(triton_device, sizes):
    level = make_level(sizes).to(triton_device)
    arguments = level, torch.randn(1, 4, device=triton_device), None, np.array([1]), False
    with pytest.raises(ValueError, match="hidden sizes up to 64 and attention sizes up to 512"):
        run_kernels(*arguments)
    auto_backend = selection._load_triton_backend(level.context, allow_fallback=True)
    torch.testing.assert_close(auto_backend(*arguments), reference.run_level(*arguments))


@needs_cuda
def test_auto_selects_triton_on_cuda(make_paper_model, make_batch):
    batch, _ = make_batch(2, 2, 3)
    assert make_paper_model().cuda().han.encode(batch)[1].pooled.grad_fn.name() == "_AveragePoolingBackward"
    assert select_backend("auto", torch.zeros(1, device="cuda").half()) is reference.run_level


@pytest.mark.parametrize(
    ("capability", "has_compiler", "is_supported"),
    [((8, 0), True, True), ((7, 5), True, False), ((9, 0), False, False)],
)
def test_auto_falls_back_on_old_gpu_or_missing_compiler(monkeypatch, capability, has_compiler, is_supported):
    triton = pytest.importorskip("triton", reason="Triton is not installed")
    from hf_han.model.backends.triton_level import _supports_device

    driver = Mock(side_effect=None if has_compiler else RuntimeError("Failed to find C compiler."))
    monkeypatch.setattr(type(triton.runtime.driver), "active", property(driver))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr("hf_han.model.backends.triton_level._supports_device", _supports_device.__wrapped__)
    weight = SimpleNamespace(is_cuda=True, device=torch.device("cuda"), dtype=torch.float32)
    assert (select_backend("auto", weight) is not reference.run_level) == is_supported


def test_triton_requires_float32(triton_device):
    with pytest.raises(ValueError, match="'triton' needs Triton, a C compiler and float32"):
        select_backend("triton", torch.zeros(1, device=triton_device).half())


def test_triton_backend_raises_on_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match=r"cannot run torch\.float32 on cpu"):
        select_backend("triton", torch.zeros(1))


def test_triton_backend_raises_without_triton(triton_device, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    for module in "triton_level", "triton_pooling", "triton_recurrence":
        monkeypatch.delitem(sys.modules, f"hf_han.model.backends.{module}", raising=False)
    with pytest.raises(ValueError, match="'triton' needs Triton"):
        select_backend("triton", torch.zeros(1, device=triton_device))
