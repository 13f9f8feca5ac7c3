import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from hf_han.core.escaping import escape_control_characters
from hf_han.core.labels import LabelSet
from hf_han.explanation import TopWord, print_explanation, print_top_words, render_fragment, render_page, top_words
from hf_han.explanation.error_analysis import bin_values, compute_errors, group_labels, match_true_labels
from hf_han.explanation.highlights import highlight_sentences
from hf_han.explanation.json_output import iter_json_chunks

CONTROL_CHARACTERS = "\x1b[8m\x9b1m\x07\u202e"


def capture_output(function, value, **options):
    console = Console(file=io.StringIO(), width=100, **options)
    function(value, console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    "text", ["", " \n ", " A great film.<br /><br />Awful\tend 👍🏽\r\n", "e\u0301\u0323 \ud800\x00 İ. b"]
)
def test_segments_cover_text_exactly_once(trained_predictor, text):
    explanation = trained_predictor.explain(text)
    segments = [segment for sentence in highlight_sentences(explanation) for segment in sentence.segments]
    assert "".join(segment.text for segment in segments) == escape_control_characters(text).replace("<br />", " " * 6)
    assert render_page([explanation]).encode()


@pytest.mark.parametrize("sentence_count", [0, 1, 256, 600])
def test_json_chunks_join_to_the_whole_record(trained_predictor, sentence_count):
    explanation = trained_predictor.explain("The acting was great ]}. " * sentence_count)
    assert "".join(iter_json_chunks(explanation)) == json.dumps(explanation.to_dict())


def test_long_document_prints_one_aligned_table(make_explanation):
    explanation = make_explanation("\n".join(f"s{index} good" for index in range(600)), {"good": 1.0})
    lines = capture_output(print_explanation, explanation, color_system=None).splitlines()
    assert [line.split()[2] for line in lines[2:602]] == [f"s{index}" for index in range(600)]
    assert {line.index("s") for line in lines[2:602]} == {lines[1].index("Sentence")}


@pytest.mark.parametrize("view", ["json", "terminal"])
def test_long_document_needs_no_object_per_word(make_explanation, view, monkeypatch):
    monkeypatch.setattr("hf_han.explanation.terminal._SEGMENTS_PER_CHUNK", 256)
    monkeypatch.setattr("hf_han.explanation.json_output._SENTENCES_PER_CHUNK", 8)
    monkeypatch.setattr("hf_han.explanation.highlights._ROWS_PER_CHUNK", 256)
    word_count = 400 * 50
    explanation = make_explanation("\n".join(["good " * 49 + "end"] * 400), {"good": 1.0})
    console = Console(quiet=True)
    monkeypatch.setattr(console, "print", lambda *_, **__: None)
    tracemalloc.start()
    try:
        print_explanation(explanation, console) if view == "terminal" else sum(map(len, iter_json_chunks(explanation)))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 60 * word_count  # A few arrays. One `str` alone takes over 40 bytes.


def test_terminal_output_without_colour(make_explanation):
    explanation = make_explanation("A great cast\nbut a dull plot", {"great": 1.5, "cast": 0.5, "dull": -0.5})
    lines = [
        " ".join(line.split())
        for line in capture_output(print_explanation, explanation, color_system=None).splitlines()
    ]
    assert lines == [
        "positive score 0.818 (base +0.00, sentences +1.50, logit +1.50)",
        "Contribution Attention Sentence",
        "+2.00 50% A great cast",
        "-0.50 50% but a dull plot",
        "Supports the label: great +1.50",
        "Speaks against it: dull -0.50",
    ]


@pytest.mark.parametrize(
    "word", ["great", "房间很干净", "x" * 200, "👍🏽" * 50], ids=["latin", "wide", "long", "emoji"]
)
def test_terminal_wraps_sentences_within_their_column(make_explanation, word):
    text = f"{word} but dull " * 20 + "end"
    output = capture_output(print_explanation, make_explanation(text, {word: 1.0}), color_system=None)
    lines = output.partition("Supports")[0].splitlines()[2:]
    assert 90 < max(map(cell_len, lines)) <= 100
    assert all(line.startswith(" " * 25) for line in lines[1:])
    assert "".join(line[25:] for line in lines).replace(" ", "") == text.replace(" ", "")
    assert word != "great" or " ".join(line[25:] for line in lines).split() == text.split()


def test_terminal_shows_versus_and_unknown_words_but_no_direction_marks(make_explanation):
    words = ["\u202bفيلم", "رائع\u202c"]
    explanation = make_explanation(
        " ".join(words), {words[0]: 1.0, words[1]: -2.0}, unknown_words=words, versus="negative"
    )
    lines = capture_output(print_explanation, explanation, color_system=None).splitlines()
    assert "score 0.269 against negative alone" in lines[0]
    assert lines[1] == "Unreliable: 2 of 2 words are unknown to the model."
    assert lines[3].endswith("  فيلم رائع")
    assert [line.partition(":")[0] for line in lines[4:]] == ["For positive", "For negative"]


def test_views_import_no_template_engine_until_html_is_rendered():
    script = "import sys, hf_han.cli.explain; print(sorted({'jinja2', 'gradio', 'pyarrow'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("iPhone هاتف رائع جدا\n123 .\nSent from here", [True, True, False]),
        ("مرحبا is how they greet you\n123\nשלום עולם", [False, False, True]),
        ("It is a long English sentence.\n\u200fWindows 11 Pro جيد", [False, True]),
    ],
    ids=["mostly-rtl", "mostly-ltr", "explicit-mark"],
)
def test_direction_follows_most_words(make_explanation, text, expected):
    assert [sentence.is_rtl for sentence in highlight_sentences(make_explanation(text, {}))] == expected


