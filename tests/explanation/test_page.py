"""The HTML page, in Chromium and Firefox."""

import itertools

import pytest

from hf_han.explanation import RowSource, render_page
from hf_han.model.torch_predictor import TorchPredictor

SEARCH = "[name=search]"
TEXTS = ["The film was good. I loved it!", "A bad story.", "It is too slow. The plot is dull.", "Is it great?"] * 3


@pytest.fixture
def open_page(tab, tmp_path):
    paths = (tmp_path / f"page{index}.html" for index in itertools.count())

    def render_and_open(*arguments, **options):
        (path := next(paths)).write_text(render_page(*arguments, **options), "utf-8")
        tab.goto(path.as_uri())
        tab.wait_for_text("body.loaded main")

    return render_and_open


def get_document_numbers(tab):
    return [int(text[1:]) for text in tab.get_texts("article .source")]


def get_contributions(tab, selector="article:first-child"):
    return [float(text) for text in tab.get_texts(f"{selector} data")]


def list_contributions(explanation):
    return pytest.approx([sentence.contribution for sentence in explanation.sentences], abs=0.006)


@pytest.fixture
def make_predictor(tokenizer, make_model):
    """A model with random weights whose predictions vary, and whose contributions are visible in two decimals."""

    def build_predictor(**config):
        model = make_model(tokenizer, **config)
        model.han.embeddings.weight.data.normal_()
        model.classifier.weight.data *= 100
        return TorchPredictor(model, tokenizer)

    return build_predictor


def test_page_opens_on_mistakes_and_keeps_its_state(tab, open_page, make_explanation):
    labels = ["negative", "positive"] * 150
    explanations = [make_explanation("a film", {"film": number / 100}, label) for number, label in enumerate(labels)]
    truths = labels.copy()
    truths[100], truths[201] = "positive", "negative"
    open_page(explanations, truths)
    assert tab.get_texts("#summary") == ["300 documents, 2 wrong."]
    assert get_document_numbers(tab)[:4] == [202, 101, 1, 2]
    assert tab.get_texts(".han-mistake") == ["✗ true: negative", "✗ true: positive"]
    assert tab.get_texts("#matrix button") == ["149", "1", "1", "149"]
    for selector in "#matrix", "article":
        assert tab.get_property(selector, "getBoundingClientRect().bottom < innerHeight")

    tab.click("#more")
    assert len(get_document_numbers(tab)) == 60
    tab.select_option("[name=predicted]", "negative")
    assert get_document_numbers(tab)[:3] == [101, 1, 3]
    controls_bottom = tab.get_property("#controls", "getBoundingClientRect().bottom")
    assert controls_bottom < tab.get_property("article", "getBoundingClientRect().top") < controls_bottom + 100

    tab.click("#matrix tr:nth-child(2) .error button")
    assert (get_document_numbers(tab), tab.get_texts("#shown, #more")) == ([202], ["1 of 300 documents"])
    tab.goto("about:blank")
    for expected_count, expected_selection in (1, ["negative", "positive"]), (150, ["all", "negative"]):
        tab.go_back()
        tab.wait_for_text("#shown", f"{expected_count} of 300")
        assert [
            tab.get_property(f"[name={name}]", "selectedOptions[0].text") for name in ("true", "predicted")
        ] == expected_selection
    tab.click("#clear")
    tab.select_option("[name=sort]", "least confident first")
    assert get_document_numbers(tab)[:2] == [1, 2]


def test_search_covers_every_document_and_follows_the_tokenizer(tab, open_page, make_predictor):
    texts = ["It was good."] * 40 + [
        "👍🏽 A Zombie film. It isn't good, but not bad.",
        "Two zombies, 1,000 extras. It isn&#39;t ter\u00adrible.",
        "这个房间很好。房子的时间",
        "The rap is top-notch, the rapist says. Not so bad.",
    ]
    sources = [RowSource("reviews.csv", index + 3, f"T-{index}") for index in range(len(texts))]
    open_page(make_predictor().explain(texts), sources=sources, model_name="router")
    assert tab.get_texts("h1, #model") == ["Explanations for reviews.csv", "Model: router"]
    for query, expected_indices, expected_marks in (
        ("zombie", [40, 41], ["Zombie", "zombies"]),
        ('"ZOMBIE"', [40], ["Zombie"]),
        ("good, bad", [40], ["good", "bad"]),
        ("isn’t", [40, 41], ["isn't", "isn&#39;t"]),
        ("terrible 1,000", [41], ["1,000", "ter\u00adrible"]),
        ("房间", [42], ["房间"]),
        ('"not bad"', [40], ["not bad"]),
        ("top-notch", [43], ["top-notch"]),
        ("therapist", [], []),
        ("t-7", [7], []),
        ("row 45", [42], []),
    ):
        tab.fill(SEARCH, query)
        assert tab.get_texts(".source") == [f"row {index + 3}, id T-{index}" for index in expected_indices]
        assert tab.get_texts("#shown, mark") == [f"{len(expected_indices)} of 44 documents", *expected_marks]

    tab.click("#attention summary")
    tab.fill("#words", "good, isn’t 房间 constructor")
    assert tab.get_texts("#plots h2") == ["good", "isn't", "房间", "constructor"]
    captions = (tab.get_texts(f"#plots > div:nth-of-type({number}) small") for number in (1, 2, 3))
    assert [sum(int(text.split()[0]) for text in texts) for texts in captions] == [41, 2, 1]


