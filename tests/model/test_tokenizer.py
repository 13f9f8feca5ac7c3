"""Sentences, words, the vocabulary and the Hugging Face interface. All texts are model-written."""

import copy
import dataclasses
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from tokenizers import normalizers
from transformers import DataCollatorWithPadding

from hf_han import HANTokenizer
from hf_han.core import texts
from hf_han.model import nested_layout
from hf_han.tokenization import encoder, vocabulary
from hf_han.tokenization.encoder_numba import NumbaEncoder
from hf_han.tokenization.rules import SPECIAL_TOKENS

TEXTS = ["The film was good. I loved it!", "Bad.", "It is slow, and the film is great. Very good. Bad."]


@pytest.fixture(params=["numba", "tokenizers"])
def implementation(request, monkeypatch):
    monkeypatch.setattr(encoder, "_MIN_CHARACTERS_FOR_NUMBA", 0 if request.param == "numba" else np.inf)


@pytest.fixture
def force_numba(monkeypatch):
    monkeypatch.setattr(encoder, "_MIN_CHARACTERS_FOR_NUMBA", 0)


def format_segmentation(tokenizer, text):
    """Return the source span of each word, with " | " between sentences."""
    encoding, is_continuation = tokenizer(text, return_offsets_mapping=True), tokenizer.get_encoder().is_continuation
    return " | ".join(
        "".join(
            " " * (not is_continuation[token_id]) + text[start:end]
            for token_id, (start, end) in zip(ids, spans, strict=True)
        )[1:]
        for ids, spans in zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
    )


def list_vocabulary(tokenizer):
    return tokenizer.convert_ids_to_tokens(range(len(tokenizer)))


def assert_batches_equal(actual, expected):
    np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One. Two! Three? Four", "One . | Two ! | Three ? | Four"),
        ("Wait... what?! No", "Wait . . . | what ? ! | No"),
        ('He said "Go." (She went.) Fine', 'He said " Go . " | ( She went . ) | Fine'),
        (
            "Dr. Gray met J. K. Lee, e.g. here. So did I. Yes",
            "Dr . Gray met J . K . Lee , e . g . here . | So did I . | Yes",
        ),
        ("I don't. It’s 3.5 or 1,000. Ok", "I don't . | It’s 3.5 or 1,000 . | Ok"),
        ("a<br /><br />b<BR>c", "a | b | c"),
        ("hard\nwrapped\r\nlines\r\n \r\nnext\u2029last", "hard wrapped lines | next | last"),
        ("<sssss> one . <sssss> <sssss> two<sssss>", "one . | two"),
        ("房间很好。服务差！「はい。」ok", "房 间 很 好 。 | 服 务 差 ！ | 「 は い 。 」 | ok"),
        ("यह अच्छा है। ठीक", "यह अच्छा है । | ठीक"),
        ("Cafe\u0301 \u1112\u1161\u11ab. Ole\u0301", "Cafe\u0301 \u1112\u1161\u11ab . | Ole\u0301"),
        ("ok👍🏽👩\u200d👧🇫🇷🇩🇪", "ok 👍🏽 👩\u200d👧 🇫🇷 🇩🇪"),
        ("İstanbul \ud800 a\0b", "İstanbul \ud800 a b"),
    ],
    ids=lambda value: ascii(value)[1:16],
)
def test_sentence_and_word_segmentation(tokenizer, implementation, text, expected):
    assert format_segmentation(tokenizer, text) == expected


@pytest.mark.parametrize("text", ["", " \n\n ", "<br /><sssss>"])
def test_empty_text_encodes_to_unk(tokenizer, implementation, text):
    batch = tokenizer.encode_ragged(["good", text, "bad"], spans=True)
    assert batch.document_lengths.tolist() == [1, 1, 1]
    assert (batch.ids[1], batch.spans[1].tolist()) == (tokenizer.unk_token_id, [0, 0])


def test_long_sentence_is_split_without_dropping_words(tokenizer, implementation):
    assert tokenizer.encode_ragged(["good " * 250]).sentence_lengths.tolist() == [100, 100, 50]


@pytest.mark.parametrize(
    ("character", "word_count"), [("ж", 2000), (".", 200_000), (" ", 1), ("<", 200_000), ("\n", 1)]
)
def test_repeated_character_word_count(tokenizer, implementation, character, word_count):
    assert len(tokenizer.encode_ragged([character * 200_000]).ids) == word_count


