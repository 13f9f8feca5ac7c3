"""The network through its Hugging Face interface. All texts are model-written."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from hf_han import HANConfig, HANForSequenceClassification, HANModel
from hf_han.core.ragged import Ragged
from hf_han.model.dropout import apply_dropout

TEXTS = ["The film was good. I loved it!", "", "Bad", "?!...", "Slow at first, but the plot is great. Very good. Yes."]
NO_DROPOUT = dict.fromkeys(("embedding_dropout", "layer_dropout", "sentence_dropout", "document_dropout"), 0.0)
parametrize_backends = pytest.mark.parametrize("backend", ["numba", "reference"])


def tokenize(tokenizer, texts=TEXTS):
    return tokenizer(texts, padding=True, return_tensors="pt")


@parametrize_backends
@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize("grad_enabled", [True, False])
def test_logits_are_independent_of_batch_and_backend(tokenizer, make_model, backend, pooling, grad_enabled):
    options = {"pooling": pooling, "word_num_layers": 2}
    reference, model = (make_model(tokenizer, backend=name, **options) for name in ("reference", backend))
    unbatched_logits = torch.cat([reference(**tokenize(tokenizer, text)).logits for text in TEXTS])
    with torch.set_grad_enabled(grad_enabled):
        torch.testing.assert_close(model(**tokenize(tokenizer)).logits, unbatched_logits)
        torch.testing.assert_close(
            model(tokenize(tokenizer, TEXTS[::-1])["input_ids"]).logits, unbatched_logits.flip(0)
        )
        torch.testing.assert_close(model(ragged=tokenizer.encode_ragged(TEXTS)).logits, unbatched_logits)


@parametrize_backends
def test_long_document_has_finite_logits_and_does_not_affect_batch(tokenizer, make_model, backend):
    model = make_model(tokenizer, backend=backend)
    with torch.no_grad():
        logits = model(**tokenize(tokenizer, [*TEXTS, "good film " * 50_000])).logits
        torch.testing.assert_close(logits[:-1], model(**tokenize(tokenizer)).logits)
    assert logits.isfinite().all()


@parametrize_backends
def test_attentions_match_input_layout(tokenizer, make_model, backend):
    batch = tokenize(tokenizer)
    output = make_model(tokenizer, backend=backend)(**batch, output_attentions=True)
    mask = batch["attention_mask"].bool()
    assert torch.equal(output.word_attentions > 0, mask)
    assert torch.equal(output.sentence_attentions > 0, mask.any(2))
    torch.testing.assert_close(output.word_attentions.sum(2), mask.any(2).float())
    torch.testing.assert_close(output.sentence_attentions.sum(1), torch.ones(len(TEXTS)))


def test_masked_words_are_ignored(tokenizer, make_model):
    model, batch = make_model(tokenizer), tokenize(tokenizer, ["Bad. A very good film", "Good"])
    batch["attention_mask"][0, 0] = batch["attention_mask"][0, 1, 1] = batch["attention_mask"][1] = 0
    torch.testing.assert_close(model(**batch).logits, model(**tokenize(tokenizer, ["A good film", ""])).logits)


@pytest.mark.parametrize(
    ("problem_type", "labels", "loss_function"),
    [
        ("single_label_classification", torch.tensor([0, 2, 1, 1, 0]), F.cross_entropy),
        ("multi_label_classification", torch.eye(5, 3), F.binary_cross_entropy_with_logits),
        ("regression", torch.arange(5.0), lambda logits, labels: F.mse_loss(logits[:, 0], labels)),
    ],
)
@pytest.mark.parametrize("is_configured", [True, False])
def test_loss_matches_problem_type(tokenizer, make_model, problem_type, labels, loss_function, is_configured):
    model = make_model(
        tokenizer,
        num_labels=1 if problem_type == "regression" else 3,
        problem_type=problem_type if is_configured else None,
    )
    output = model(**tokenize(tokenizer), labels=labels)
    torch.testing.assert_close(output.loss, loss_function(output.logits, labels))
    assert model.config.problem_type == problem_type
    torch.testing.assert_close(
        model(**tokenize(tokenizer), labels=labels, return_dict=False), (output.loss, output.logits)
    )


def test_numba_training_matches_reference(tokenizer, make_model):
    runs = []
    for backend in "numba", "reference":
        model, losses = make_model(tokenizer, backend=backend, sentence_num_layers=2).train(), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
        model.han.sentence_level.gru.dropout = 0.0  # Its mask depends on the backend's item order.
        for _ in range(25):
            losses.append(model(**tokenize(tokenizer), labels=torch.tensor([1, 0, 0, 0, 1])).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        runs.append((losses, model.state_dict()))
    torch.testing.assert_close(*runs, atol=2e-4, rtol=1e-3)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("rate_field", NO_DROPOUT)
def test_dropout_applies_only_in_training(tokenizer, make_model, rate_field):
    model, batch = make_model(tokenizer, word_num_layers=2, **NO_DROPOUT | {rate_field: 0.5}), tokenize(tokenizer)
    expected = make_model(tokenizer, word_num_layers=2, **NO_DROPOUT).train()(**batch).logits
    torch.testing.assert_close(model(**batch).logits, expected)
    with torch.no_grad():
        assert not torch.allclose(model.train()(**batch).logits, expected)


def test_dropout_preserves_mean_and_is_seeded():
    ones = torch.ones(301, 333)
    torch.manual_seed(0)
    first, second = apply_dropout(ones, 0.3), apply_dropout(ones, 0.3)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    torch.manual_seed(0)
    assert torch.equal(apply_dropout(ones, 0.3), first)
    assert not torch.equal(first, second)


@parametrize_backends
def test_resized_embeddings_preserve_logits_and_accept_new_ids(tokenizer, make_model, backend):
    model, extended = make_model(tokenizer, backend=backend), tokenizer.extended(["zebra", "a zebra"])
    with torch.no_grad():
        expected = model(**tokenize(tokenizer)).logits
        with pytest.raises(IndexError, match="resize_token_embeddings"):
            model(**tokenize(extended, ["zebra"]))
        model.resize_token_embeddings(len(extended))
        torch.testing.assert_close(model(**tokenize(extended, [*TEXTS, "zebra"])).logits[:-1], expected)
    assert model.config.vocab_size == len(extended)


@pytest.mark.parametrize(
    ("inputs", "error"),
    [
        ({"input_ids": torch.tensor([[[3, -1]]])}, IndexError),
        ({"input_ids": torch.tensor([[3, 4]])}, ValueError),
        ({"input_ids": torch.ones(1, 1, 2).long(), "attention_mask": torch.ones(1, 2)}, ValueError),
        ({"ragged": Ragged(np.array([3, 4]), np.array([3]), np.array([1]))}, ValueError),
        ({"ragged": Ragged(np.array([3, 4]), np.array([2, 0]), np.array([2]))}, ValueError),
        ({"ragged": Ragged.empty(spans=False)}, ValueError),
        ({}, ValueError),
    ],
)
def test_malformed_batch_is_rejected(tokenizer, make_model, inputs, error):
    with pytest.raises(error):
        make_model(tokenizer)(**inputs)


def test_strided_batch_matches_contiguous(tokenizer, make_model):
    model, batch = make_model(tokenizer), tokenizer.encode_ragged(TEXTS)
    strided = Ragged(*(array.repeat(2)[::2] for array in (batch.ids, batch.sentence_lengths, batch.document_lengths)))
    with torch.no_grad():
        torch.testing.assert_close(model(ragged=strided).logits, model(ragged=batch).logits)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes_fall_back_to_reference(tokenizer, make_model, dtype):
    model = make_model(tokenizer)
    logits = copy.deepcopy(model).to(dtype)(**tokenize(tokenizer)).logits
    torch.testing.assert_close(logits.float(), model(**tokenize(tokenizer)).logits, atol=0.02, rtol=0)


def test_kernels_run_under_autocast(tokenizer, make_model):
    model = make_model(tokenizer, **NO_DROPOUT).train()
    with torch.autocast("cpu"):
        output = model(**tokenize(tokenizer), labels=torch.tensor([1, 0, 0, 0, 1]))
    output.loss.backward()
    torch.testing.assert_close(output.logits.float(), model(**tokenize(tokenizer)).logits, atol=0.02, rtol=0)


def test_from_pretrained_loads_saved_weights_and_initialises_missing_ones(tokenizer, make_model, tmp_path):
    model = make_model(tokenizer, pooling="mean", backend="reference")
    model.save_pretrained(tmp_path)
    loaded = HANForSequenceClassification.from_pretrained(tmp_path, pooling="attention")
    weights = loaded.state_dict()
    torch.testing.assert_close({name: weights[name] for name in model.state_dict()}, dict(model.state_dict()))
    assert 0.01 < loaded.han.word_level.context.std() < 0.3
    assert loaded.config.backend == "auto"
    vectors = HANModel.from_pretrained(tmp_path)(**tokenize(tokenizer)).pooler_output
    torch.testing.assert_close(model.classifier(vectors), model(**tokenize(tokenizer)).logits)


@pytest.mark.parametrize(
    "option",
    [{"word_hidden_size": 0}, {"pooling": "sum"}, {"layer_dropout": 1.0}, {"backend": "x"}, {"format_version": 99}],
)
def test_invalid_config_error_names_field(option):
    with pytest.raises(ValueError, match=next(iter(option)).replace("_", ".")):
        HANConfig(**option)


def test_training_clears_the_abstention_threshold(tokenizer, make_model):
    model, batch = make_model(tokenizer), tokenize(tokenizer, TEXTS[:3])
    model.config.abstention_threshold, labels = 0.9, torch.tensor([0, 1, 0])
    model(**batch, labels=labels)
    assert model.config.abstention_threshold == 0.9
    model.train()(**batch, labels=labels)
    assert model.config.abstention_threshold is None
