import numpy as np
import pyarrow as pa
import pytest

from hf_han.data import (
    DataError,
    Examples,
    ReadOptions,
    assign_splits,
    iter_chunks,
    load_corpus,
    read_corpus,
    text_store,
)

TEXTS = [f"text {row}" for row in range(1000)]
LABELS = [0] * 700 + [1] * 200 + [2] * 99 + [3]


def split_corpus(texts=TEXTS, labels=LABELS, groups=None, **options):
    return load_corpus(Examples(texts, labels, groups), options=ReadOptions(), **options)


def test_held_out_rows_are_stratified_and_no_row_is_lost():
    corpus = split_corpus()
    assert corpus.held_out
    assert np.bincount(corpus.validation.targets, minlength=4).tolist() == [70, 20, 10, 0]
    sides = (corpus.train, corpus.validation)
    rows = [row for side in sides for row in zip(side.texts.to_pylist(), side.targets.tolist(), strict=True)]
    assert sorted(rows) == sorted(zip(TEXTS, LABELS, strict=True))


def test_seed_determines_the_held_out_rows():
    first, again, other = (split_corpus(seed=seed).validation.texts.to_pylist() for seed in (1, 1, 2))
    assert first == again != other


def test_duplicates_and_groups_stay_on_one_side():
    rng = np.random.default_rng(0)
    texts = [f"text {number}" + " " * (row % 2) for row, number in enumerate(rng.integers(3000, size=1000))]
    corpus = split_corpus(texts, groups=rng.integers(400, size=1000))
    train, held_out = corpus.train, corpus.validation
    assert 90 <= len(held_out) <= 100
    assert not set(train.groups) & set(held_out.groups)
    assert not set(map(str.strip, train.texts.to_pylist())) & set(map(str.strip, held_out.texts.to_pylist()))


def generate_variants(original_count):
    """Return four consecutive variants of each of `original_count` random texts."""
    rng = np.random.default_rng(0)
    originals = [" ".join(f"w{word}" for word in rng.integers(5000, size=25)) for _ in range(original_count)]
    return [variant for text in originals for variant in (text, text.upper(), f"Fwd: {text}", f"{text} Best wishes")]


def test_near_duplicates_stay_on_one_side_and_are_counted(caplog):
    texts = generate_variants(100)
    corpus = split_corpus(texts, np.arange(400) // 4 % 2)
    assert np.unique(corpus.train.groups, return_counts=True)[1].tolist() == [4] * 90
    held_out = [texts.index(text) // 4 for text in corpus.validation.texts.to_pylist()]
    assert np.unique(held_out, return_counts=True)[1].tolist() == [4] * 10
    assert "near-duplicates of an earlier row, kept on its side of every split: 300" in caplog.text


def test_near_duplicates_join_user_groups():
    corpus = split_corpus(generate_variants(3), [0, 1] * 6, [0] * 5 + [1] * 3 + [2] * 4, validation_fraction=0)
    assert corpus.train.groups.tolist() == [0] * 8 + [1] * 4


@pytest.mark.parametrize("groups", [None, range(8)], ids=["no-groups", "fine-groups"])
def test_clusters_too_coarse_to_split_leave_no_validation(groups):
    corpus = split_corpus(generate_variants(2), [0] * 4 + [1] * 4, groups and list(groups))
    assert (len(corpus.train), corpus.validation) == (8, None)


def test_near_duplicates_across_splits(caplog):
    texts = generate_variants(3)
    corpus = split_corpus(
        [texts[0], "other"], [0, 1], test=Examples([texts[2], texts[4]], [0, 1]), unlabelled=Examples(texts[7:9])
    )
    assert corpus.unlabelled.to_pylist() == [texts[8]]
    assert "have a near-duplicate there: 1" in caplog.text


@pytest.mark.parametrize(
    ("groups", "expected"),
    [(None, [11, 12, 28, 34, 49, 53]), (np.arange(60) // 2, [2, 3, 34, 35, 52, 53])],
    ids=["rows", "groups"],
)
def test_format_1_holds_out_the_rows_of_the_first_release(groups, expected):
    texts = [f"{'text' if row % 3 else 'TEXT'} {row % 50}" + " " * (row % 4) for row in range(60)]
    raw = read_corpus(Examples(texts, [0, 1] * 30, groups), options=ReadOptions())
    assert np.flatnonzero(assign_splits(raw, 0.1, seed=0, format_version=1).held_out).tolist() == expected


def test_groups_too_coarse_to_split_are_refused():
    with pytest.raises(DataError, match="no group can be held out"):
        split_corpus(groups=LABELS)


def test_every_class_of_multi_label_data_keeps_a_training_row():
    corpus = split_corpus(labels=[["common", f"rare {row}"] if row < 800 else ["common"] for row in range(1000)])
    assert len(corpus.validation) == 100
    assert corpus.train.targets.any(axis=0).all()


def test_regression_is_held_out_across_its_range():
    held_out = split_corpus(labels=np.arange(1000) + 0.5).validation.targets
    assert np.bincount(held_out.astype(int) // 100).tolist() == [10] * 10


@pytest.mark.parametrize(("row_count", "held_out"), [(2, 0), (20, 2), (120_000, 10_000)])
def test_held_out_row_count(row_count, held_out):
    corpus = split_corpus(list(map(str, range(row_count))), [0, 1] * (row_count // 2))
    assert (len(corpus.train), corpus.held_out) == (row_count - held_out, held_out > 0)
    assert len(corpus.validation) == held_out if held_out else corpus.validation is None


def test_a_fraction_outside_the_range_is_refused():
    with pytest.raises(DataError, match=r"such as 0\.1"):
        split_corpus(validation_fraction=10)


def test_unlabelled_texts_that_are_scored_are_left_out():
    corpus = split_corpus(test=Examples(["secret"], [0]), unlabelled=Examples([*TEXTS, "secret", "fresh"]))
    assert corpus.unlabelled.to_pylist() == [*corpus.train.texts.to_pylist(), "fresh"]


def test_large_splits_are_memory_mapped(monkeypatch):
    texts, labels = [f"{row} " + "word " * 100 for row in range(10_000)], [0, 1] * 5000
    expected = split_corpus(texts, labels).train.texts.to_pylist()
    monkeypatch.setattr(text_store, "_MAX_IN_MEMORY_BYTES", 1000)
    before = pa.total_allocated_bytes()
    mapped = split_corpus(texts, labels).train.texts
    assert pa.total_allocated_bytes() - before < mapped.nbytes / 100
    for _ in range(2):
        assert [text for chunk in iter_chunks(mapped) for text in chunk.to_pylist()] == expected
