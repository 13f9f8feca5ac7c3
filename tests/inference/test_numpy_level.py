"""`NumpyLevel` against the PyTorch reference, and when `HANPredictor` uses it."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from hf_han import HANPredictor
from hf_han.core.parallel import get_thread_count
from hf_han.inference.numpy_level import NumpyLevel
from hf_han.model.backends import reference
from tests.kernels.test_level import LENGTHS, SIZES, make_level

MODEL_DIRECTORY = Path(__file__).parents[1] / "released" / "v2" / "model"


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize(("pooling", "layer_count"), [("attention", 1), ("attention", 2), ("mean", 1), ("max", 2)])
def test_output_and_gradient_match_reference(pooling, layer_count, lengths):
    level, lengths = make_level(SIZES["odd"], pooling, layer_count), np.array(lengths)
    numpy_level = NumpyLevel(
        [[item.detach().numpy() for item in layer] for layer in level.get_layer_weights()], pooling
    )
    table, index = torch.randn(40, 7), np.random.default_rng(0).integers(0, 40, lengths.sum())
    items = table[index].requires_grad_()
    expected = reference.run_level(level, items, None, lengths, True)
    actual = numpy_level.forward(table.numpy(), index, lengths, keep_states=True)
    torch.testing.assert_close([*map(torch.from_numpy, actual)], [*expected])

    d_pooled = torch.randn_like(expected.pooled)
    gradient = numpy_level.compute_input_gradient(items.detach().numpy(), lengths, d_pooled.numpy())
    torch.testing.assert_close(torch.from_numpy(gradient), torch.autograd.grad(expected.pooled, items, d_pooled)[0])


def test_many_small_calls_load_the_kernels():
    predictor = HANPredictor.from_pretrained(MODEL_DIRECTORY)
    expected = predictor.predict_proba([""])
    assert isinstance(predictor.network.word_level, NumpyLevel)
    np.testing.assert_allclose([predictor.predict_proba([""]) for _ in range(200)][-1], expected, atol=1e-5)
    assert not isinstance(predictor.network.word_level, NumpyLevel)


def test_predicts_without_numba_and_logs_it_once(monkeypatch, caplog):
    expected = HANPredictor.from_pretrained(MODEL_DIRECTORY).warm_up().predict_proba(["w1 goal. w2"])
    for name in "kernels.level_runner", "tokenization.encoder_numba":
        monkeypatch.setitem(sys.modules, f"hf_han.{name}", None)
    actual = HANPredictor.from_pretrained(MODEL_DIRECTORY).warm_up(explain=True).predict_proba(["w1 goal. w2"])
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert caplog.text.count("without the compiled kernels") == 1


def test_thread_count_applies_only_during_a_call():
    predictor, default_count, counts = (
        HANPredictor.from_pretrained(MODEL_DIRECTORY, thread_count=7),
        get_thread_count(),
        [],
    )
    encode = predictor.encoder.encode_chunk
    predictor.encoder.encode_chunk = lambda *arguments: counts.append(get_thread_count()) or encode(*arguments)
    predictor.predict(["", ""])
    assert (counts, get_thread_count()) == ([7], default_count)
    with pytest.raises(ValueError, match="thread_count must be"):
        HANPredictor.from_pretrained(MODEL_DIRECTORY, thread_count=0)