def test_literal_pad_token_is_text_after_copy_and_reload(tokenizer, implementation, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    for variant in tokenizer, copy.deepcopy(tokenizer), HANTokenizer.from_pretrained(tmp_path):
        assert variant("good <pad> film")["input_ids"] == tokenizer("good < pad > film")["input_ids"]


def test_vocabulary_requires_two_texts_and_sorts_by_count(implementation):
    corpus = ["b a c c secret secret", "B a  c c Secret secret\r\n", "", "c b A. d", "d <sssss> c", "<sssss>"]
    assert list_vocabulary(HANTokenizer.from_corpus(corpus))[:9] == [*SPECIAL_TOKENS, "c", "a", "b", "d", "##a", "##b"]
    assert list_vocabulary(HANTokenizer.from_corpus(corpus, min_count=3))[3:5] == ["c", "##c"]
    assert list_vocabulary(HANTokenizer.from_corpus(corpus, max_size=5))[3:] == ["c", "a"]
    assert len(HANTokenizer.from_corpus([])) == 3


def test_extended_preserves_existing_ids(tokenizer, implementation):
    before = list_vocabulary(tokenizer)
    extended = tokenizer.extended(["A good zebra", "The zebra, the yak"])
    assert list_vocabulary(extended) == [*before, "zebra"]
    assert extended("zebra")["input_ids"] == [[len(before)]]
    assert list_vocabulary(tokenizer) == before


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.large_string()], ids=str)
def test_chunked_arrow_input_matches_list_input(implementation, arrow_type, monkeypatch):
    corpus = [f"Word{index % 40} and wörd{index % 7}. Text {index}" for index in range(200)]
    from_list = HANTokenizer.from_corpus(corpus)
    expected = from_list.encode_ragged(corpus, spans=True)
    for module in encoder, vocabulary:
        monkeypatch.setattr(module, "CHARACTERS_PER_CHUNK", 300)
    array = pa.chunked_array([pa.array(["x", *corpus[:90]], arrow_type)[1:], [], corpus[90:]], arrow_type)
    assert list_vocabulary(HANTokenizer.from_corpus(array)) == list_vocabulary(from_list)
    assert_batches_equal(from_list.encode_ragged(array, spans=True), expected)


def test_modified_tokenizer_falls_back_from_numba(tokenizer, force_numba):
    assert isinstance(tokenizer.get_encoder().select_implementation(0), NumbaEncoder)
    changed = copy.deepcopy(tokenizer)
    assert changed("GOOD")["input_ids"] == tokenizer("good")["input_ids"]
    changed.backend_tokenizer.normalizer = normalizers.NFC()
    assert changed("GOOD")["input_ids"] == [[tokenizer.unk_token_id]]
    tokenizer.add_tokens(["sci-fi"])
    assert tokenizer("sci-fi")["input_ids"] == [[len(tokenizer) - 1]]


def test_pickle_excludes_encoder_cache(tokenizer, force_numba):
    before = pickle.dumps(tokenizer)
    expected = tokenizer.encode_ragged(TEXTS)
    assert pickle.dumps(tokenizer) == before
    assert_batches_equal(pickle.loads(before).encode_ragged(TEXTS), expected)


def test_options_and_rules_round_trip(tokenizer, force_numba, tmp_path):
    HANTokenizer(3, tokenizer_object=tokenizer.backend_tokenizer).save_pretrained(tmp_path)
    loaded = HANTokenizer.from_pretrained(tmp_path)
    assert format_segmentation(loaded, TEXTS[0]) == "The film was | good . | I loved it | !"
    assert isinstance(loaded.get_encoder().select_implementation(0), NumbaEncoder)


def test_flat_methods_emit_markers_and_do_not_persist_truncation(tokenizer, implementation):
    assert tokenizer.tokenize("Good. Bad") == ["good", ".", "<sssss>", "bad"]
    assert len(tokenizer.encode(TEXTS[0], truncation=True, max_length=2)) == 2
    assert len(tokenizer.encode_ragged(TEXTS[:1]).ids) == 9


