"""The examples of each page run in order, in a directory with the files that they name, against the mock Hub."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from hf_han import HANClassifier
from hf_han.cli import main
from hf_han.data import SAMPLE_PATH

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "model_card.md", *sorted(ROOT.glob("docs/*.md"))]
# These need the network, a browser or a GPU, take a minute, or run or call a server.
UNRUNNABLE_PATTERN = re.compile(
    r"stanfordnlp/imdb|intfloat/|distilbert/|^hf-han (demo|serve)|InferenceClient|cuda|import ray|--recipe fast"
)


def iter_examples(page):
    """Yield (language, code) for each Python block and each `hf-han` command."""
    for block in MarkdownIt().parse(page.read_text("utf-8")):
        if block.type == "fence" and block.info == "python":
            snippets = [block.content]
        else:
            snippets = re.findall(r"^hf-han .*", block.content.replace("\\\n", ""), re.M) if block.info == "sh" else []
        yield from ((block.info, code) for code in snippets if not UNRUNNABLE_PATTERN.search(code))


@pytest.fixture(scope="module")
def example_variables():
    """The variables that the examples use without defining them."""
    sample = pd.read_csv(SAMPLE_PATH)
    texts, labels = sample.text.tolist(), sample.label.tolist()
    return {"texts": texts, "labels": labels, "classifier": HANClassifier(epochs=1, verbose=False).fit(texts, labels)}


@pytest.mark.parametrize("page", [page for page in PAGES if any(iter_examples(page))], ids=lambda page: page.name)
def test_examples_run(page, example_variables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "reviews.csv", "later-reviews.csv":
        shutil.copy(SAMPLE_PATH, name)
    Path("shards").mkdir()
    pd.read_csv(SAMPLE_PATH).to_json("shards/0.jsonl.gz", orient="records", lines=True)
    example_variables["classifier"].save_pretrained("my-model")
    namespace = dict(example_variables)
    for language, code in iter_examples(page):
        if "onnx" in code:
            pytest.importorskip("onnxruntime")
        if language == "python":
            exec(code, namespace)
        else:
            assert main(shlex.split(code, comments=True)[1:]) == 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in map(urlsplit, re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8"))):
        target = page.parent / link.path if link.path else page
        assert link.scheme or target.exists(), link.path
        if link.fragment and not link.scheme:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert link.fragment in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
