"""Serve the widget's npm packages on loopback, drive its page, and compare what it shows with Python's explanations."""

import json
import re

import pytest

from hf_han.explanation.highlights import compute_intensities, compute_layout, format_warning
from tests.deployment.hub import LoopbackServer, QuietHandler

TOLERANCE = 1e-4
# Enter each text, wait for its result, and return the page's contents.
_READ_RESULTS = """async (texts) => {
    const select = (selector, root = document) => [...root.querySelectorAll(selector)];
    const [[main], [textBox], results] = [select("main"), select("#text"), []];
    document.body.hidden = true; // Painting each result would take most of the time.
    for (const text of texts) {
        textBox.value = text;
        textBox.dispatchEvent(new Event("input"));
        await new Promise((resolve) => new MutationObserver(resolve).observe(main, { attributes: true }));
        results.push({
            ...Object.fromEntries(select("#decision, #warning, #error").map((node) => [node.id, node.textContent])),
            scores: select("#prediction data").map((node) => [node.previousSibling?.textContent, Number(node.value)]),
            sentences: select(".han-sentence").map(({ children: [share, paragraph] }) => ({
                attention: Number(share.value),
                text: paragraph.textContent,
                isRtl: paragraph.dir === "rtl",
                words: select("span", paragraph).map((node) => [node.textContent, node.className]),
            })),
        });
    }
    document.body.hidden = false;
    return JSON.stringify(results);
}"""


class PackageServer(LoopbackServer):
    """A CDN for the installed versions in `node_modules`."""

    def __init__(self, node_modules):
        super().__init__(PackageHandler)
        self.node_modules = node_modules
        self.requests, self.suffix = [], b""  # `suffix` is appended to each file.


class PackageHandler(QuietHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.path}\n{self.headers}")
        package, version, path = re.fullmatch(r"/(.+)@([\d.]+)/(.+)", self.path).groups()
        directory = self.server.node_modules / package
        if json.loads((directory / "package.json").read_bytes())["version"] != version:
            self.send_error(404)
            return
        content = (directory / path).read_bytes() + self.server.suffix
        self.send_response(200)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)


def wait_for_model(tab):
    tab.wait_until("() => document.querySelector('main[aria-busy=false], #error:not([hidden])') !== null")
    assert not tab.get_texts("#error")


def read_results(tab, texts):
    return json.loads(tab.evaluate(_READ_RESULTS, texts))


def assert_matches_predictor(results, predictor, texts):
    """Compare the scores, sentences, words and warnings. Return the largest errors of a score and of an attention."""
    all_scores, score_errors, attention_errors = predictor.compute_prediction(texts).scores, [], []
    for text, result, scores in zip(texts, results, all_scores.tolist(), strict=True):
        explanation = predictor.explain(text)
        layout, arrays = compute_layout(explanation), explanation.arrays
        expected_scores = dict(zip(predictor.spec.label_names, scores, strict=True))
        score_errors.append(max(abs(score - expected_scores.get(name, scores[0])) for name, score in result["scores"]))
        sentences, ends = result["sentences"], layout.sentence_ends.tolist()
        expected_texts = [layout.text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        assert [sentence["text"] for sentence in sentences] == expected_texts
        assert [sentence["isRtl"] for sentence in sentences] == layout.is_rtl.tolist(), text
        attention_errors.append(
            abs(arrays.sentence_attentions - [sentence["attention"] for sentence in sentences]).max()
        )
        words, classes = zip(*(word for sentence in sentences for word in sentence["words"]), strict=True)
        assert list(words) == [layout.text[start:end] for start, end in layout.spans]
        assert ["unknown" in name for name in classes] == arrays.is_unknown.tolist(), text
        # An intensity may round either way if it is within the tolerance of a half.
        lowest, highest = (
            compute_intensities(arrays.emphasis + sign * TOLERANCE * arrays.emphasis.max()) for sign in (-1, 1)
        )
        assert all(low <= int(name[1]) <= high for low, name, high in zip(lowest, classes, highest, strict=True)), text
        assert result["warning"] == format_warning(explanation)
    errors = max(score_errors), max(attention_errors)
    assert errors == pytest.approx((0, 0), abs=TOLERANCE)
    return errors
