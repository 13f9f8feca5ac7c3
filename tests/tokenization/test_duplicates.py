"""Near-duplicate clusters. The texts are random pseudo-words."""

import os
import string
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hf_han.tokenization import minhash
from hf_han.tokenization.duplicates import cluster_duplicates, label_components

SCRIPTS = {  # The alphabet, the word length and the word separator.
    "latin": (string.ascii_lowercase, 5, " "),
    "cyrillic": ("".join(map(chr, range(0x430, 0x450))), 5, " "),
    "thai": ("".join(map(chr, range(0xE01, 0xE2F))), 5, ""),
    "chinese": ("".join(map(chr, range(0x4E00, 0x5600))), 2, ""),
}
DISCLAIMER = (
    "This message and its attachments are confidential and meant only for the addressee. If it reached you in error, "
    "delete it and notify the sender. Any other use or distribution is prohibited, and we accept no liability for it."
)


def generate_words(rng, count, script="latin"):
    alphabet, length, _ = SCRIPTS[script]
    return ["".join(characters) for characters in rng.choice(list(alphabet), (count, length)).tolist()]


def generate_texts(text_count, word_count):
    rng = np.random.default_rng(0)
    return [" ".join(generate_words(rng, word_count)) for _ in range(text_count)]


def replace_words(rng, words, count, script="latin"):
    replacements = dict(zip(rng.choice(len(words), count, False), generate_words(rng, count, script), strict=True))
    return [replacements.get(index, word) for index, word in enumerate(words)]


@pytest.mark.parametrize(
    "texts",
    [
        ["Hi there", "HI  THERE!", "hi\u00a0there", "hithere", "\uff28\uff49 there"],
        ["Straße, café", "STRASSE cafe\u0301"],
        ["kırık şişe", "KIRIK ŞİŞE"],
        ["房间很好。", "房 间 很 好"],
        ["", " \n"],
    ],
    ids=["ascii", "german", "turkish", "chinese", "blank"],
)
def test_case_spacing_and_punctuation_are_ignored(texts):
    clusters = cluster_duplicates([":)", ":(", "\ud800x", *texts])
    assert clusters.copy_ids.tolist() == clusters.ids.tolist() == [0, 1, 2, *[3] * len(texts)]


@pytest.mark.parametrize("word_count", [12, 40, 1000])
@pytest.mark.parametrize("script", SCRIPTS)
def test_edited_copies_join_their_original(script, word_count):
    rng, separator, texts = np.random.default_rng(0), SCRIPTS[script][2], []
    for _ in range(20):
        words = generate_words(rng, word_count, script)
        edited = replace_words(rng, words, word_count // 12, script)
        texts += map(separator.join, [words, edited, ["Re:", *words], [*words, "Sent from my phone"]])
    assert cluster_duplicates(texts).ids.tolist() == (np.arange(80) // 4 * 4).tolist()


def test_large_families_of_variants_are_not_boilerplate():
    rng = np.random.default_rng(0)
    originals = [generate_words(rng, 40) for _ in range(3)]
    texts = [" ".join(replace_words(rng, words, 1)) for words in originals for _ in range(60)]
    assert cluster_duplicates(texts).ids.tolist() == [0] * 60 + [60] * 60 + [120] * 60


@pytest.mark.parametrize("template", ["{} " + DISCLAIMER, DISCLAIMER + " {}", DISCLAIMER + " {} " + DISCLAIMER.upper()])
def test_boilerplate_neither_joins_nor_separates_texts(template):
    bodies = generate_texts(100, 10)
    ids = cluster_duplicates([*map(template.format, bodies), *bodies[:10]]).ids
    assert ids.tolist() == [*range(100), *range(10)]


def test_gradual_changes_do_not_chain():
    words = generate_words(np.random.default_rng(0), 1000)
    ids = cluster_duplicates([" ".join(words[start : start + 40]) for start in range(0, 960, 5)]).ids
    assert 2 <= np.bincount(ids).max() <= 20


def test_short_requests_from_templates_form_small_clusters():
    verbs = "check", "change", "cancel", "confirm", "freeze", "renew", "replace", "update"
    nouns = "card", "order", "booking", "transfer", "account", "plan", "limit", "address"
    endings = "", "today", "please", "right now", "on the app", "from abroad"
    texts = [f"How do I {verb} my {noun} {ending}?" for verb in verbs for noun in nouns for ending in endings]
    assert np.bincount(cluster_duplicates(texts).ids).max() <= 32


def test_distinct_very_short_texts_stay_apart():
    assert cluster_duplicates(list(map(str, range(5000)))).ids.tolist() == list(range(5000))
    assert len(cluster_duplicates([]).ids) == 0


def test_signatures_do_not_depend_on_chunks_or_container(monkeypatch):
    texts = [f"{text} {DISCLAIMER}" for text in generate_texts(60, 10)]
    expected = minhash.compute_signatures(texts)
    monkeypatch.setattr(minhash, "_CHARACTERS_PER_CHUNK", 700)
    np.testing.assert_equal(minhash.compute_signatures(pa.chunked_array([texts[:7], texts[7:]])), expected)


def test_signatures_do_not_depend_on_the_process():
    texts = [f"{text} {DISCLAIMER}" for text in generate_texts(30, 10)]
    code = (
        "import sys; from hf_han.tokenization.minhash import compute_signatures;"
        "print([array.tolist() for array in compute_signatures(sys.argv[1:])])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *texts], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert output.decode().strip() == str([array.tolist() for array in minhash.compute_signatures(texts)])


@pytest.mark.parametrize("edge_count", [0, 100, 300, 1000])
def test_label_components_matches_scipy(edge_count):
    left, right = np.random.default_rng(0).integers(500, size=(2, edge_count))
    _, expected = connected_components(coo_array((np.ones(edge_count), (left, right)), (500, 500)), directed=False)
    np.testing.assert_equal(np.unique(label_components(500, left, right), return_inverse=True)[1], expected)