def test_padding(tokenizer):
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt", return_offsets_mapping=True, return_length=True)
    assert batch["input_ids"].shape == (3, 3, 10)
    assert batch["attention_mask"].sum(2).tolist() == [[5, 4, 0], [2, 0, 0], [10, 3, 2]]
    assert torch.equal(batch["input_ids"] != 0, batch["attention_mask"] == 1)
    assert torch.equal(batch["offset_mapping"][..., 1] != 0, batch["attention_mask"] == 1)
    assert batch["length"].tolist() == [9, 2, 15]
    assert tokenizer(TEXTS, padding=True)["input_ids"] == batch["input_ids"].tolist()
    assert tokenizer(TEXTS, padding=True, pad_to_multiple_of=8, return_tensors="np")["input_ids"].shape == (3, 8, 16)
    assert tokenizer(TEXTS[0], return_tensors="pt")["input_ids"].shape == (1, 2, 100)
    assert tokenizer([], padding=True)["input_ids"] == []


def test_max_length_padding_has_fixed_shape(tokenizer):
    for batch in ["Bad."], ["! " * 20], ["good " * 20]:
        encoded = tokenizer(batch, padding="max_length", truncation=True, max_length=8, return_tensors="pt")
        assert encoded["input_ids"].shape == (1, 8, 8)


@pytest.mark.parametrize(
    ("pair", "options", "expected"),
    [
        (None, {"truncation": True}, "the film was good . <sssss> i loved it !"),
        (None, {"truncation": True, "max_length": 6}, "the film was good . <sssss> i"),
        ("very bad", {}, "the film was good . <sssss> i loved it ! <sssss> very bad"),
        ("", {"truncation": True, "max_length": 2}, "the film"),
        ("very bad", {"truncation": True, "max_length": 5}, "the film was <sssss> very bad"),
        ("a very bad story", {"truncation": True, "max_length": 4}, "the film <sssss> a very"),
        ("a very bad story", {"truncation": "only_first", "max_length": 5}, "the <sssss> a very bad story"),
        (
            "a bad",
            {"truncation": "only_second", "max_length": 10},
            "the film was good . <sssss> i loved it ! <sssss> a",
        ),
    ],
)
def test_truncation_and_pairs(tokenizer, pair, options, expected):
    assert tokenizer.decode(tokenizer(TEXTS[0], pair, **options)["input_ids"]) == expected
    batch = tokenizer([TEXTS[0]] * 2, None if pair is None else [pair] * 2, padding=True, **options)
    assert tokenizer.batch_decode(batch["input_ids"]) == [expected] * 2


def test_left_truncation(tokenizer):
    tokenizer.truncation_side = "left"
    assert tokenizer.decode(tokenizer(TEXTS[0], max_length=5)["input_ids"]) == ". <sssss> i loved it !"


def test_token_types_and_special_tokens_mask(tokenizer):
    options = {"return_token_type_ids": True, "return_special_tokens_mask": True}
    batch = tokenizer(["Bad. Very bad", ""], ["good", "good"], padding=True, **options)
    assert batch["token_type_ids"] == [[[0, 0], [0, 0], [1, 0]], [[1, 0], [0, 0], [0, 0]]]
    assert batch["special_tokens_mask"] == [[[0, 0], [0, 0], [0, 1]], [[0, 1], [1, 1], [1, 1]]]
    rows = [tokenizer(text, **options) for text in TEXTS]
    assert rows[1]["token_type_ids"] == [[0, 0]]
    assert tokenizer.pad(rows) == tokenizer(TEXTS, padding=True, **options)


def test_left_padding_keeps_logits(tokenizer, make_model):
    model, right = make_model(tokenizer), tokenizer(TEXTS, padding=True, return_tensors="pt")
    left = tokenizer(TEXTS, padding=True, padding_side="left", return_tensors="pt")
    assert torch.equal(left["attention_mask"].sum(2), torch.tensor([[0, 5, 4], [0, 0, 2], [10, 3, 2]]))
    assert torch.equal(left["attention_mask"], left["attention_mask"].sort().values)
    torch.testing.assert_close(model(**left).logits, model(**right).logits)
    tokenizer.padding_side = "left"
    torch.testing.assert_close(dict(DataCollatorWithPadding(tokenizer)([*map(tokenizer, TEXTS)])), dict(left))


