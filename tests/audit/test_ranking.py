"""The ranking, the conflicts and the explanations of an audit in Python."""

from dataclasses import replace

import numpy as np
import pytest

from hf_han.audit import audit_labels, fold_models
from hf_han.audit.attribution import explain_rows
from hf_han.core.errors import DataError
from hf_han.training.initialization import linear_models

LONG_TEXT = "The coach of the league saw a goal in each match, and " + " ".join(f"note{index}" for index in range(40))


def run_audit(texts, labels, **options):
    return audit_labels(texts, labels, **{"vectors": "svd", "verbose": False} | options)


def explain_indices(audit, indices):
    indices = np.array(indices)
    return explain_rows(audit.models, indices, audit.rows.get_texts(indices), audit.rows.split.targets)


def test_wrong_labels_rank_first_with_the_true_label_suggested(case):
    rows = case.audit.ranking.to_pylist()
    assert sorted(row["index"] for row in rows[:3]) == case.wrong_indices
    assert sorted(case.audit.suspect_indices[:3]) == case.wrong_indices
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert {row["index"]: (row["text"], row["label"]) for row in rows} == dict(
        enumerate(zip(case.texts, case.given_labels, strict=True))
    )
    for row in rows[:3]:
        expected = case.true_labels[row["index"]]
        assert row["suggested_label"] == (pytest.approx(expected, abs=45) if isinstance(expected, float) else expected)


def test_explanations_decompose_the_scores_of_the_ranking(case):
    audit, rows = case.audit, case.audit.ranking.to_pylist()[:3]
    for row, [explanation, *_] in zip(rows, explain_indices(audit, [row["index"] for row in rows]), strict=True):
        assert explanation.predicted == pytest.approx(row["suggested_label"])
        # The base is computed as a remainder, so it equals the bias only if the contributions are exact.
        members = audit.models.members[audit.models.folds[row["index"]]]
        biases = audit.models.stack.combine_logits([member.bias for member in members])
        if explanation.score is None:
            expected_base = audit.models.objective.compute_scores(biases)[0]
        else:
            label_set = explanation.label_set
            expected_base = biases[label_set.get_index(explanation.label)]
            if explanation.versus is None:
                assert max(explanation.score, 1 - explanation.score) == pytest.approx(row["score"], abs=1e-5)
            else:
                assert (explanation.label, explanation.versus) == (row["suggested_label"], row["label"])
                expected_base -= biases[label_set.get_index(explanation.versus)]
        assert explanation.base == pytest.approx(expected_base, abs=1e-3)


@pytest.mark.parametrize("sample_words", [10**6, 1_500], ids=["all-rows", "sample"])
def test_copies_of_a_wrong_label_are_no_evidence_for_it(make_documents, monkeypatch, sample_words):
    monkeypatch.setattr(linear_models, "_MAX_SAMPLE_WORDS", sample_words)
    texts, labels = make_documents()
    copies = [f"{LONG_TEXT} w{index}" for index in range(6)]
    audit = run_audit([*texts, *copies], [*labels, *["food"] * 6])
    assert set(range(150, 156)) <= set(audit.suspect_indices.tolist())
    assert not len(audit.conflicts)
    [[explanation]] = explain_indices(audit, [150])
    words = sorted(explanation.sentences[0].words, key=lambda word: -word.contribution)
    assert (explanation.label, explanation.versus) == ("sport", "food")
    assert {word.text for word in words[:4]} == {"coach", "league", "goal", "match"}


def test_rows_of_a_group_share_a_fold(make_documents):
    groups = np.arange(150) // 10
    folds = run_audit(*make_documents(), groups=groups).models.folds.reshape(15, 10)
    assert (folds == folds[:, :1]).all() and len(np.unique(folds)) == 5


@pytest.mark.parametrize(
    ("task", "label", "agreeing_label", "other_label"),
    [
        ("single", "sport", "Sport ", "food"),
        ("multi", ["sport"], ["sport"], ["food", "sport"]),
        ("regression", 1000.1, "1000.1", 1200),
    ],
)
def test_conflicts_list_near_duplicates_whose_labels_disagree(make_documents, task, label, agreeing_label, other_label):
    texts, labels = make_documents(90, task)
    texts += ["", LONG_TEXT, f"{LONG_TEXT} Thanks!", "A late goal won the match.", "a late goal won the match"]
    audit = run_audit(texts, [*labels, label, label, other_label, label, agreeing_label], task=task)
    actual = {row["index"]: (row["group"], row["label"]) for row in audit.conflicts.to_pylist()}
    assert actual == {91: (1, label), 92: (1, other_label)}  # The blank text keeps its index.


def test_an_extreme_value_does_not_distort_other_predictions(make_documents):
    texts, values = make_documents(task="regression")
    rows = run_audit(texts, [1e7, *values[1:]]).ranking.to_pylist()
    assert (rows[0]["index"], rows[0]["label"]) == (0, 1e7)
    assert rows[1]["score"] < 150


def test_a_page_without_findings_shows_the_highest_scores(case):
    scores = replace(case.audit.row_scores, is_suspect=np.zeros(len(case.texts), bool))
    page = replace(case.audit, row_scores=scores, conflict_groups=[]).render_page(2)
    assert "240 rows: 0 suspect" in page
    assert page.count("<article>") == 2


def test_refusals_name_the_cause(make_documents, monkeypatch):
    texts, labels = make_documents()
    with pytest.raises(DataError, match=r"at least 10 rows.* has 9, where near-duplicates"):
        run_audit(texts[:9] * 3, labels[:9] * 3)
    with pytest.raises(ValueError, match="cannot use vectors='word2vec'"):
        run_audit(texts, labels, vectors="word2vec")
    monkeypatch.setattr(fold_models, "MAX_CLASSES", 2)
    with pytest.raises(DataError, match="has 3 classes, and an audit takes at most 2"):
        run_audit(texts, labels)
