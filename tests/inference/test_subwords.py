"""Explanations and warnings of a model whose tokenizer splits words."""

import warnings

import numpy as np
import pytest

from hf_han import HANTokenizer
from hf_han.inference.explanation import ExplanationArrays
from hf_han.inference.word_merging import merge_pieces
from hf_han.model.torch_predictor import TorchPredictor


def test_merging_sums_pieces_across_a_split_sentence():
    spans = np.array([[0, 1], [2, 4], [4, 5], [5, 6], [7, 8], [0, 1]])
    tokens = ExplanationArrays(
        spans,
        np.array([0.5, 0.25, 0.25, 0.5, 0.5, 1]),
        np.arange(6.0),
        np.array([3, 2, 1]),
        np.array([0.8, 0.2, 1]),
        np.arange(6) == 3,
    )
    words, document_lengths = merge_pieces(tokens, np.array([2, 1]), np.array([0, 0, 1, 1, 0, 0], bool))
    assert words.spans.tolist() == [[0, 1], [2, 6], [7, 8], [0, 1]]
    assert words.is_unknown.tolist() == [False, True, False, False]
    assert words.word_contributions.tolist() == [0, 6, 4, 5]
    assert (words.sentence_lengths.tolist(), document_lengths.tolist()) == ([2, 1, 1], [2, 1])
    assert words.word_attentions == pytest.approx([4 / 9, 5 / 9, 1, 1])
    assert words.sentence_attentions == pytest.approx([0.9, 0.1, 1])


@pytest.mark.parametrize("max_sentence_length", [1, 3, 100])
def test_explanation_shows_whole_words(tokenizer, make_model, max_sentence_length):
    tokenizer = HANTokenizer(max_sentence_length, tokenizer_object=tokenizer.backend_tokenizer)
    text = "The film was <b>wonderfully</b> slow… It isn&#39;t dullish"
    assert len(tokenizer.tokenize("wonderfully")) > 1
    explanation = TorchPredictor(make_model(tokenizer), tokenizer).explain(["", text])[1]
    words = [word for sentence in explanation.sentences for word in sentence.words]
    assert " ".join(word.text for word in words) == "The film was wonderfully slow … It isn&#39;t dullish"
    assert explanation.arrays.is_unknown[:5].tolist() == [False, False, False, True, False]
    assert explanation.base + sum(word.contribution for word in words) == pytest.approx(explanation.logit)
    assert sum(sentence.attention for sentence in explanation.sentences) == pytest.approx(1)
    for sentence in explanation.sentences:
        assert sum(word.attention for word in sentence.words) == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    ["Ceci est un tout autre texte", "Это совсем другой текст", "the film was muy aburrida " * 10],
    ids=["language", "script", "many-split-words"],
)
def test_warns_of_another_language(tokenizer, make_model, text):
    with pytest.warns(UserWarning, match="unknown to the model"):
        TorchPredictor(make_model(tokenizer), tokenizer).predict([text])


def test_does_not_warn_of_a_long_word_or_split_syllables(tokenizer, make_model):
    tokenizer = tokenizer.extended(["영화 좋다 정말", "좋다 그 영화"])
    predictor = TorchPredictor(make_model(tokenizer), tokenizer)
    with warnings.catch_warnings(action="error"):
        for texts in ["The film was incomprehensible"], ["좋영화 영화다"], ["", " "]:
            assert len(predictor.predict(texts)) == len(texts)
