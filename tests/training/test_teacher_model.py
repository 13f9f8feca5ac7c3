"""`teacher_model`, with a tiny BERT that the fixture trains on the synthetic topics."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

from hf_han import HANPredictor
from hf_han.cli import main
from hf_han.deployment.hub.card import build_model_card
from hf_han.deployment.hub.metadata import select_public_metadata
from hf_han.inference.model_files import read_metadata
from hf_han.training import train
from hf_han.training.sampler import BatchSampler
from hf_han.training.teacher_model import ensemble, transformer
from hf_han.training.teacher_model.loading import load_text_model
from hf_han.training.teacher_model.windows import cut_windows

CLASSES = ["sport", "food", "space"]  # Not in the order that a run sorts them in.


@pytest.fixture(scope="module")
def teachers(tmp_path_factory, make_documents):
    """A directory with a `classifier`, its `encoder`, and a classifier with `random` weights."""
    directory, (texts, labels) = tmp_path_factory.mktemp("teachers"), make_documents(600, seed=9)
    backend = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]", "[CLS]"]))
    backend.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", model_max_length=48)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(
        vocab_size=len(tokenizer), max_position_embeddings=48, id2label=dict(enumerate(CLASSES)), **sizes
    )
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0
    model = BertForSequenceClassification(config)
    model.save_pretrained(directory / "random")
    optimizer, targets = torch.optim.Adam(model.parameters(), 5e-3), torch.tensor([*map(CLASSES.index, labels)])
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    for rows in torch.arange(600).repeat(15).split(60):
        optimizer.zero_grad()
        model(**{name: tensor[rows] for name, tensor in inputs.items()}, labels=targets[rows]).loss.backward()
        optimizer.step()
    model.save_pretrained(directory / "classifier")
    model.bert.save_pretrained(directory / "encoder")
    for name in "classifier", "encoder", "random":
        tokenizer.save_pretrained(directory / name)
    return directory


@pytest.fixture
def read_texts(monkeypatch):
    """Every text that a transformer reads."""
    texts, compute_outputs = [], transformer.WindowedTransformer.compute_outputs

    def record_texts(model, chunk):
        outputs = compute_outputs(model, chunk)
        texts.extend(chunk)
        return outputs

    monkeypatch.setattr(transformer.WindowedTransformer, "compute_outputs", record_texts)
    return texts


def test_killed_run_without_labels_repeats_no_score(teachers, make_documents, read_texts, tmp_path, monkeypatch):
    pd.DataFrame({"text": make_documents(300)[0]}).to_csv(tmp_path / "texts.csv", index=False)
    pd.DataFrame(dict(zip(["text", "label"], make_documents(90, seed=1), strict=True))).to_csv(tmp_path / "test.csv")
    command = (
        f"train --unlabelled {tmp_path}/texts.csv --test {tmp_path}/test.csv --output-dir {tmp_path}/model".split()
    )
    command += ["--teacher-model", str(teachers / "classifier"), "--epochs", "2", "--word-hidden-size", "8"]
    monkeypatch.setattr(transformer, "_CHARACTERS_PER_BATCH_TOKEN", 2)
    forward_windows = transformer.TransformerClassifier.forward_windows

    def interrupt_midway(model, windows):
        if len(read_texts) > 100:
            raise KeyboardInterrupt
        return forward_windows(model, windows)

    with monkeypatch.context() as patch:
        patch.setattr(transformer.TransformerClassifier, "forward_windows", interrupt_midway)
        assert main(command) == 130
    assert 100 < len(read_texts) < 300
    assert main(command) == 0
    assert len(read_texts) == len(set(read_texts)) > 600
    assert not (tmp_path / "model" / "hf-han-checkpoints").exists()

    predictor, metadata = HANPredictor.from_pretrained(tmp_path / "model"), read_metadata(tmp_path / "model")
    assert predictor.classes_.tolist() == CLASSES
    comparison = metadata["metrics.json"]["teacher"]
    assert min(comparison[key] for key in ("teacher_score", "student_score", "agreement")) > 0.95
    assert comparison["speed_up"] > 0
    assert "validation" not in metadata["metrics.json"]
    card = str(build_model_card(predictor, 1, "org/name", select_public_metadata(metadata), []))
    assert f"Agreement with the teacher: {comparison['agreement']:.4f}" in card
    assert str(teachers) not in card + json.dumps(metadata)


@pytest.mark.parametrize(("name", "is_tuned"), [("classifier", False), ("encoder", False), ("encoder", True)])
def test_teacher_beats_few_labels(teachers, name, is_tuned, make_classifier, make_documents, monkeypatch, capsys):
    monkeypatch.setattr(ensemble, "can_tune", lambda _: is_tuned)
    (texts, labels), test = make_documents(24), make_documents(seed=2)
    classifier = make_classifier(teacher_model=teachers / name, verbose=True)
    classifier.fit(texts, labels, unlabelled=make_documents(200, seed=1)[0], validation=make_documents(30, seed=3))
    assert ("Validation prefers the" in capsys.readouterr().err) == is_tuned
    assert classifier.metrics_["teacher"]["rows"] == 30
    assert classifier.score(*test) > max(0.97, make_classifier().fit(texts, labels).score(*test))


def test_useless_teacher_changes_nothing(teachers, make_classifier, make_documents, read_texts):
    (texts, labels), unlabelled = make_documents(90), make_documents(50, seed=1)[0]
    expected, actual = (
        make_classifier(teacher_model=teacher).fit(texts, labels, unlabelled=unlabelled).predict_proba(unlabelled)
        for teacher in (None, teachers / "random")
    )
    np.testing.assert_array_equal(actual, expected)
    assert set(read_texts) == set(texts)


@pytest.mark.parametrize("task", ["multi", "regression"])
def test_han_teaches_its_task(task, make_classifier, make_documents, tmp_path):
    teacher, test = make_classifier(task=task).fit(*make_documents(task=task)), make_documents(100, task, seed=2)
    teacher.save_pretrained(tmp_path)
    student = make_classifier(teacher_model=tmp_path).fit(make_documents(300, task, seed=1)[0])
    assert student.task_ == task
    assert teacher.score(*test) > 0.75
    assert student.score(test[0], teacher.predict(test[0])) > 0.95


def test_long_text_is_read_whole(teachers):
    model = load_text_model(str(teachers / "classifier"), False, "cpu")[0]
    texts = ["w1 w2 " * 20 + "soup oven w3 " * 100, "", "goal match w4"]
    windows, text_indices, _ = model.split_texts(texts)
    assert "".join(windows) == "".join(texts)
    assert max(len(model.tokenizer(window).input_ids) for window in windows) <= 48
    assert text_indices[-2:].tolist() == [1, 2]
    outputs = model.compute_outputs(texts)
    assert [CLASSES[index] for index in outputs[[0, 2]].argmax(1)] == ["food", "sport"]
    np.testing.assert_allclose(outputs[2:], model.compute_outputs(texts[2:]), atol=1e-5)


def test_encoder_gets_its_pooling_and_prompt(teachers, tmp_path):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(str(teachers / "encoder"), local_files_only=True, prompts={"query": "w7 w8 "})
    reference[1] = type(reference[1])(16, "cls")
    reference.save(str(tmp_path / "configured"), create_model_card=False)
    actual = load_text_model(str(tmp_path / "configured"), False, "cpu")[0].compute_outputs(["goal w1"])
    np.testing.assert_allclose(actual, reference.encode(["goal w1"], prompt_name="query"), atol=1e-5)

    directory = shutil.copytree(teachers / "encoder", tmp_path / "described")
    (directory / "README.md").write_text('Start each text with "query: ".')
    assert load_text_model(str(directory), False, "cpu")[0].prompt == "query: "


@pytest.mark.parametrize("name", ["classifier", "encoder"])
def test_repo_code_runs_only_if_trusted(teachers, name, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    directory, marker = shutil.copytree(teachers / name, tmp_path / f"custom_{name}"), tmp_path / "marker"
    (directory / "custom.py").write_text(
        f"import transformers as t\nopen({str(marker)!r}, 'w').close()\n"
        "class Config(t.BertConfig):\n    pass\n"
        "class Body(t.BertModel):\n    config_class = Config\n"
        "class Head(t.BertForSequenceClassification):\n    config_class = Config\n"
    )
    classes = {
        "AutoConfig": "custom.Config",
        "AutoModel": "custom.Body",
        "AutoModelForSequenceClassification": "custom.Head",
    }
    config = json.loads((directory / "config.json").read_text()) | {"auto_map": classes}
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(OSError, match="then pass trust_remote_code=True"):
        load_text_model(str(directory), False, "cpu")
    assert not marker.exists()
    assert len(load_text_model(str(directory), True, "cpu")[0].compute_outputs(["goal"])) == 1
    assert marker.exists()


def test_unusable_teacher_is_refused(teachers, make_classifier, make_documents, tmp_path):
    texts, labels = make_documents(30)
    with pytest.raises(ValueError, match="is an encoder, which has no classes"):
        make_classifier(teacher_model=teachers / "encoder").fit(texts)
    with pytest.raises(OSError, match=r"Cannot load teacher_model=.*not a directory"):
        make_classifier(teacher_model=tmp_path / "absent").fit(texts, labels)


def test_windows_are_parts_of_their_texts(tokenizer):
    texts = [
        " ".join(f"The film {index} was very good." for index in range(30)),
        "A bad story with an awful cast",
        "No",
    ]
    windows, indices = cut_windows(tokenizer.get_encoder(), pa.chunked_array([texts], pa.large_string()))
    *sentences, part = windows.to_pylist()
    assert indices.tolist() == [0] * len(sentences) + [1]
    assert len(sentences) > 4
    assert " ".join(sentences) == texts[0]
    assert f" {part} " in f" {texts[1]} " != f" {part} "


def test_windows_are_weighted_by_length_and_read_out_of_fold_features(
    teachers, make_classifier, make_documents, monkeypatch
):
    setups, run_stages = [], train.run_training_stages
    monkeypatch.setattr(train, "run_training_stages", lambda setup, _: setups.append(setup) or run_stages(setup))
    texts, labels = make_documents(24)
    make_classifier(teacher_model=teachers / "encoder", epochs=1).fit(
        texts, labels, unlabelled=make_documents(200, seed=1)[0], validation=make_documents(30, seed=3)
    )
    windows, data = setups[0].corpus.windows, setups[0].linear_models.training_data
    assert 0.3 < np.median(np.bincount(windows.source_rows, windows.row_weights)) <= 1
    source_classes = setups[0].corpus.train.targets[windows.source_rows]
    assert (windows.targets == source_classes).mean() > 0.7

    sampler = BatchSampler(data, setups[0].options)
    batches = [sampler.build_batch(0, step) for step in range(len(sampler))]
    assert sum(batch.is_distillation for batch in batches) == 6
    for batch in (batch for batch in batches if batch.is_distillation):
        fold_targets = data.pseudo_targets[data.folds[windows.source_rows] == batch.fold]
        assert np.isin(batch.targets, fold_targets).all()
