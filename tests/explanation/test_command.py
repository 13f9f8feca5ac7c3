"""What `hf-han explain` adds to the views: each row's source, and the comparison of two labels."""

import json
import re
from pathlib import Path

import pytest

from hf_han.cli import main


@pytest.fixture
def write_page(tmp_path, monkeypatch):
    """`write_page(files, *flags)`: explain the `files`, a mapping from name to content, and return the cards' HTML."""
    monkeypatch.chdir(tmp_path)

    def run_command(files, *flags):
        for name, content in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(content)
        sources = dict.fromkeys(Path(name).parts[0] for name in files)
        assert main(["explain", "--input", *sources, "--html", "page.html", *flags]) == 0
        return Path("page.html").read_text("utf-8")

    return run_command


def find_texts(page, class_name):
    pattern = rf'<span class="[^"]*{class_name}">(.*?)</span>'
    return [re.sub("<.*?>", "", html) for html in re.findall(pattern, page)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.csv": "id,text\n007,Good.\n\n8,Bad.\n"}, ["row 2, id 007", "row 4, id 8"]),
        ({"a.csv": "user_id,Ticket ID,text\nu,T1,Good.\nu,T2,Bad.\n"}, ["row 2, id T1", "row 3, id T2"]),
        (
            {"a.csv": "paid,text\nyes,Good.\n", "b.jsonl": '{"text": "Bad.", "reviewId": 5}'},
            ["a.csv, row 2", "b.jsonl, row 1, id 5"],
        ),
        ({"mail/x.txt": "Good.", "mail/y.txt": "Bad."}, ["row 1, id x.txt", "row 2, id y.txt"]),
    ],
    ids=["blank-row", "most-distinct-id", "two-files", "directory"],
)
def test_cards_name_their_row_and_id(write_page, files, expected):
    page = write_page(files)
    assert find_texts(page, "source") == expected
    assert "Model: han-imdb" in re.sub("</?bdi>", "", page)


def test_mistakes_are_explained_against_the_true_label_unless_a_label_is_given(write_page):
    files = {"a.csv": "text,label\nA superb film.,negative\nAn awful film.,negative\n"}
    assert find_texts(write_page(files), "han-question") == ["Why positive and not negative?"]
    page = write_page(files, "--label", "negative")
    assert (find_texts(page, "han-question"), page.count("Why not <b><bdi>negative")) == ([], 1)


def test_versus_names_the_other_label(capsys):
    assert main(["explain", "A superb film.", "--versus", "negative", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["label"], record["versus"]) == ("positive", "negative")


@pytest.mark.parametrize(("limit", "message"), [("MAX_PAGE_DOCUMENTS", "0 documents"), ("MAX_PAGE_MEGABYTES", "0 MB")])
def test_page_above_a_limit_is_refused(limit, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(f"hf_han.cli.explain.{limit}", 0)
    assert main(["explain", "Good.", "--html", str(tmp_path / "page.html")]) == 1
    assert f"at most {message}" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
