"""The published widget in a browser. Set `NODE_PATH` to a `node_modules` with the versions of `LIBRARY_FILES`.

`WIDGET_REVIEWS` may name a Parquet file, of whose `text` column 200 random rows replace the bundled sample.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hf_han import HANPredictor
from hf_han.data import SAMPLE_PATH
from hf_han.deployment import publish_model
from hf_han.deployment.widget.files import MAX_CHARACTERS
from hf_han.inference.model_files import resolve_model_path
from hf_han.model.serialization import load_model
from hf_han.model.torch_predictor import TorchPredictor
from tests.browser import browser, page, tab  # noqa: F401
from tests.deployment.widget import PackageServer, assert_matches_predictor, read_results, wait_for_model

pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore:.*unknown to the model")
chromium_only = pytest.mark.parametrize("tab", ["chromium"], indirect=True)  # Firefox takes three times as long.

REPO_ID = "org/zorblatt"
MARKUP = '<img src=x onerror="alert(1)"></script>'
TEXTS = [
    "Dr. Gray isn&#39;t <b>un</b>kind &amp; fair.<br /><br />The <!-- hidden --> end. <unk> <sssss> ## A\0b",
    f"Good {MARKUP} film. <script>alert(1)</script> Bad ending.",
    "😀😀 Great 👍🏽 ❤\ufe0f film 👩‍👩‍👧 🇫🇷. 𠀀𝐁𝐨𝐥𝐝 ending! Cafe\u0301 İyi ΟΔΟΣ ﬁlm… soft\xadware ½ ™",
    "房间很好，下次再来！映画はｶﾞｯｶﾘでした。정말 좋다 \u1112\u1161\u11ab. अच्छा है।",
    "Netflix הסרט היה נהדר. An English sentence.\n\n\u200fفيلم رائع جدا؟ 123!",
    "A wonderful film. It was good, שלום, and long. \u202bשלום עולם\u202c.",
    # One sentence, which is split. Periodic words would tie in max pooling, so rounding would decide their attention.
    " ".join(np.random.default_rng(0).choice(["good", "bad", "the", "film", "was", "plot", "unbelievabilities"], 300)),
]


def read_reviews():
    if path := os.environ.get("WIDGET_REVIEWS"):
        return pd.read_parquet(path).text.sample(200, random_state=0).tolist()
    return pd.read_csv(SAMPLE_PATH).text.tolist()


@pytest.fixture
def cdn(monkeypatch):
    node_modules = Path(os.environ.get("NODE_PATH", ""))
    if not (node_modules / "onnxruntime-web").exists():
        pytest.skip("NODE_PATH has no onnxruntime-web")
    with PackageServer(node_modules) as server:
        monkeypatch.setattr("hf_han.deployment.widget.files.CDN_URL", server.url)
        yield server


@pytest.fixture
def open_widget(cdn, hub, hub_module, tab):  # noqa: F811
    """Publish a model privately, and open its Space as its owner."""

    def publish_and_open(model, tokenizer, **options):
        publish_model(model, tokenizer, REPO_ID, static_space=True, **options)
        tab.goto(f"{hub.url}/login/{hub_module.READ_TOKEN}")
        tab.goto(f"{hub.url}/static/spaces/{REPO_ID}/")

    return publish_and_open


@chromium_only
def test_bundled_model_matches_python(open_widget, tab, hub, cdn):  # noqa: F811
    model, tokenizer = load_model(resolve_model_path("han-imdb"))
    model.config.abstention_threshold = 0.8
    open_widget(model, tokenizer, examples=["A wonderful film.", f"An awful film. {MARKUP}"])
    wait_for_model(tab)
    tab.wait_for_text("#decision", "positive")
    tab.click("#examples button:last-child")
    tab.wait_for_text("#decision", "negative")
    assert tab.get_property("#model", "href") == f"{hub.url}/{REPO_ID}"

    predictor, request_count = HANPredictor.from_pretrained(REPO_ID), len(hub.requested_paths)
    reviews = read_reviews()
    for name, texts in {"reviews": reviews, "edge cases": [*TEXTS, " ".join(reviews)[:MAX_CHARACTERS]]}.items():
        results = read_results(tab, texts)
        print(f"Largest score and attention errors on {name}:", *assert_matches_predictor(results, predictor, texts))
        decisions = [result["decision"] for result in results]
        assert decisions == [label or "no answer" for label in predictor.predict(texts)]
        assert {"no answer", "positive"} <= set(decisions)

    # Neither the texts nor the Space's address reach a server.
    assert (len(hub.requested_paths), len(cdn.requests)) == (request_count, 3)
    assert not [request for request in cdn.requests if hub.url in request or "zorblatt" in request or "hf_" in request]

    too_long, longest, blank, wordless = read_results(
        tab, ["a" * (MAX_CHARACTERS + 1), "😀" + " " * (MAX_CHARACTERS - 1), " \n\u3000", "<p></p>"]
    )
    assert "100,001 characters" in too_long["error"]
    assert (longest["error"], len(longest["sentences"])) == ("", 1)
    for result in too_long, blank:
        assert (result["decision"], result["scores"], result["sentences"]) == ("–", [], [])
    assert "no words" in wordless["warning"]

    # The second edit arrives while the first is in the worker.
    script = """() => ["Awful.", "Superb!"].forEach((value) =>
        Object.assign(document.querySelector("#text"), { value }).dispatchEvent(new Event("input")))"""
    tab.evaluate(script)
    tab.wait_for_text("#sentences", "Superb!")


def test_multi_label_model_of_format_1(open_widget, tab, make_model):  # noqa: F811
    _, tokenizer = load_model(Path(__file__).parents[1] / "released" / "v1" / "model")
    names = [MARKUP, "שלום", "__proto__", *"abcde"]
    thresholds = [0.01, 0.01, *[0.99] * 6]
    settings = {"problem_type": "multi_label_classification", "thresholds": thresholds}
    model = make_model(tokenizer, id2label=dict(enumerate(names)), **settings)
    open_widget(model, tokenizer)
    wait_for_model(tab)
    assert tab.get_texts(".score") == names[:5]
    tab.click("#more")
    results = read_results(tab, TEXTS)
    assert_matches_predictor(results, TorchPredictor(model, tokenizer), TEXTS)
    assert {name for name, _ in results[0]["scores"]} == set(names)
    assert set(tab.get_texts("#decision bdi")) == set(tab.get_texts(".chosen bdi")) == set(names[:2])


@chromium_only
def test_regression_model(open_widget, tab, make_model, tokenizer):  # noqa: F811
    model = make_model(tokenizer, problem_type="regression", num_labels=1, value_range=[-3.0, 5.0], pooling="max")
    open_widget(model, tokenizer)
    wait_for_model(tab)
    assert_matches_predictor(read_results(tab, TEXTS), TorchPredictor(model, tokenizer), TEXTS)
    assert tab.get_texts("#scores span") == ["-3", "5"]


@chromium_only
@pytest.mark.parametrize("failure", ["altered-library", "missing-model"])
def test_load_failure_names_its_cause(open_widget, tab, model, tokenizer, cdn, hub, failure):  # noqa: F811
    if failure == "altered-library":
        cdn.suffix = b"\n"
    else:
        hub.hooks["serve_static_file"] = lambda: hub.repos["space", REPO_ID].files.pop("model.onnx", None)
    open_widget(model, tokenizer)
    tab.wait_for_text("#error", "not the pinned file" if cdn.suffix else "model.onnx returned HTTP 404")
