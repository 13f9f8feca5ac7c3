import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from hf_han import HANPredictor
from hf_han.cli import main
from hf_han.deployment import export_onnx
from hf_han.deployment.onnx import export
from hf_han.inference.model_files import resolve_model_path
from hf_han.model.serialization import load_model, save_model
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.tokenization.rules import MARKER_ID

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
TEXTS = [
    "",
    "good",
    "The film was good. I loved it!<br /><br />Dr. Gray is not dull.\n\nZebras, though…",
    " <sssss> ",
    "<sssss> a <pad> and an <unk> <sssss> <sssss> is text <sssss>",
    "bad " * 100,
    "the plot is slow and dull " * 42,
    "no marker between this",
    "and this",
    " \n ",
]
TASKS = {
    "single": {"id2label": dict(enumerate("159")), "classes": [1, 5, 9]},
    "multi": {"num_labels": 3, "problem_type": "multi_label_classification", "thresholds": [0.2, 0.5, 0.7]},
    "regression": {"num_labels": 1, "problem_type": "regression"},
}


@pytest.fixture
def make_sensitive_model(make_model, tokenizer):
    """Models with weights large enough that a misplaced word changes the logits."""

    def make_scaled_model(**config):
        model = make_model(tokenizer, backend="reference", **config).requires_grad_(False)
        for weight in model.parameters():
            weight.normal_(std=0.4)
        model.han.embeddings.weight.mul_(2)
        return model

    return make_scaled_model


def run_export(directory, texts):
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    documents = [
        encoding.ids for encoding in Tokenizer.from_file(str(directory / "tokenizer.json")).encode_batch(texts)
    ]
    inputs = {"ids": [token for ids in documents for token in ids], "lengths": [len(ids) for ids in documents]}
    inputs = {name: np.array(values, np.int64) for name, values in inputs.items()}
    return inputs | dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_export_matches(model, tokenizer, directory, texts):
    export_onnx(model, tokenizer, directory)
    actual = run_export(directory, texts)
    logits = model.float()(ragged=tokenizer.encode_ragged(texts)).logits.numpy()
    np.testing.assert_allclose(actual["logits"], logits, atol=1e-4, rtol=0)
    np.testing.assert_allclose(actual["scores"], model.config.spec.task.apply_activation(logits), atol=1e-4, rtol=0)

    batch = tokenizer.encode_ragged([text for text in texts if text.replace("<sssss>", "").strip()])
    expected, is_word = model(ragged=batch, output_attentions=True), actual["ids"] != MARKER_ID
    np.testing.assert_allclose(actual["word_attentions"][is_word], expected.word_attentions, atol=1e-4, rtol=0)
    np.testing.assert_allclose(actual["sentence_attentions"], expected.sentence_attentions, atol=1e-4, rtol=0)
    np.testing.assert_array_equal(np.bincount(actual["token_sentences"][is_word]), batch.sentence_lengths)
    assert not actual["word_attentions"][~is_word].any()
    assert (actual["token_sentences"][~is_word] == -1).all()


@pytest.mark.parametrize("pooling", ["attention", "mean", "max"])
@pytest.mark.parametrize(("task", "layer_counts"), [("single", (1, 1)), ("multi", (2, 1)), ("regression", (2, 3))])
def test_export_matches_pytorch(make_sensitive_model, tokenizer, tmp_path, task, layer_counts, pooling):
    model = make_sensitive_model(
        **TASKS[task], pooling=pooling, word_num_layers=layer_counts[0], sentence_num_layers=layer_counts[1]
    )
    # Where a word repeats, its states converge, and rounding decides which of them is the maximum.
    texts = [text for text in TEXTS if pooling != "max" or len(text) < 100]
    for copy_count in 1, 8:  # Few sequences run on the GRU operator, and many on the Scan.
        assert_export_matches(model, tokenizer, tmp_path, texts * copy_count)
    np.testing.assert_allclose(
        run_export(tmp_path, TEXTS)["logits"], TorchPredictor(model, tokenizer).predict_logits(TEXTS), atol=1e-4
    )
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_export_matches_across_buckets_and_oversized_document(make_sensitive_model, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_han.deployment.onnx.level._ITEMS_PER_BUCKET", 4096)
    rng, words = np.random.default_rng(0), sorted(tokenizer.get_vocab())
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(1, 300, 80)]
    assert_export_matches(make_sensitive_model(), tokenizer, tmp_path, [*texts, "Good. Bad. Dull! " * 1400, *TEXTS])


@pytest.mark.parametrize("texts", [[], [""], ["", "<sssss>"], ["good"]], ids=["none", "empty", "no-words", "one-word"])
def test_export_handles_minimal_batches(make_sensitive_model, tokenizer, tmp_path, texts):
    model = make_sensitive_model()
    export_onnx(model, tokenizer, tmp_path)
    np.testing.assert_allclose(
        run_export(tmp_path, texts)["logits"], TorchPredictor(model, tokenizer).predict_logits(texts), atol=1e-4
    )


def test_export_uses_modified_tokenizer_and_bfloat16_weights(make_sensitive_model, tokenizer, tmp_path):
    tokenizer.max_sentence_length = 3
    tokenizer.add_tokens(["zebras"])
    tokenizer.backend_tokenizer.enable_truncation(2)
    assert_export_matches(make_sensitive_model().to(torch.bfloat16), tokenizer, tmp_path, TEXTS)


