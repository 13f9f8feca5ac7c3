import numpy as np
import pytest

from hf_han.data import Examples
from hf_han.training.corpus import Sources
from hf_han.training.initialization.passthrough import FROZEN, TRAINABLE, build_gradient_masks, select_passthrough
from hf_han.training.inputs import read_inputs
from hf_han.training.model_builder import build_model
from hf_han.training.options import Options
from hf_han.training.preparation import prepare_training


@pytest.mark.parametrize(
    ("document_count", "length", "window_count", "expected"),
    [(500, 300, 0, FROZEN), (40_000, 15, 40_000, FROZEN), (10_000, 300, 0, TRAINABLE), (3_000, 300, 30_000, TRAINABLE)],
)
def test_units_are_trainable_only_on_many_long_documents(document_count, length, window_count, expected):
    assert select_passthrough(np.full(document_count, length), window_count) is expected


@pytest.mark.parametrize("passthrough", [FROZEN, TRAINABLE], ids=["frozen", "trainable"])
def test_initial_model_classifies_and_only_frozen_units_are_masked(make_documents, passthrough):
    setup = prepare_training(read_inputs(Sources(Examples(*make_documents(300))), Options()))
    model = build_model(setup.config, setup.embeddings.vectors, setup.linear_models.features, passthrough, seed=0)
    validation = setup.corpus.validation
    logits = model.eval()(ragged=validation.documents.select_documents(np.arange(30))).logits
    assert (logits.argmax(1).numpy() == validation.targets).mean() > 0.9
    assert bool(build_gradient_masks(model)) == (passthrough is FROZEN)
