"""`hf-han audit`: its files, its output and its page."""

import csv
import json
from pathlib import Path

import pytest

from hf_han.cli import main

WRONG_TEXT = "=1+1 \x1b[31m<img src=x onerror=alert(1)> The comet left its orbit.\nA lunar rocket."


@pytest.fixture
def run_audit(tmp_path, monkeypatch, capsys, make_documents):
    """`run_audit(flags, status=0)`, beside `a.csv` and `b.jsonl`. Row 5 of `a.csv` has a wrong label."""
    monkeypatch.chdir(tmp_path)
    rows = list(zip(*make_documents(), strict=True))
    with Path("a.csv").open("w", newline="") as file:
        header_rows = [("text", "label"), ("A goal.\nA match.", "sport"), (), ("No label.", "")]
        csv.writer(file).writerows([*header_rows, (WRONG_TEXT, "food"), *rows])
    Path("b.jsonl").write_text(f"\n{json.dumps({'text': WRONG_TEXT, 'label': 'space'})}\n")

    def run_command(flags, status=0):
        actual_status, output = main(["audit", "--vectors", "svd", *flags.split()]), capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run_command


def read_csv(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_outputs_name_the_file_and_row_as_a_spreadsheet_does(run_audit):
    output = run_audit("--train a.csv b.jsonl --output out/rows.csv --conflicts conflicts.csv").out
    rows = read_csv("out/rows.csv")
    assert list(rows[0]) == ["file", "row", "label", "suggested_label", "score", "text"]
    assert [*rows[0].values()][:4] == ["a.csv", "5", "food", "space"]
    assert (len(rows), rows[0]["text"]) == (153, f"'{WRONG_TEXT}")
    conflicts = [[*row.values()][:4] for row in read_csv("conflicts.csv")]
    assert conflicts == [["1", "a.csv", "5", "food"], ["1", "b.jsonl", "2", "space"]]
    assert "a.csv, row 5: food -> space" in output
    assert "b.jsonl, row 2: space" in output
    assert "\x1b" not in output


def test_a_document_in_a_class_directory_is_named_by_its_path(run_audit, make_documents):
    for index, (text, label) in enumerate([*zip(*make_documents(60), strict=True), (WRONG_TEXT, "food")]):
        Path("mail", label).mkdir(parents=True, exist_ok=True)
        Path("mail", label, f"{index}.txt").write_text(text)
    run_audit("--train mail/ --output rows.csv --conflicts conflicts.csv --limit 1")
    assert [(row["file"], row["row"]) for row in read_csv("rows.csv")] == [("mail/food/60.txt", "1")]
    assert read_csv("conflicts.csv") == []


def test_page_explains_suspects_and_links_conflicts(run_audit, page):
    run_audit("--train a.csv b.jsonl --html audit.html")
    page.goto(Path("audit.html").resolve().as_uri())
    card = page.locator("main article").first
    for expected in "given: food", "Why space and not food?", "a.csv, row 5", "of b.jsonl, row 2 (space)", "<img src=x":
        assert expected in " ".join(card.inner_text().split())
    assert card.locator(".c5.positive").first.inner_text() in ("comet", "orbit", "lunar", "rocket")
    assert "ttention" not in page.inner_text("body") + card.locator(".c5").first.get_attribute("title")
    page.click("#top >> text=2 conflicting duplicates")
    assert page.locator("main .source").all_inner_texts() == ["a.csv, row 5", "b.jsonl, row 2"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output a.csv", "a.csv is the input"),
        ("--conflicts a.csv", "a.csv is the input"),
        ("--output rows.csv --conflicts ./rows.csv", "both name rows.csv"),
        ("--output rows.txt", "unknown output format"),
        ("--html rows.csv", "must end in .html"),
        ("--seed -1", "--seed must be at least 0"),
    ],
)
def test_wrong_flags_are_refused_before_reading(run_audit, flags, message):
    [error] = run_audit(f"--train a.csv {flags}", status=1).err.splitlines()
    assert message in error
