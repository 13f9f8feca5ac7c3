"""The reference against the paper's equations, and the kernels against the reference."""

import numpy as np
import pytest
import torch

from hf_han.core.task import softmax
from hf_han.kernels import inference_layer, layer, weight_layout
from hf_han.kernels.head import KernelHead
from hf_han.model.backends import numba_autograd, reference
from hf_han.model.level import Level

LENGTHS = {
    "one-item": [1],
    "mixed": [4, 1, 9, 9, 2, 17, 3, 3, 1, 30, 5, 6, 7, 2, 2, 11, 8, 1, 1, 13, 4, 4, 21, 2, 6, 10, 3],
    "one-long": [2, 300],
}
SIZES = {"paper": (20, 50, 100), "tiny": (3, 1, 1), "odd": (7, 21, 19), "lane-multiples": (16, 32, 48)}


def make_level(sizes, pooling="attention", layer_count=1):
    torch.manual_seed(0)
    input_size, hidden_size, attention_size = sizes
    level = Level(input_size, hidden_size, layer_count, attention_size, pooling, dropout=0.0).eval()
    if pooling == "attention":
        torch.nn.init.normal_(level.context)
    return level


def compute_paper_equations(level, items):
    """Return one sequence's pooled vector and attention weights, computed step by step."""
    for weights in level.get_gru_weights():
        directions = []
        for (w, u, b, c), order in (weights[:4], list(items)), (weights[4:], list(items)[::-1]):
            state, states = torch.zeros(u.shape[1]), []
            for item in order:
                (x_r, x_z, x_n), (h_r, h_z, h_n) = (w @ item + b).chunk(3), (u @ state + c).chunk(3)
                reset_gate, update_gate = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
                state = (1 - update_gate) * torch.tanh(x_n + reset_gate * h_n) + update_gate * state
                states.append(state)
            directions.append(torch.stack(states))
        items = torch.cat([directions[0], directions[1].flip(0)], dim=1)
    if level.pooling == "max":
        return items.amax(0), torch.bincount(items.argmax(0), minlength=len(items)) / items.shape[1]
    scores = torch.zeros(len(items))
    if level.pooling == "attention":
        scores = torch.tanh(items @ level.key.weight.T + level.key.bias) @ level.context
    return scores.softmax(0) @ items, scores.softmax(0)


@pytest.mark.parametrize("layer_count", [1, 2])
@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
def test_reference_matches_paper_equations(pooling, layer_count):
    level, lengths = make_level(SIZES["odd"], pooling, layer_count), [3, 1, 7, 2]
    inputs = torch.randn(sum(lengths), 7)
    pooled, weights = zip(*(compute_paper_equations(level, items) for items in inputs.split(lengths)), strict=True)
    actual = reference.run_level(level, inputs, None, np.array(lengths), False)
    torch.testing.assert_close(actual.pooled, torch.stack(pooled))
    torch.testing.assert_close(actual.attention_weights, torch.cat(weights))


@pytest.mark.parametrize("lengths", [LENGTHS["mixed"], [2, 300, 1], [90] * 3], ids=["mixed", "one-long", "equal"])
def test_parallel_reference_matches_serial(lengths, monkeypatch):
    level, lengths = make_level(SIZES["paper"]), np.array(lengths)
    arguments = level, torch.randn(40, 20), np.random.default_rng(0).integers(0, 40, lengths.sum()), lengths, True
    expected = reference.run_level(*arguments)
    monkeypatch.setattr(reference, "get_thread_count", lambda: 3)
    monkeypatch.setattr(reference, "_MIN_ITEMS_PER_JOB", 10)
    with torch.inference_mode():
        torch.testing.assert_close(reference.run_level(*arguments), expected)


def force_job_count(monkeypatch, job_count):
    for module in layer, inference_layer:
        monkeypatch.setattr(module, "count_jobs", lambda _: job_count)


def assert_gradients_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4 * max(1.0, expected.abs().max().item()), rtol=0)


def assert_kernels_match(level, lengths, has_index):
    lengths = np.array(lengths)
    index = np.random.default_rng(0).integers(0, 40, lengths.sum()) if has_index else None
    inputs = torch.nn.Parameter(torch.randn(40 if has_index else lengths.sum(), level.gru.input_size))
    expected = reference.run_level(level, inputs, index, lengths, True)
    actual = numba_autograd.run_level(level, inputs, index, lengths, True)
    # A second forward pass must not overwrite the activations that the first has saved.
    numba_autograd.run_level(level, inputs * 2, index, lengths, True)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(numba_autograd.run_level(level, inputs, index, lengths, True), actual)

    output_indices = [i for i, output in enumerate(expected) if output.requires_grad]
    upstream = [torch.randn_like(expected[i]) for i in output_indices]
    gradients = [
        torch.autograd.grad([result[i] for i in output_indices], [inputs, *level.parameters()], upstream)
        for result in (actual, expected)
    ]
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert_gradients_close(actual_gradient, expected_gradient)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_kernels_match_reference_at_edge_case_sizes(sizes, lengths):
    assert_kernels_match(make_level(sizes), lengths, has_index=True)