def test_export_of_bundled_model_keeps_its_size_and_scores(tmp_path):
    assert main(["export", "--model", "han-imdb", "--onnx", str(tmp_path)]) == 0
    model_size = (resolve_model_path("han-imdb") / "model.safetensors").stat().st_size
    assert (tmp_path / "model.onnx").stat().st_size < 1.1 * model_size
    expected = HANPredictor.from_pretrained("han-imdb").predict_proba(TEXTS)
    np.testing.assert_allclose(run_export(tmp_path, TEXTS)["scores"], expected, atol=1e-4, rtol=0)


def test_lengths_must_sum_to_token_count(make_sensitive_model, tokenizer, tmp_path):
    export_onnx(make_sensitive_model(), tokenizer, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="cannot be reshaped"):
        session.run(None, {"ids": np.array([3, 4, 5]), "lengths": np.array([2])})


@pytest.mark.parametrize("task", TASKS)
def test_documented_example_needs_no_other_package(make_sensitive_model, tokenizer, tmp_path, run_python, task):
    model, texts = make_sensitive_model(**TASKS[task]), TEXTS * 30
    if task == "single":  # It abstains on the texts below the largest gap between scores.
        top_scores = np.sort(TorchPredictor(model, tokenizer).predict_proba(TEXTS).max(1))
        model.config.abstention_threshold = float(top_scores[np.diff(top_scores).argmax() :][:2].mean())
    export_onnx(model, tokenizer, tmp_path / "han-onnx")
    manual = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    import_filter = """
class ImportFilter:
    def find_spec(name, path=None, target=None):
        if name.split(".")[0] not in {"numpy", "onnxruntime", "tokenizers", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, ImportFilter)
"""
    labels, scores = run_python(
        f"{import_filter}\n{example}\nresult = classify_texts(texts), compute_scores(texts).tolist()", texts=texts
    )

    expected = TorchPredictor(model, tokenizer).compute_prediction(texts)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4, rtol=0)
    if task == "regression":
        assert labels == pytest.approx(expected.labels, abs=1e-4)
    else:
        assert labels == list(expected.labels)
        assert (None in labels) == (task == "single")


def test_multi_label_export_writes_default_thresholds(make_sensitive_model, tokenizer, tmp_path):
    export_onnx(make_sensitive_model(problem_type="multi_label_classification"), tokenizer, tmp_path)
    assert json.loads((tmp_path / "labels.json").read_text())["thresholds"] == [0.5, 0.5]


def test_rejected_export_writes_nothing(make_sensitive_model, tokenizer, tmp_path, monkeypatch):
    model = make_sensitive_model()
    model.save_pretrained(tmp_path / "model")
    with pytest.raises(ValueError, match="holds a model"):
        export_onnx(model, tokenizer, tmp_path / "model")
    with pytest.raises(ValueError, match="Use the model's own"):
        export_onnx(model, tokenizer.extended(["new words", "new words too"]), tmp_path / "out")
    monkeypatch.setattr(export, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="smaller vocabulary"):
        export_onnx(model, tokenizer, tmp_path / "out")
    assert not list(tmp_path.rglob("*.onnx"))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("has_earlier_export", [False, True], ids=["new", "earlier-export"])
@pytest.mark.parametrize("name", ["tokenizer.json", "labels.json", "model.onnx"])
def test_export_does_not_replace_user_file(model, tokenizer, tmp_path, name, has_earlier_export):
    if has_earlier_export:
        export_onnx(model, tokenizer, tmp_path)
    (tmp_path / name).write_text('{"mine": true}')
    expected = read_files(tmp_path)
    with pytest.raises(ValueError, match=f"did not write: {name}\\."):
        export_onnx(model, tokenizer, tmp_path)
    assert read_files(tmp_path) == expected


def test_export_does_not_replace_graph_of_another_producer(model, tokenizer, tmp_path):
    onnx.save(onnx.ModelProto(producer_name="onnx.quantize"), tmp_path / "model.onnx")
    with pytest.raises(ValueError, match=r"did not write: model\.onnx"):
        export_onnx(model, tokenizer, tmp_path)


@pytest.mark.parametrize("has_digests", [True, False], ids=["current-release", "first-release"])
def test_export_replaces_earlier_export_and_keeps_other_files(model, make_model, tokenizer, tmp_path, has_digests):
    export_onnx(make_model(tokenizer, num_labels=3), tokenizer, tmp_path)
    if not has_digests:
        network = onnx.load(tmp_path / "model.onnx")
        network.ClearField("metadata_props")
        onnx.save(network, tmp_path / "model.onnx")
    (tmp_path / "notes.txt").write_text("Mine")
    export_onnx(model, tokenizer, tmp_path)
    assert json.loads((tmp_path / "labels.json").read_text())["labels"] == ["negative", "positive"]
    assert run_export(tmp_path, ["Good."])["scores"].shape == (1, 2)
    assert (tmp_path / "notes.txt").read_text() == "Mine"


def test_export_of_half_precision_regression_with_large_targets(make_sensitive_model, tokenizer, tmp_path):
    model = make_sensitive_model(**TASKS["regression"]).half().float()
    model.classifier.weight.mul_(1e6)  # Training folds the targets' scale and mean into these, beyond float16's range.
    model.classifier.bias.fill_(3e7)
    save_model(model, tokenizer, tmp_path / "model", {})
    export_onnx(*load_model(tmp_path / "model"), tmp_path / "onnx")
    expected = TorchPredictor(model, tokenizer).predict_proba(TEXTS)
    np.testing.assert_allclose(run_export(tmp_path / "onnx", TEXTS)["scores"], expected, rtol=1e-5, equal_nan=False)
