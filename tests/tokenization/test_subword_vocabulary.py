"""Pieces and aliases, and what they must not reveal. The texts and their secrets are model-written."""

import itertools
import string

import pytest

from hf_han.tokenization import static_pieces
from hf_han.tokenization.encoder import TextEncoder
from hf_han.tokenization.rules import SPECIAL_TOKENS, build_backend
from hf_han.tokenization.rules_v1 import build_v1_backend
from hf_han.tokenization.subword_vocabulary import build_vocabulary
from hf_han.tokenization.vocabulary import list_tokens

TEXTS = [
    "The parcel is late, and tracking shows nothing.",
    "Where is the parcel? I keep waiting.",
    "My account was blocked while paying.",
    "Please close my account today.",
    "A refund arrived for shipping.",
]
TEMPLATE = "I cannot log in since Monday. My password is {} and it worked before. Could you reset it?"
ALL_TRIGRAMS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)]


def build(texts=TEXTS, max_size=100_000, backend=None, **options):
    return build_vocabulary(
        TextEncoder(backend or build_backend([*SPECIAL_TOKENS]), 100), texts, 2, max_size, **options
    )


def tokenize(vocabulary, text):
    return vocabulary.backend.encode(text).tokens


@pytest.fixture
def multilingual(monkeypatch):
    monkeypatch.setattr(static_pieces, "_MAX_MONOLINGUAL_PIECES", 0)


def test_unseen_words_are_split_into_corpus_pieces():
    vocabulary = build()
    assert tokenize(vocabulary, "parcel accounting 42 да") == ["parcel", "account", "##ing", "4", "##2", "<unk>"]
    assert vocabulary.backend.decode(vocabulary.backend.encode("accounting").ids) == "accounting"


def test_static_pieces_are_normalized_and_keep_their_order():
    pieces = ["[UNK]", "zebra", "Zebra", "##ılık", "да", "two words", "##€", "parcel"]
    indices = static_pieces.index_static_pieces(pieces)
    assert list(indices.items()) == [("zebra", 1), ("##ilik", 3), ("да", 4), ("€", 6), ("parcel", 7)]
    tokens = list_tokens(build(static_pieces=list(indices)).backend)
    assert [token for token in tokens if token in indices] == ["parcel", "zebra", "##ilik", "€"]


def test_multilingual_pieces_must_fit_the_corpus(multilingual):
    assert list_tokens(build(static_pieces=["zebra", "##count", "arce"]).backend)[-2:] == ["##count", "arce"]
    assert "zebra" not in list_tokens(build(static_pieces=["zebra"]).backend)


def test_aliases_are_last_and_map_to_their_words():
    vocabulary = build(static_pieces=["parce"], max_aliases=1000)
    ids = vocabulary.backend.encode("acount accounnt accuont parce").ids
    assert [list_tokens(vocabulary.backend)[index] for index in vocabulary.canonical_ids[ids]] == ["account"] * 3 + [
        "parce"
    ]
    size = build(static_pieces=["parce"]).backend.get_vocab_size()
    assert vocabulary.canonical_ids[:size].tolist() == [*range(size)]
    assert vocabulary.canonical_ids.max() < size <= min(ids[:3])


@pytest.mark.parametrize("max_size", [3, 4, 10, 60])
def test_max_size_counts_every_token(max_size):
    vocabulary = build(max_size=max_size, static_pieces=ALL_TRIGRAMS, max_aliases=1000)
    assert vocabulary.backend.get_vocab_size() == len(vocabulary.canonical_ids) == max_size


def test_extension_to_another_script_keeps_ids():
    base = build()
    extended = build(["Где посылка?", "Моя посылка пропала."], backend=base.backend)
    assert list_tokens(extended.backend)[: base.backend.get_vocab_size()] == list_tokens(base.backend)
    assert tokenize(extended, "посылкас") == ["посылка", "##с"]


def test_format_1_gets_whole_words_only():
    vocabulary = build(backend=build_v1_backend([*SPECIAL_TOKENS]), static_pieces=["##ing"], max_aliases=1000)
    assert len(list_tokens(vocabulary.backend)) == len(SPECIAL_TOKENS) + vocabulary.word_count
    assert tokenize(vocabulary, "parcel accounting") == ["parcel", "<unk>"]


@pytest.mark.parametrize("pieces", [[], ALL_TRIGRAMS], ids=["corpus", "static"])
@pytest.mark.parametrize(
    "templates",
    [
        [TEMPLATE.format("{0}")],
        [TEMPLATE.format("{0} or {0}a or {0}ab or {0}abc")],
        [
            TEMPLATE.format("{0}"),
            "Thanks for writing. We will look into this today.\n> My password is {0} and",
            "Never put text like password is {0} and it in a ticket",
        ],
        [TEMPLATE.format("{0}" + suffix) for suffix in ("a", "b", "c", "d")],
        ["Use {0}77a first.", "We revoked {0}78b yesterday.", "Is {0}79c still valid?"],
        ["Use {0}a-7tr4-9k first.", "We revoked {0}b-7tr4-9k yesterday.", "Is {0}c-7tr4-9k still valid?"],
    ],
    ids=["once", "variants", "quoted", "near-duplicates", "digits", "grouped-key"],
)
def test_vocabulary_does_not_depend_on_a_secret(multilingual, templates, pieces):
    first, second = (
        build([*TEXTS, *(template.format(secret) for template in templates)], static_pieces=pieces, max_aliases=100)
        for secret in ("zqxvjжzq", "jjvvqщxz")
    )
    assert list_tokens(first.backend) == list_tokens(second.backend)


def test_stem_of_independent_words_is_a_piece():
    texts = ["Use zorblats first.", "We revoked zorblated yesterday.", "Is zorblating still valid?"]
    assert "zorblat" in list_tokens(build([*TEXTS, *texts]).backend)
    assert "zorblat" not in list_tokens(build([*TEXTS, *texts[:2]]).backend)