@pytest.mark.parametrize("has_index", [True, False], ids=["words", "sentences"])
@pytest.mark.parametrize("layer_count", [1, 3])
@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("job_count", [1, 3])
def test_kernels_match_reference_for_every_option(job_count, pooling, layer_count, has_index, monkeypatch):
    force_job_count(monkeypatch, job_count)
    assert_kernels_match(make_level(SIZES["odd"], pooling, layer_count), LENGTHS["mixed"], has_index)


def test_kernels_match_reference_with_saturated_gates():
    level = make_level(SIZES["paper"])
    with torch.no_grad():
        level.gru.weight_ih_l0.mul_(30)
    assert_kernels_match(level, LENGTHS["mixed"], has_index=True)


@pytest.mark.parametrize("context_scale", [1, 300], ids=["bounded-scores", "overflowing-scores"])
def test_inference_kernel_matches_reference_beyond_its_sorted_lengths(context_scale):
    level, lengths = make_level(SIZES["odd"]), np.array([3, 1030, 1100, 1024, 1, 1050, 1200, 1025, 1026, 1300, 1101])
    arguments = level, torch.randn(lengths.sum(), 7), None, lengths, False
    with torch.no_grad():
        level.context.mul_(context_scale)
        actual, expected = numba_autograd.run_level(*arguments), reference.run_level(*arguments)
    torch.testing.assert_close(actual, expected, atol=1e-5 * context_scale, rtol=1e-4)


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_inference_result_is_identical_in_any_batch(sizes):
    level, lengths = make_level(sizes), np.array(LENGTHS["mixed"])
    inputs, runner = torch.randn(lengths.sum(), sizes[0]).numpy(), numba_autograd.get_level_runner(level)
    alone = [
        runner.compute_pooled(items, None, np.array([len(items)])) for items in np.split(inputs, lengths.cumsum()[:-1])
    ]
    np.testing.assert_array_equal(np.concatenate(alone), runner.compute_pooled(inputs, None, lengths))


@pytest.mark.parametrize("label_count", [1, 2, 16, 77])
def test_head_matches_numpy(label_count):
    rng = np.random.default_rng(0)
    weight, bias, vectors = (
        rng.standard_normal(shape, np.float32) for shape in [(label_count, 6), label_count, (9, 6)]
    )
    vectors[0] *= 1000
    head, logits = KernelHead(weight, bias), vectors @ weight.T + bias
    np.testing.assert_allclose(head(vectors, False), logits, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(head(vectors, True), softmax(logits), rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_uninitialised_memory_does_not_affect_results(sizes, pooling, monkeypatch):
    empty = np.empty

    def allocate_nan(shape, dtype=float, **options):
        return np.full(shape, np.nan, dtype) if dtype is np.float32 else empty(shape, dtype, **options)

    monkeypatch.setattr(np, "empty", allocate_nan)
    assert_kernels_match(make_level(sizes, pooling, layer_count=2), LENGTHS["mixed"], has_index=True)


def test_activation_buffers_are_reused_only_after_release(monkeypatch):
    monkeypatch.setattr(weight_layout, "_POOLED_SIZES", range(2**26))
    for sizes in "odd", "paper", "tiny":
        assert_kernels_match(make_level(SIZES[sizes]), LENGTHS["mixed"], has_index=True)
    assert weight_layout._buffer_pool


@pytest.mark.parametrize("layer_count", [1, 2, 3])
@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("job_count", [1, 3])
def test_runner_input_gradient_matches_autograd(job_count, pooling, layer_count, monkeypatch):
    force_job_count(monkeypatch, job_count)
    level, lengths = make_level(SIZES["odd"], pooling, layer_count), np.array(LENGTHS["mixed"])
    inputs = torch.randn(lengths.sum(), level.gru.input_size, requires_grad=True)
    pooled = reference.run_level(level, inputs, None, lengths, False).pooled
    d_pooled = torch.randn_like(pooled)
    (expected,) = torch.autograd.grad(pooled, inputs, d_pooled)
    runner = numba_autograd.get_level_runner(level)
    actual = runner.compute_input_gradient(inputs.detach().numpy(), lengths, d_pooled.numpy())
    torch.testing.assert_close(torch.from_numpy(actual), expected, atol=1e-5, rtol=1e-4)


def test_backward_is_repeatable():
    level, inputs = make_level(SIZES["odd"]), torch.randn(9, 7, requires_grad=True)
    loss = numba_autograd.run_level(level, inputs, None, np.array([4, 5]), False).pooled.square().sum()
    first, second = (torch.autograd.grad(loss, [inputs, *level.parameters()], retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
