"""`NumbaEncoder` against the reference, `TokenizersEncoder`."""

import dataclasses
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_han.tokenization.encoder_numba import NumbaEncoder, _CharacterTable
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.tokenization.formats import FORMATS
from hf_han.tokenization.rules import ABBREVIATIONS, SPECIAL_TOKENS
from tests.tokenization.samples import FRAGMENTS, generate_texts, list_sample_pieces

TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.sampled_from(FRAGMENTS) | st.characters(), max_size=30).map("".join)
SETTINGS = settings(max_examples=150, deadline=None, derandomize=True, database=None)


pytestmark = pytest.mark.parametrize("tokenizer_format", FORMATS, ids=["v1", "v2"])


def build_encoders(texts, tokenizer_format):
    """Return both encoders. In format 1 every word of `texts` is a token, so that equal ids mean equal words."""
    words = TokenizersEncoder(tokenizer_format.build_backend([*SPECIAL_TOKENS])).count_words([texts, texts])
    tokens = list_sample_pieces(words) if tokenizer_format.version > 1 else words
    backend = tokenizer_format.build_backend([*SPECIAL_TOKENS, *tokens])
    return NumbaEncoder(backend, tokenizer_format), TokenizersEncoder(backend)


def assert_encoders_agree(texts, tokenizer_format):
    numba_encoder, reference = build_encoders(texts, tokenizer_format)
    for spans in False, True:
        np.testing.assert_equal(
            *(dataclasses.asdict(encoder.encode(texts, spans)) for encoder in (numba_encoder, reference))
        )
    chunks = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
    assert numba_encoder.count_words(chunks) == reference.count_words(chunks)


@SETTINGS
@given(st.lists(TEXTS, min_size=1, max_size=4))
def test_matches_reference_on_generated_text(tokenizer_format, texts):
    assert_encoders_agree(texts, tokenizer_format)


def test_matches_reference_on_edge_case_sequences(tokenizer_format):
    for seed in range(10):
        assert_encoders_agree(generate_texts(120, seed), tokenizer_format)


def test_matches_reference_on_unicode_sample(tokenizer_format):
    characters = [chr(code) for code in (*range(0x3100), *range(0x3100, sys.maxunicode, 97))]
    assert_encoders_agree([f"a{character} {character}. {character}" for character in characters], tokenizer_format)


def test_abbreviation_does_not_end_sentence(tokenizer_format):
    texts = [text for word in ABBREVIATIONS for text in (f"{word}. b", f"zz{word}. b")]
    for encoder in build_encoders(texts, tokenizer_format):
        assert encoder.encode(texts, False).document_lengths.tolist() == [1, 2] * len(ABBREVIATIONS)


@pytest.mark.parametrize("spans", [False, True])
def test_plain_text_is_encoded_by_the_kernels_alone(tokenizer_format, spans):
    texts = [
        "It isn’t “bad”, Dr. Lee said.<br /><br />Fish & chips at the café: 3.50!",
        "很好，下次（３．５）再来！好？",
    ]
    numba_encoder, reference = build_encoders(texts, tokenizer_format)
    numba_encoder.backend, numba_encoder._format = None, tokenizer_format._replace(clean_text=None)
    np.testing.assert_equal(
        *(dataclasses.asdict(encoder.encode(texts, spans)) for encoder in (numba_encoder, reference))
    )


def test_codes_that_another_thread_has_loaded_are_ignored(tokenizer_format):
    table, codes = _CharacterTable(tokenizer_format), np.array([ord("電")], np.uint32)
    table.load_codes(codes)
    expected = table.entries.copy()
    table.load_codes(codes)
    assert table.entries[codes].all()
    np.testing.assert_array_equal(table.entries, expected)
