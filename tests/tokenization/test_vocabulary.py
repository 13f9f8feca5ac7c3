"""What must stay out of a published vocabulary. The texts and their secrets are model-written."""

import itertools

import numpy as np
import pytest

from hf_han.tokenization import vocabulary
from hf_han.tokenization.duplicates import cluster_duplicates
from hf_han.tokenization.encoder import TextEncoder
from hf_han.tokenization.rules import SPECIAL_TOKENS, build_backend

ORIGINAL = "I cannot log in since Monday. My password is zorblat and it worked before. Could you reset the account?"
OTHER_TEXTS = ["The parcel is late again.", "Where is the parcel that I ordered?"]


def build_vocabulary(texts, min_count=2, format_version=2):
    encoder, texts = TextEncoder(build_backend([*SPECIAL_TOKENS]), 100), [*texts, *OTHER_TEXTS]
    clusters = cluster_duplicates(texts) if format_version > 1 else None
    words = set(vocabulary.select_words(encoder, texts, min_count, clusters))
    assert min_count > 2 or "parcel" in words
    return words


def embed_in_distinct_texts(phrase):
    return [f"Please charge {phrase} once more.", f"We blocked {phrase} yesterday, as requested."]


@pytest.mark.parametrize(
    ("identifier", "groups"),
    [
        ("4000567891230007", "4000567891230007"),
        ("493817", "493817"),
        ("key_7d1c9b3a5e", "key_7d1c9b3a5e"),
        ("x7k2p9q4", "x7k2p9q4"),
        ("4000 5678 9123 0007", "4000 5678 9123 0007"),
        ("4000-5678-9123-0007", "4000 5678 9123 0007"),
        ("(555) 010-0142", "555 010 0142"),
        ("555.010.0142", "555.010.0142"),
        ("+1 555 0142", "555 0142"),
        ("qzvx-7tr4-wkpl", "qzvx 7tr4 wkpl"),
        ("a7f3 9c2e", "a7f3 9c2e"),
        ("٥٥٥ ٠١٤٢", "٥٥٥ ٠١٤٢"),
    ],
    ids=ascii,
)
def test_identifiers_are_excluded_even_with_two_sources(identifier, groups):
    texts = embed_in_distinct_texts(identifier)
    assert set(groups.split()) <= build_vocabulary(texts, format_version=1)
    assert not set(groups.split()) & build_vocabulary(texts)


def test_identifier_is_excluded_however_many_texts_contain_it():
    assert not {"4000", "5678"} & build_vocabulary([f"x{index} 4000 5678 y{index}" for index in range(50)])


@pytest.mark.parametrize("phrase", ["1999", "3.5", "1,000", "mp3", "windows10", "covid - 19", "10 / 10", "w1 w2 w3"])
def test_short_numbers_and_product_names_are_kept(phrase):
    assert set(phrase.split()) <= build_vocabulary(embed_in_distinct_texts(phrase))


@pytest.mark.parametrize(
    "reply",
    [
        f"We have now done so; try again in an hour or call our desk. You wrote: {ORIGINAL}",
        "Never send this to anyone by mail.\n> password is\n> zorblat\nWe have reset it.",
        "Never send this to anyone by mail.\n| My password\n| is zorblat\n| and it\nWe have reset it.",
        'You said "zorblat and it worked before", but our logs show no such session.',
        "Our logs show no such session. MY PASSWORD IS ZORBLAT AND nothing else helps.",
        ORIGINAL.replace("is zorblat and", "was zorblat but"),
    ],
    ids=["whole", "marked", "wrapped", "first-word", "upper-case", "near-duplicate"],
)
def test_quoted_word_has_one_source(reply):
    for texts in itertools.permutations([ORIGINAL, reply]):
        assert "zorblat" not in build_vocabulary(texts)
        assert "zorblat" in build_vocabulary([*texts, "Is zorblat a product of yours?"])


@pytest.mark.parametrize("sentence", ["Password: zorblat.", "It is zorblat.", "Zorblat is my password."])
def test_quoted_short_sentence_has_one_source(sentence):
    texts = [f"Hello, I am locked out. {sentence} Help!", f"We will look into it, but you wrote: {sentence} Change it."]
    assert "zorblat" not in build_vocabulary(texts)


def test_quotations_of_different_passages_have_one_source(monkeypatch):
    monkeypatch.setattr(vocabulary, "CHARACTERS_PER_CHUNK", 100)
    first, second = "my old password was zorblat until last week", "please never mention zorblat to anyone else"
    texts = [f"Hello, {first}. Also, {second}.", f"Thanks for saying that {first}!", f"Agreed: {second} at all."]
    for permutation in itertools.permutations(texts):
        assert "zorblat" not in build_vocabulary(permutation)


def test_quotation_in_unspaced_script_has_one_source():
    assert "鑫" not in build_vocabulary(
        ["我的密码提示是小鑫的生日。请帮忙。", "客服已经处理完毕，您提到提示是小鑫的生日，建议修改。"]
    )


def test_min_count_ignores_quotations():
    texts = [ORIGINAL, f"Re: {ORIGINAL}", "Is zorblat a product of yours?"]
    assert "zorblat" not in build_vocabulary(texts, min_count=3)
    assert "zorblat" in build_vocabulary([*texts, "Zorblat sounds odd."], min_count=3)


def test_many_near_duplicates_have_one_source():
    assert "zorblat" not in build_vocabulary([f"{ORIGINAL} Ticket {index}" for index in range(300)])


def test_keywords_of_overlapping_templated_texts_are_kept():
    rng = np.random.default_rng(0)
    fillers = [
        "We arrived on a Friday.",
        "The hall was half empty.",
        "It has a short interval.",
        "A taxi took us back.",
    ]
    keywords = ["superb", "tedious", "moving", "clumsy"]
    texts = [
        " ".join(rng.permutation([*rng.choice(fillers, 3), f"The music was {keyword} tonight."]))
        for keyword in keywords * 30
    ]
    assert set(keywords) <= build_vocabulary(texts)


def test_words_of_a_common_template_are_kept():
    assert {"film", "wonderful"} <= build_vocabulary([f"The film was wonderful. {index}" for index in range(30)])
