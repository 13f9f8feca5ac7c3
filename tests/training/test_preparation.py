import pickle
import string

import numpy as np
import pandas as pd
import pytest

from hf_han.data import Examples
from hf_han.training.corpus import Sources
from hf_han.training.inputs import read_inputs
from hf_han.training.options import Options
from hf_han.training.preparation import prepare_training


def prepare_setup(sources):
    return prepare_training(read_inputs(sources, Options()))


def test_linear_features_are_out_of_fold(monkeypatch):
    monkeypatch.setattr("hf_han.training.teachers.stacking._PENALTY", 1e6)  # Or the stack would drop every member.
    words = ["".join(letters) for letters in np.random.default_rng(0).choice(list(string.ascii_lowercase), (400, 8))]
    texts, groups = [f"{words[index // 2]} filler {index}" for index in range(800)], np.arange(800) // 2
    setup = prepare_setup(Sources(Examples(texts, groups % 2, groups)))
    features, folds = setup.linear_models.features, setup.linear_models.training_data.folds
    train, validation = setup.corpus.train, setup.corpus.validation

    def compute_accuracy(weights, split, row_mask=slice(None)):
        first_words = split.documents.ids[split.documents.sentence_offsets[:-1]]
        return ((weights[first_words] @ features.readout).argmax(1) == split.targets)[row_mask].mean()

    assert compute_accuracy(features.training_weights, train) > 0.98
    assert compute_accuracy(features.refit_weights, validation) > 0.95
    assert compute_accuracy(features.training_weights, validation) < 0.7
    out_of_fold = enumerate(features.out_of_fold_weights)
    assert np.mean([compute_accuracy(weights, train, folds == fold) for fold, weights in out_of_fold]) < 0.65


def test_rows_keep_their_text_and_row_number(make_documents, tmp_path):
    (texts, labels), unlabelled = make_documents(60), make_documents(20, seed=1)[0]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "data.csv", index=False)
    corpus = prepare_setup(Sources(tmp_path / "data.csv", unlabelled=Examples(unlabelled))).corpus
    for tokenized in corpus.train, corpus.validation:
        expected = [texts[row_number - 2] for row_number in tokenized.split.row_numbers]  # Row 1 is the header.
        assert tokenized.split.texts.to_pylist() == expected
        np.testing.assert_array_equal(tokenized.documents.ids, corpus.tokenizer.encode_ragged(expected).ids)
    assert corpus.unlabelled_texts.to_pylist() == unlabelled


def test_broadcast_setup_has_no_texts(make_documents):
    splits = [make_documents(60, seed=seed) for seed in range(3)]
    sources = Sources(Examples(*splits[0]), test=Examples(*splits[1]), unlabelled=Examples(splits[2][0]))
    setup = prepare_setup(sources)
    complete, broadcast = pickle.dumps(setup), pickle.dumps(setup.drop_texts())
    texts = [text.encode() for texts, _ in splits for text in texts]
    assert all(text in complete for text in texts)
    assert not any(text in broadcast for text in texts)


@pytest.mark.parametrize("group_count", [2, 7, 40])
def test_groups_share_a_fold(group_count, make_documents):
    groups = np.arange(120) % group_count
    setup = prepare_setup(Sources(Examples(*make_documents(120), groups), Examples(*make_documents(9, seed=1))))
    assert len(set(zip(groups, setup.plan.folds, strict=True))) == group_count
