"""What works on a BERT: its inputs and outputs, Captum, SHAP, NEFTune and `torch.compile`."""

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments, pipeline

from hf_han.inference.model_files import resolve_model_path
from hf_han.model.torch_predictor import TorchPredictor

TEXTS = ["The film was good. I loved it!", "", "Bad"]


@pytest.fixture(params=["numba", "reference"])
def model(request, tokenizer, make_model):
    return make_model(tokenizer, backend=request.param)


@pytest.fixture
def batch(tokenizer):
    return tokenizer(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=True)


@pytest.mark.parametrize("grad_enabled", [True, False])
def test_inputs_embeds_match_input_ids(model, batch, grad_enabled):
    batch["attention_mask"][2] = 0  # A fully masked document is one `<unk>`.
    embeddings = model.get_input_embeddings()(batch["input_ids"])
    with torch.set_grad_enabled(grad_enabled):
        actual = model(inputs_embeds=embeddings, attention_mask=batch["attention_mask"], output_attentions=True)
        torch.testing.assert_close(dict(actual), dict(model(**batch, output_attentions=True)))
        torch.testing.assert_close(
            model(inputs_embeds=embeddings[:1, :1]).logits, model(batch.input_ids[:1, :1]).logits
        )


def test_conflicting_or_flat_inputs_are_rejected(model, batch, tokenizer):
    embeddings = model.get_input_embeddings()(batch["input_ids"])
    for inputs in {"inputs_embeds": embeddings}, {"ragged": tokenizer.encode_ragged(TEXTS)}:
        with pytest.raises(ValueError, match="only one of"):
            model(**batch, **inputs)
    with pytest.raises(ValueError, match=r"\[documents, sentences, words, 12\]"):
        model(inputs_embeds=embeddings[0])


def test_hidden_states_pool_to_the_outputs(model, batch, tokenizer):
    output = model.han(**batch, output_hidden_states=True, output_attentions=True)
    embeddings, word_states, sentence_states = output.hidden_states
    mask = batch["attention_mask"].bool()
    torch.testing.assert_close(embeddings, model.get_input_embeddings()(batch["input_ids"]) * mask[..., None])
    torch.testing.assert_close(word_states[0, 0], model.han.word_level.gru(embeddings[0, 0])[0])
    assert torch.equal(sentence_states, model.han(**batch)[0])
    assert output.last_hidden_state.shape == (3, 2, model.config.hidden_size)
    torch.testing.assert_close((output.sentence_attentions[..., None] * sentence_states).sum(1), output.pooler_output)
    with torch.no_grad():
        flat_states = model(ragged=tokenizer.encode_ragged(TEXTS), output_hidden_states=True).hidden_states
    torch.testing.assert_close(flat_states, (embeddings[mask], word_states[mask], sentence_states[mask.any(2)]))


def test_layer_integrated_gradients_sum_to_the_logit_difference(model, batch):
    attribution = pytest.importorskip("captum.attr")
    model.han.embeddings.weight.data.normal_()
    ids, mask = batch["input_ids"], batch["attention_mask"]
    method = attribution.LayerIntegratedGradients(lambda *inputs: model(*inputs).logits, model.get_input_embeddings())
    attributions = method.attribute(ids, torch.zeros_like(ids), target=1, additional_forward_args=mask).sum(-1)
    assert torch.equal(attributions != 0, mask.bool())
    expected = (model(ids, mask).logits - model(torch.zeros_like(ids), mask).logits)[:, 1]
    torch.testing.assert_close(attributions.sum((1, 2)).float(), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*unknown to the model")
def test_shap_explains_a_pipeline():
    shap = pytest.importorskip("shap")
    text = "We went on a Monday. the acting was wonderful there."
    classify = pipeline("text-classification", str(resolve_model_path("han-imdb")), top_k=None)
    explanation = shap.Explainer(classify)([text], max_evals=60, silent=True)[0, :, "positive"]
    assert "".join(explanation.data) == text
    assert explanation.data[explanation.values.argmax()] == "wonderful "
    expected = TorchPredictor(classify.model, classify.tokenizer).predict_proba([text])[0, 1]
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(), expected, atol=1e-5)


def test_neftune_adds_noise_of_the_published_scale(tokenizer, make_model, tmp_path):
    model, noise_maxima = make_model(tokenizer, embedding_dropout=0.0), []
    encode = model.han.encode

    def record_noise(ragged, keep_states, word_vectors):
        noise_maxima.append((word_vectors - model.han.embeddings.weight[ragged.ids]).abs().max().item())
        return encode(ragged, keep_states, word_vectors)

    model.han.encode = record_noise
    arguments = TrainingArguments(tmp_path, max_steps=1, neftune_noise_alpha=5, use_cpu=True, save_strategy="no")
    Trainer(model, arguments, train_dataset=[{**tokenizer(TEXTS[0]), "label": 1}], processing_class=tokenizer).train()
    assert noise_maxima == [pytest.approx(5 / (2 * 5 * 12) ** 0.5, rel=0.1)]  # alpha / sqrt(padded words * size)


def test_torch_compile_traces_nothing(model, batch):
    graphs = []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(compiled(**batch).logits, model(**batch).logits)
    assert not graphs