def test_top_words_search_and_attention_is_plotted_for_each_rating(tab, open_page, make_explanation):
    high = make_explanation("good film", {"good": 1.0}, attentions={"good": 0.92})
    low = make_explanation("not Good", {"not": 1.0}, "negative", attentions={"Good": 0.12})
    open_page([high] * 8 + [low] * 4, [10] * 8 + [2] * 4)
    assert "no mistakes are marked" in tab.get_texts("#top")[0]
    assert tab.get_texts("#matrix td:not(:empty)") == ["4", "0", "0", "8"]
    tab.click(".top-words [value=not]")
    assert get_document_numbers(tab) == [9, 10, 11, 12]
    tab.click("#attention summary")
    tab.fill("#words", "GOOD")
    assert tab.get_texts("figcaption") == ["2 4 occurrences, mean 0.12", "10 8 occurrences, mean 0.92"]
    find_nonempty_bins = """() => [...document.querySelectorAll("svg")]
        .map(svg => [...svg.querySelectorAll("rect")].findIndex(bar => bar.getBBox().height))"""
    assert tab.evaluate(find_nonempty_bins) == [2, 18]
    assert {"0%", "100%", "0.5", "1"} <= set(tab.get_texts("svg text"))
    assert tab.get_property("svg", "getBoundingClientRect().width") >= 240


def test_multi_class_mistake_is_explained_against_the_true_label(tab, open_page, make_predictor):
    predictor = make_predictor(num_labels=14)
    explanations = predictor.explain(TEXTS)
    truths = [explanation.label for explanation in explanations]
    truths[0] = predictor.classes_[predictor.predict_proba(TEXTS[:1]).argmin()]
    truths[1] = "unseen"
    open_page(explanations, truths, predictor=predictor)
    assert tab.get_texts(".han-question") == [f"Why {explanations[0].label} and not {truths[0]}?"]
    assert len(tab.get_texts("#confusions button")) == 2
    tab.select_option("[name=true]", truths[0])
    assert get_contributions(tab) == list_contributions(predictor.explain(TEXTS[0], versus=truths[0]))
    assert get_contributions(tab) != list_contributions(explanations[0])


def test_multi_label_page_explains_each_wrong_label(tab, open_page, make_predictor):
    predictor = make_predictor(num_labels=5, problem_type="multi_label_classification")
    explanations, truths = predictor.explain(TEXTS), predictor.predict(TEXTS)
    extra_label, *correct_labels = truths[2]
    missed_label = min(set(predictor.classes_) - set(truths[2]))
    truths[2] = [*correct_labels, missed_label]
    open_page(explanations, truths, predictor=predictor)
    assert (tab.get_texts("#summary"), get_document_numbers(tab)[0]) == (["12 documents, 1 wrong."], 3)
    assert tab.get_texts(".extra b") + tab.get_texts(".missed b") == [extra_label, missed_label]
    wrong_explanations = predictor.explain([TEXTS[2]] * 2, [extra_label, missed_label])
    assert get_contributions(tab) == list_contributions(max(wrong_explanations, key=lambda item: abs(item.logit)))
    tab.click("#labels [data-query^=missed]")
    assert tab.get_texts(".label-tab[aria-pressed=true]")[0].startswith(f"Why not {missed_label}?")
    assert get_contributions(tab, "article") == list_contributions(predictor.explain(TEXTS[2], missed_label))
    tab.click(".label-tab.extra")
    assert get_contributions(tab, "article") == list_contributions(predictor.explain(TEXTS[2], extra_label))


def test_regression_page_opens_on_the_largest_error(tab, open_page, make_explanation):
    explanations = [make_explanation("a b", {"a": 1.1 + index % 3}, None) for index in range(12)]
    open_page(explanations, [1, 2, 3] * 3 + [1, 2, 1])
    assert tab.get_texts("article header")[0].startswith("3.1 predicted value true: 1 off by 2.1 base")
    assert "Mean absolute error: 0.2667." in tab.get_texts("#top")[0]
    assert tab.get_texts("#matrix td:not(:empty)") == ["4", "0", "1", "0", "4", "0", "0", "0", "3"]
    tab.click("#matrix .error button")
    assert get_document_numbers(tab) == [12]


def test_long_document_shows_its_strongest_and_matching_sentences(tab, open_page, make_explanation):
    text = "\n".join(f"w{index} ." for index in range(20))
    open_page([make_explanation(text, {f"w{index}": index * (-1.0) ** index for index in range(20)})] * 2)
    tab.fill(SEARCH, "w3")
    assert get_contributions(tab) == [-3, -15, 16, -17, 18, -19]
    tab.click(".expand")
    assert " ".join(tab.get_texts("article:first-child p")) == text.replace("\n", " ")
