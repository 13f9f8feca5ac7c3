"""The demo, served on loopback and used through Chromium and Firefox."""

import re

import pytest

from hf_han.cli import main
from hf_han.core.task import Task
from hf_han.explanation.highlights import format_heading
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.serving.demo import MAX_CHARACTERS, launch_demo

gradio = pytest.importorskip("gradio")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:gradio")

EXAMPLE = "The film was good. 这个房间很干净也很安静。"


@pytest.fixture
def launched_demos(monkeypatch):
    """The apps that `launch_demo` serves, each on a free port."""
    original_launch, demos = gradio.Blocks.launch, []

    def check_and_launch(blocks, **options):
        assert (options["server_name"], options["share"], blocks.analytics_enabled) == ("127.0.0.1", False, False)
        original_launch(blocks, **options)
        demos.append(blocks)

    monkeypatch.setattr(gradio.Blocks, "launch", check_and_launch)
    monkeypatch.setattr(gradio.Blocks, "block_thread", lambda _: None)
    yield demos
    for demo in demos:
        demo.close()


def test_demo_of_the_bundled_model(page, launched_demos):
    expect.set_options(timeout=30_000)
    assert main(["demo"]) == 0
    page.goto(launched_demos[0].local_url)
    expect(page.get_by_text("English film review")).to_be_visible()
    title, sentences, alert = map(page.locator, (".han header strong", ".han article p", "p[role=alert]"))
    button = page.get_by_role("button", name="Explain", exact=True)
    button.click()
    expect(alert).to_have_text("Type or paste a text first, or choose an example.")

    page.get_by_role("button", name="I wanted to like this").click()
    expect(title).to_have_text("negative")
    expect(sentences.last).to_have_text("Save your money.")
    expect(page.get_by_test_id("negative-confidence-set")).to_contain_text(re.compile(r"(9\d|100)%"))
    page.get_by_label("Label to explain").click()
    page.get_by_role("option", name="positive").click()
    expect(title).to_have_text("positive")
    expect(page.locator(".han p .negative", has_text="bored")).to_have_css("text-decoration-line", "underline")
    page.get_by_label("Attention", exact=True).check()
    expect(page.locator(".han data:visible").first).to_contain_text("%")

    markup = "<img src=x onerror=alert(1)> ${alert(1)} {{value}} `great` $$x$$"
    for text, locator, expected in (markup, sentences.first, markup), ("a" * (MAX_CHARACTERS + 1), alert, "100,001"):
        page.get_by_label("Text", exact=True).fill(text)
        button.click()
        expect(locator).to_contain_text(expected)
    expect(page.locator(".han, [data-testid$=confidence-set]")).to_have_count(0)


@pytest.mark.filterwarnings("ignore:.*unknown to the model")
@pytest.mark.parametrize("task", list(Task))
def test_demo_for_each_task(tab, launched_demos, tokenizer, make_model, task):
    label_count = 1 if task is Task.REGRESSION else 3
    predictor = TorchPredictor(make_model(tokenizer, problem_type=task.problem_type, num_labels=label_count), tokenizer)
    tab.goto(launch_demo(predictor, examples=[EXAMPLE]).local_url)
    tab.wait_for_text(".gallery-item", EXAMPLE)
    tab.click(".gallery-item")
    tab.wait_for_text(".han-warning", "12 of 17 words are unknown")
    explanation = predictor.explain(EXAMPLE)
    assert tab.get_texts(".han header :is(strong, strong + bdi)") == list(format_heading(explanation))
    if task is Task.REGRESSION:
        assert tab.get_texts("[data-testid=label-output-value]") == [f"{explanation.value:.6g}"]
    else:
        assert f"{explanation.score:.0%}" in tab.get_texts(f"[data-testid={explanation.label}-confidence-set]")[0]
    if task is Task.SINGLE:
        versus = min(set(predictor.classes_) - {explanation.label})
        tab.click("[aria-label='Compared with']")
        tab.wait_for_text(f"[role=option][aria-label={versus}]")
        tab.click(f"[role=option][aria-label={versus}]")
        tab.wait_for_text(".han-question", f"Why {explanation.label} and not {versus}?")