def test_opening_direction_mark_stays_with_its_sentence(trained_predictor):
    sentences = highlight_sentences(trained_predictor.explain("It was great. \u202bفيلم رائع\u202c"))
    texts = ["".join(segment.text for segment in sentence.segments) for sentence in sentences]
    assert texts == ["It was great. ", "\u202bفيلم رائع\u202c"]


def test_terminal_highlights_words_and_underlines_negative_contributions(make_explanation):
    explanation = make_explanation("great but dull", {"great": 2.0, "dull": -2.0})
    output = capture_output(print_explanation, explanation, color_system="256", force_terminal=True, no_color=False)
    assert "48;5;39mgreat\x1b[0m but \x1b[4;38;5;16;48;5;208mdull" in output


def test_terminal_escapes_markup_and_control_characters(make_explanation):
    word = f"[red]:smile:{CONTROL_CHARACTERS}"
    explanation = make_explanation(f"{word} plain", {word: 1.0}, word, classes=[word], predicted=[word, "[/x]"])
    for function, value, expected_count in (
        (print_explanation, explanation, 4),
        (print_top_words, top_words([explanation]), 2),
    ):
        output = capture_output(function, value, color_system=None)
        assert output.count("[red]:smile:␛[8m�1m␇") == expected_count
        assert not set(output) & set("\x1b\x9b\x07\u202e")


def test_top_words_balance_frequency_and_contribution(make_explanation):
    weights = {"the": 0.2, "Great": 1.0, "great": 1.0, "fluke": 1.5, "dull": -1.0}
    texts = ["the " * 10 + word for word in ["Great", "great"] * 4 + ["fluke", "dull"]]
    explanations = [make_explanation(text, weights) for text in texts]
    explanations.append(make_explanation("so dull", {"dull": 1.0}, "negative"))
    assert top_words(explanations, 3) == {
        "negative": [TopWord("dull", 1, 1.0)],
        "positive": [TopWord("great", 8, 1.0), TopWord("fluke", 1, 1.5)],
    }
    values = [make_explanation(text, weights, None) for text in texts]
    assert top_words(values, 1) == {"higher": [TopWord("great", 8, 1.0)], "lower": [TopWord("dull", 1, -1.0)]}


@pytest.mark.parametrize(
    ("truths", "expected"),
    [
        (["negative", "negative", "Positive "], [False, True, False]),
        (np.array([0, 0, 1]), [False, True, False]),
        (["negative", "neutral", "positive"], [False, True, False]),
        ([None, float("nan"), "negative"], [None, None, True]),
        ([1, 7, 10], [None] * 3),
    ],
    ids=["names", "positions", "unseen-label", "missing", "ratings"],
)
def test_single_label_errors(make_explanation, truths, expected):
    explanations = [make_explanation("a", {}, label) for label in ("negative", "positive", "positive")]
    errors = compute_errors(explanations, match_true_labels(truths, explanations[0].label_set))
    assert [None if error is None else error > 0 for error in errors] == expected


@pytest.mark.parametrize(("labels", "expected"), [([1, 2], ["0", "1"]), ([0, 1], ["0", "1"]), ([1], ["1"])])
def test_true_labels_follow_overlapping_renames(labels, expected):
    label_set = LabelSet("single", (1, 2)).rename_classes({"1": "0", "2": "1"})
    assert match_true_labels(labels, label_set) == expected


def test_multi_label_and_regression_errors(make_explanation):
    multi_label = [make_explanation("a", {}, "x", classes=["x", "y"], predicted=["x", "y"])] * 3
    true_labels = match_true_labels([("y", "x"), "x", []], multi_label[0].label_set)
    assert [error > 0 for error in compute_errors(multi_label, true_labels)] == [False, True, True]
    assert compute_errors([make_explanation("a", {"a": 3.0}, None)] * 3, [5, "2.5", "1e999"]) == [2.0, 0.5, None]


def test_groups_sort_numerically_and_bin_continuous_values():
    names, groups = group_labels([10, "2", None, 1])
    assert (names, groups) == (["1", "2", "10", "(missing)"], [2, 1, 3, 0])
    names, groups = group_labels([number / 4 for number in range(60)])
    assert (names[:2], np.bincount(groups).tolist()) == (["below 2.5", "2.5 to 4.9"], [10] * 6)


def test_predictions_share_the_bins_of_the_true_values():
    names, columns = bin_values([[1.0, 2.0, 5.0, None], [-3.0, 3.4, 3.6, "(blank)"]], 0)
    assert (names, columns) == (["1", "2", "5"], [["1", "2", "5", None], ["1", "2", "5", "(blank)"]])
    names, [_, predictions] = bin_values([[1e6 + value for value in range(61)], [0.0, 1e6 + 10, 2e6]], 0)
    assert predictions == ["below 1000010", "1000010 to 1000020", "from 1000050"]


def test_render_page_validates_document_and_label_counts(make_explanation):
    with pytest.raises(ValueError, match="no documents"):
        render_page([])
    with pytest.raises(ValueError, match="2 true labels for 1 documents"):
        render_page([make_explanation("a", {})], ["x", "y"])


def test_heading_shows_an_abstention(make_explanation):
    assert "score 0.500, abstained" in render_fragment(make_explanation("So so.", {}, predicted=None))
    assert "abstained" not in render_fragment(make_explanation("So so.", {}))
