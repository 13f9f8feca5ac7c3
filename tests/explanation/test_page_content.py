"""What a page and a fragment contain, where one browser or none is enough to check it."""

import re

import numpy as np
import pytest

from hf_han import HANPredictor
from hf_han.explanation import RowSource, render_fragment, render_page
from hf_han.explanation.page.filters import PageTerms, build_filters, build_sort_orders
from hf_han.explanation.page.overview import Overview
from hf_han.explanation.page.rendering import render_rows
from hf_han.explanation.page.rows import PageRow, build_rows
from tests.browser import ChromiumTab

MARKUP = "</script></noscript><x-img/src=x/onerror=alert(1)>\"'{{7*7}}"
DESCRIBE_SENTENCES = """() => [...document.querySelectorAll("article:first-of-type .han-sentence")].map(sentence => [
    sentence.className, sentence.querySelector("p").dir, sentence.querySelector("p").textContent,
    [...sentence.querySelectorAll("data, span")].map(node => [node.className, node.textContent]),
])"""


@pytest.fixture
def open_html(page, tmp_path):
    def write_and_open(html):
        (path := tmp_path / "page.html").write_text(html, "utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector("body.loaded")
        return ChromiumTab(page)

    return write_and_open


def get_style(locator, name):
    return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


def test_script_and_template_render_the_same_sentences(page, open_html):
    text = "👍🏽 A superb cast, ½ a plot.<br />Dull zzyzxq &amp; slow. \u202biPhone فيلم رائع!\u202c \x00 The end\ud800"
    explanation = HANPredictor.from_pretrained().explain(text)
    page.set_content(render_fragment(explanation))
    expected = page.evaluate(DESCRIBE_SENTENCES)
    assert [direction for _, direction, text, _ in expected if "\u202biPhone" in text] == ["rtl"]
    assert open_html(render_page([explanation])).evaluate(DESCRIBE_SENTENCES) == expected


@pytest.mark.parametrize("inline", [False, True], ids=["page", "notebook"])
def test_the_view_switches_between_contribution_and_attention(page, open_html, make_explanation, inline):
    attentions = {"great": 0.01, "dull": 0.01, "plot": 0.98}
    explanation = make_explanation("great dull plot", {"great": 2.0, "dull": -1.1}, attentions=attentions)
    page.set_content(explanation._repr_html_() * 2) if inline else open_html(render_page([explanation]))
    great, dull, plot = page.locator("article span[title]").all()[:3]
    assert dull.get_attribute("title") == "-1.10, attention 1%"
    assert get_style(great, "backgroundColor") == "rgba(30, 144, 235, 0.6)"
    assert get_style(dull, "backgroundColor") == "rgba(240, 140, 0, 0.36)"
    assert [get_style(word, "textDecorationLine") for word in (great, dull)] == ["none", "underline"]
    page.get_by_label("Attention", exact=True).first.check()
    colors = [get_style(word, "backgroundColor") for word in (great, plot)]
    assert colors == ["rgba(165, 110, 230, 0)", "rgba(165, 110, 230, 0.6)"]
    assert page.locator("data:visible").all_inner_texts() == (["100%", "+0.90"] if inline else ["100%"])


def test_each_document_has_its_own_unknown_words_and_warning(open_html, make_explanation):
    unknown_words = ["房", "间", "zzyzx"]
    tab = open_html(
        render_page([make_explanation(text, {}, unknown_words=unknown_words) for text in ("a zzyzx film", "房 间")])
    )
    assert tab.get_texts("article .unknown") == ["zzyzx", "房", "间"]
    tab.click("#top .han-warning")
    assert tab.get_texts("article :is(.source, .han-warning)") == [
        "#2",
        "⚠ Unreliable: 2 of 2 words are unknown to the model.",
    ]


def test_markup_is_escaped(page, open_html, make_explanation):
    explanation = make_explanation(f"{MARKUP} plain", {MARKUP: 1.0}, MARKUP, classes=[MARKUP, "b"], versus=MARKUP)
    sources = [RowSource(MARKUP, 2, MARKUP)] * 10
    tab = open_html(render_page([explanation] * 10, [MARKUP] * 10, sources=sources, model_name=MARKUP))
    page.click("#attention summary")
    page.fill("#words", "plain")
    selectors = (
        "h1 bdi",
        "#model bdi",
        "#matrix [scope=row] bdi",
        ".top-words h2",
        "[name=true] :last-child",
        "figcaption bdi",
    )
    for selector in *selectors, "article strong", ".source bdi", ".han-question b", "article span[title]":
        assert tab.get_property(selector, "textContent") == MARKUP
    assert page.locator("x-img").count() == 0
    page.set_content(explanation._repr_html_())
    assert (page.inner_text("article p"), page.locator("x-img").count()) == (f"{MARKUP} plain", 0)


def test_narrow_viewport_fits_long_words_and_right_to_left_text(page, open_html, make_explanation):
    page.set_viewport_size({"width": 320, "height": 640})
    word = "x" * 300
    explanation = make_explanation(f"iPhone الفيلم رائع\n{word} b", {"iPhone": 1.0, word: 2.0}, word, classes=[word])
    open_html(render_page([explanation] * 10, [word] * 10, sources=[RowSource(word, 2, word)] * 10, model_name=word))
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    positions = [span.bounding_box()["x"] for span in page.locator("article p").first.locator("span").all()]
    assert positions[0] > positions[1] > positions[2]


def test_rows_with_other_terms_and_their_own_ranking(open_html, make_explanation):
    explanation = make_explanation("a film", {"film": 1.0}, versus="negative")
    rows = [
        PageRow(explanation, "positive", "negative", error, RowSource(file, 7), note=f"suspicion {error}")
        for error, file in ((0.2, "a.csv"), (0.9, "b.csv"))
    ]
    tab = open_html(render_rows(rows, "Label audit", terms=PageTerms("given", "suggested", "suspect")))
    assert tab.get_texts("h1, #summary") == ["Label audit for a.csv, b.csv", "2 documents, 2 suspect."]
    assert tab.get_texts("article header")[0] == "positive ✗ given: negative suspicion 0.9 b.csv, row 7"
    assert tab.get_texts("#filters label")[2].startswith("Suggested")


def test_matrix_of_many_labels_keeps_the_most_confused(make_explanation):
    classes = [f"class{index}" for index in range(30)]
    pairs = [(label, label) for label in classes] + [
        (classes[index], classes[index + 1]) for index in range(29) for _ in range(index)
    ]
    explanations = [make_explanation("a", {}, predicted, classes=classes) for _, predicted in pairs]
    rows = build_rows(explanations, [true_label for true_label, _ in pairs], None)
    matrix = Overview(rows, build_filters(rows, PageTerms()), PageTerms()).build_matrix()
    assert (sorted(matrix.columns), matrix.label_count) == (classes[20:], 30)
    assert [cell.row_count for cell in matrix.rows["class28"][:3]] == [1, 28, 0]


def test_abstention_is_neither_correct_nor_wrong(make_explanation):
    explanations = [make_explanation("a", {}, predicted=predicted) for predicted in (None, "positive")]
    html = render_page(explanations, ["negative"] * 2)
    assert "2 documents, 1 wrong, 1 abstained." in html
    assert "<strong><bdi>(no answer)</bdi></strong>" in html
    assert "100.0% correct where the model answers." in render_page(explanations, ["positive"] * 2)
    assert "labels are not the model" not in render_page(explanations[:1], ["negative"])
    status_filter = build_filters(build_rows(explanations, ["negative"] * 2, None), PageTerms())["status"]
    assert status_filter.list_names() == [["abstained"], ["wrong"]]


def test_abstentions_are_the_least_confident(make_explanation):
    explanations = [make_explanation("a", {}, predicted=predicted) for predicted in ("positive", None)]
    explanations[0].logit, explanations[1].logit = 1.0, -2.0  # With many classes, the top score can be far below 0.5.
    assert build_sort_orders(build_rows(explanations, None, None), PageTerms())[-1].indices == [1, 0]


def test_page_of_only_empty_texts():
    assert "2 documents, 2 blank." in render_page(HANPredictor.from_pretrained().explain(["", ""]), ["negative"] * 2)


def test_page_takes_under_10_bytes_per_word_and_shows_some_rows_without_scripts(make_explanation):
    rng = np.random.default_rng(0)
    weights = {f"word{index}": rng.normal() for index in range(5000)}
    words = np.array(list(weights))
    texts = ["\n".join(map(" ".join, words[rng.integers(len(words), size=(12, 24))])) for _ in range(200)]
    small, large = (render_page([make_explanation(text, weights) for text in texts[:count]]) for count in (100, 200))
    assert len(large) - len(small) < 10 * 100 * 12 * 24
    assert re.search("<noscript>(.*)</noscript>", large, re.DOTALL)[1].count("<article>") == 17