def test_added_special_tokens_stay_whole_after_reload(tokenizer, implementation, tmp_path):
    first_id = len(tokenizer)
    tokenizer.add_special_tokens({"mask_token": "[MASK]", "additional_special_tokens": ["<Title>"]})
    tokenizer.save_pretrained(tmp_path)
    for variant in tokenizer, HANTokenizer.from_pretrained(tmp_path):
        [ids] = variant("<Title> good [MASK] <pad>")["input_ids"]
        assert {ids[0], ids[2]} == {first_id, first_id + 1}
        assert (ids[2], variant.pad_token_id in ids) == (variant.mask_token_id, False)
        assert variant.decode(ids[:3], skip_special_tokens=True) == "good"


def test_train_new_from_iterator_builds_a_new_vocabulary(tokenizer):
    corpus = ["A zebra ran. The yak slept.", "The zebra and a yak."]
    tokenizer.max_sentence_length = 7
    for iterator in iter(corpus), iter([corpus[:1], corpus[1:]]):
        trained = tokenizer.train_new_from_iterator(iterator, vocab_size=20)
        assert trained.get_vocab() == HANTokenizer.from_corpus(corpus, max_size=20).get_vocab()
        assert trained.decode(trained("The yak. A zebra")["input_ids"]) == "the yak . <sssss> a zebra"
        assert trained.max_sentence_length == 7


def test_decode(tokenizer):
    ids = tokenizer(TEXTS[:2], padding=True, return_tensors="pt")["input_ids"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == ["the film was good . i loved it !", "bad ."]
    assert tokenizer.decode(ids[1]) == "bad ."
    assert tokenizer.decode(ids[0, 0]) == "the film was good ."


@pytest.mark.parametrize(
    "convert", [list, lambda rows: [*map(np.array, rows)], lambda rows: [*map(torch.tensor, rows)]]
)
def test_default_collator_matches_call_padding(tokenizer, convert):
    rows = [{name: convert(value) for name, value in tokenizer(text).items()} | {"label": 1} for text in TEXTS]
    expected = tokenizer(TEXTS, padding=True, return_tensors="pt")
    torch.testing.assert_close(
        dict(DataCollatorWithPadding(tokenizer)(rows)), {**expected, "labels": torch.ones(3).long()}
    )


def test_pad_is_idempotent(tokenizer):
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    torch.testing.assert_close(dict(tokenizer.pad(batch)), dict(batch))
    torch.testing.assert_close(dict(tokenizer.pad({"input_ids": batch["input_ids"]})), dict(batch))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tokenizer: tokenizer(["good", None]), "Text 1 is NoneType"),
        (lambda tokenizer: tokenizer.encode_ragged("good"), "one string"),
        (lambda tokenizer: tokenizer.encode_ragged(pa.array([1, 2])), "int64"),
        (lambda tokenizer: tokenizer(["good", "x" * 1001]), "Text 1 has 1,001 characters"),
        (lambda tokenizer: tokenizer(["a", "b", "c! " * 300], padding=True), "1,800 elements"),
        (lambda tokenizer: tokenizer("! " * 401), "401 sentences"),
        (lambda tokenizer: tokenizer(["a", "b"], ["c"]), "text_pair"),
        (lambda tokenizer: tokenizer("a", max_length=0), "at least 1"),
        (lambda tokenizer: tokenizer("a", "b c d", truncation="only_first", max_length=2), "only_first"),
        (lambda tokenizer: tokenizer(["a"], is_split_into_words=True), "is_split_into_words"),
        (lambda tokenizer: tokenizer("a", split_special_tokens=False), "only as an attribute"),
        (lambda tokenizer: tokenizer("a", padding=True, padding_side="top"), "padding_side must be"),
        (lambda tokenizer: tokenizer.train_new_from_iterator([], 9, new_special_tokens=["<x>"]), "new_special_tokens"),
        (lambda tokenizer: tokenizer.pad([{"input_ids": [3, 4]}]), "list of sentences"),
    ],
)
def test_invalid_input_error_messages(tokenizer, monkeypatch, call, message):
    monkeypatch.setattr(texts, "MAX_CHARACTERS", 1000)
    monkeypatch.setattr(encoder, "MAX_SENTENCES", 400)
    monkeypatch.setattr(nested_layout, "MAX_PADDED_ELEMENTS", 1000)
    with pytest.raises(ValueError, match=message):
        call(tokenizer)
