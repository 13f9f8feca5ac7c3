"""`predict` with `--keep`, `--threshold` and `--output-dir`."""

import gzip
import io
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from hf_han import HANPredictor
from hf_han.cli.parser import parse_arguments
from hf_han.data import files, shards
from hf_han.data.files import DECOMPRESSORS, open_output

FILTER = "predict --model model --keep food --output-dir out --input"
# Re-serializing any of these would change it.
FOOD_ROWS = [
    '{"text":"soup oven é",  "id": 123456789012345678901234567890, "x": 1.50}',
    '{"meta": {"a": [1, null]}, "text": "spice \\u0072ecipe\\n\\ud800", "y": NaN, "\\udc00": 1}',
]
JSON_ROWS = [FOOD_ROWS[0], '{"text": "goal match"}', '{"text": " "}', FOOD_ROWS[1], '{"id": 5}']


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def write_shard(name, content=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open_output(Path(name)) as file:
        file.write(join_lines(JSON_ROWS) if content is None else content)


def read_outputs():
    paths = (path for path in Path("out").rglob("*") if path.is_file() and ".hf-han" not in path.parts)
    return {path.relative_to("out").as_posix(): path.read_bytes() for path in paths}


def test_outputs_keep_names_compression_and_rows(run_cli):
    names = [*(f"a/part.jsonl{suffix}" for suffix in DECOMPRESSORS), "b/part.json.gz", "b/part.jsonl"]
    for name in names:
        write_shard(f"shards/{name}")
    assert "12 of 30 rows written; blank texts: 12" in run_cli(f"{FILTER} shards/*/part.*").err
    assert read_outputs().keys() == set(names)
    for path in (Path("out", name) for name in names):
        with DECOMPRESSORS.get(path.suffix, lambda path: path.open("rb"))(path) as file:
            assert file.read() == join_lines(FOOD_ROWS)
    assert gzip.decompress(read_outputs()["b/part.json.gz"]) == join_lines(FOOD_ROWS)


@pytest.mark.parametrize(
    ("name", "encoding", "kept", "dropped"),
    [
        ("a.csv", "utf-8", 'id,text\n007,"=soup ""oven"",\nspice"\n', "8,goal match\n"),
        ("a.csv", "utf-8-sig", "Menu\r\nid;text\r\n1;soup é\r\n", ";\r\n2;goal match\r\n"),
        ("a.tsv", "utf-16", "id\ttext\n1\tsoup é\n", "2\tgoal match\n"),
        ("a.txt", "utf-8", "soup oven\n", "\ngoal match\n"),
        ("a.train", "utf-8", "__label__x  soup oven\n", "__label__y goal match\n"),
        ("a.jsonl", "utf-8", "", ""),
    ],
    ids=["quoted", "title-and-bom", "utf-16", "lines", "fasttext", "empty"],
)
def test_text_formats_are_copied_unchanged(name, encoding, kept, dropped, run_cli):
    last_row = kept.splitlines(keepends=True)[-1] if "\r" in kept else ""  # A kept row after dropped ones.
    write_shard(name, (kept + dropped + last_row).encode(encoding))
    run_cli(f"{FILTER} {name}")
    assert read_outputs() == {name: (kept + last_row).encode(encoding)}


def test_parquet_keeps_schema_and_codec(run_cli):
    columns = {"text": ["goal match", "soup oven", None], "tags": [[1], [2, 3], []], "n": pa.array([1, 2, 3], "int8")}
    columns["url"] = pa.array(["a", "b", "c"], pa.string_view())
    table = pa.table(columns, metadata={"source": "test"})
    pq.write_table(table, "a.parquet", compression="zstd", row_group_size=2)
    pq.write_table(table[:1], "b.parquet", compression="none")
    run_cli(f"{FILTER} a.parquet b.parquet")
    assert pq.read_table("out/a.parquet").equals(pq.read_table("a.parquet")[1:2], check_metadata=True)
    assert pq.read_metadata("out/a.parquet").row_group(0).column(0).compression == "ZSTD"
    assert pq.read_table("out/b.parquet").equals(pq.read_table("b.parquet")[:0])
    assert "--output-dir" in run_cli("predict --model model --keep food --input a.parquet", status=1).err


@pytest.mark.parametrize("problem_type", [None, "multi_label_classification", "regression"])
def test_threshold_selects_rows_by_score(problem_type, run_cli, make_model, tokenizer):
    is_regression = problem_type == "regression"
    make_model(tokenizer, problem_type=problem_type, num_labels=1 if is_regression else 3).save_pretrained("other")
    tokenizer.save_pretrained("other")
    texts = [" ".join(words) for words in itertools.permutations(["good", "bad", "film", "plot"], 2)]
    write_shard("a.txt", join_lines(texts))
    scores = HANPredictor.from_pretrained("other").predict_proba(texts)[:, :2].max(1)
    threshold = sum(sorted(scores.tolist())[5:7]) / 2
    flags = f"--threshold={threshold}" + ("" if is_regression else " --keep LABEL_0 --keep label_1")
    actual = run_cli(f"predict --model other --input a.txt {flags}").out.splitlines()
    assert actual == [*itertools.compress(texts, scores >= threshold)]
    assert len(actual) == 6


@pytest.mark.parametrize(
    ("prefix", "flags"), [("", ""), ("\ufeff", ""), ("{}\n", ""), ("", "--format jsonl"), ("", "--text-column text")]
)
def test_pipe_prints_the_kept_rows(prefix, flags, run_cli, monkeypatch):
    content = prefix.encode() + join_lines(JSON_ROWS)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    result = run_cli(f"predict --model model --keep food --input - {flags}")
    assert result.out.encode() == join_lines(FOOD_ROWS)
    assert "text from 'text'" in result.err


def test_pipe_that_starts_with_a_partial_row_is_json_lines(run_cli, monkeypatch):
    stream = io.BufferedReader(io.BytesIO(join_lines(JSON_ROWS)), buffer_size=1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert "text from 'text'" in run_cli("predict --model model --keep food --input -").err


def test_output_directory_without_filter_labels_every_row(run_cli):
    write_shard("shards/a.json.gz")
    write_shard("shards/b.csv.zst", b"id,text\n1,goal match\n")
    write_shard("shards/c.tab", b"id\ttext\n1\tgoal match\n")
    pq.write_table(pa.table({"text": ["goal match"]}), "shards/d.pq")
    write_shard("shards/e.txt", b"goal match\n")
    errors = run_cli("predict --model model --input shards --output-dir out", status=1).err
    assert "e.txt has the format lines" in errors
    assert pd.read_csv("out/c.tab", sep="\t").label.tolist() == pd.read_parquet("out/d.pq").label.tolist() == ["sport"]
    records = [*map(json.loads, gzip.decompress(read_outputs()["a.json.gz"]).splitlines())]
    assert [record["label"] for record in records] == ["food", "sport", None, "food", None]
    assert pd.read_csv(DECOMPRESSORS[".zst"](Path("out/b.csv.zst"))).label.tolist() == ["sport"]


@pytest.mark.parametrize(
    ("name", "bad_row", "cause"),
    [
        ("a.jsonl", b'{"text": "soup', "line 2: not valid JSON"),
        ("a.jsonl", b"[1, 2]", "row 2: expected an object"),
        ("a.jsonl", b'{"text": "soup \xff"}', "line 2 is not UTF-8"),
        ("a.jsonl", b'{"text": "%s"}' % (b"soup " * 100), "line 2: the text is over the limit"),
        ("a.csv", b"1,soup,oven", "row 2: there are 3 cells"),
    ],
    ids=["syntax", "not-an-object", "encoding", "too-long", "cell-count"],
)
def test_malformed_row_stops_its_shard_unless_skipped(name, bad_row, cause, run_cli, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 200)
    first_row, *other_rows = ["id,text", *["2,soup oven"] * 9] if name == "a.csv" else FOOD_ROWS
    write_shard(f"shards/{name}", join_lines([first_row]) + bad_row + b"\n" + join_lines(other_rows))
    write_shard("shards/b.jsonl")
    assert f"{name}, {cause}" in run_cli(f"{FILTER} shards", status=1).err
    assert read_outputs().keys() == {"b.jsonl"}
    assert run_cli(f"{FILTER} shards --skip-bad-rows").err.endswith("malformed rows skipped: 1\n")
    assert read_outputs()[name] == join_lines([first_row, *other_rows])


@pytest.mark.parametrize("other_row", ["{}", '"goal"', '{"text": "goal match"}'])
def test_row_with_another_text_field_does_not_blank_the_others(other_row, run_cli):
    food_row = '{"content": "soup oven"}'
    write_shard("a.jsonl", join_lines([food_row, other_row]))
    assert "row 1 has 'content', but other rows have 'text'" in run_cli(f"{FILTER} a.jsonl", status=1).err
    run_cli(f"{FILTER} a.jsonl --text-column content")
    assert read_outputs() == {"a.jsonl": join_lines([food_row])}


@pytest.mark.parametrize("flags", ["", "--text-column data.text"])
@pytest.mark.parametrize("batch_rows", [2, 4])
def test_nested_text_is_read_if_another_field_changes_type(flags, batch_rows, run_cli, monkeypatch):
    monkeypatch.setattr(shards, "MAX_BATCH_ROWS", batch_rows)
    values = [("soup oven", 1), ("goal match", 2), ("soup oven", 3), ("goal match", "soup oven spice recipe")]
    rows = [json.dumps({"data": {"text": text, "id": value}}) for text, value in values]
    write_shard("a.jsonl", join_lines(rows))
    assert "text from 'data.text'" in run_cli(f"{FILTER} a.jsonl {flags}").err
    assert read_outputs() == {"a.jsonl": join_lines(rows[::2])}


def test_truncated_shard_fails_even_if_bad_rows_are_skipped(run_cli):
    Path("a.jsonl.gz").write_bytes(gzip.compress(join_lines(JSON_ROWS))[:-20])
    assert "a.jsonl.gz cannot be read" in run_cli(f"{FILTER} a.jsonl.gz --skip-bad-rows", status=1).err
    assert not read_outputs()


KILL_IN_SECOND_SHARD = """
import os, signal, sys
from hf_han.cli import filtering, main

def copy_rows(file, *arguments, original=filtering.copy_rows):
    original(file, *arguments)
    if "b.jsonl" in file.name:
        os.kill(os.getpid(), signal.SIGKILL)

filtering.copy_rows = copy_rows
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_killed_run_resumes(run_cli):
    for name in "abc":
        write_shard(f"shards/{name}.jsonl")
    command_line = f"{FILTER} **/*.jsonl"  # The pattern matches the outputs too.
    assert (
        subprocess.run([sys.executable, "-c", KILL_IN_SECOND_SHARD, *command_line.split()]).returncode
        == -signal.SIGKILL
    )
    assert read_outputs().keys() == {"shards/a.jsonl"}
    inode = Path("out/shards/a.jsonl").stat().st_ino
    assert "already finished: 1\nIn all: 6 of 15 rows" in run_cli(command_line).err
    assert Path("out/shards/a.jsonl").stat().st_ino == inode
    assert read_outputs() == {f"shards/{name}.jsonl": join_lines(FOOD_ROWS) for name in "abc"}
    assert len([*Path("out").rglob("*.jsonl")]) == 3


def test_shard_of_another_process_is_taken_last(run_cli):
    write_shard("a.jsonl")
    write_shard("b.jsonl")
    run_cli(f"{FILTER} a.jsonl")
    Path("out/a.jsonl").unlink()
    lock_path, names_before_release = next(Path("out/.hf-han").iterdir()) / ".lock", []
    is_locked, is_finished = threading.Event(), threading.Event()

    def hold_lock_until_other_shard_is_written():
        with FileLock(lock_path):
            is_locked.set()
            while not Path("out/b.jsonl").exists() and not is_finished.wait(0.01):
                pass
            names_before_release.extend(read_outputs())

    threading.Thread(target=hold_lock_until_other_shard_is_written).start()
    assert is_locked.wait(60)
    try:
        run_cli(f"{FILTER} a.jsonl b.jsonl")
    finally:
        is_finished.set()
    assert (names_before_release, sorted(read_outputs())) == (["b.jsonl"], ["a.jsonl", "b.jsonl"])


def test_run_that_would_mix_or_replace_files_is_refused(run_cli):
    for name in "a.jsonl", "b.jsonl", "out/mine.jsonl", "mine.jsonl", "other/b.jsonl":
        write_shard(name)
    write_shard("other/a.jsonl", b"")
    shutil.copytree("model", "copy")
    run_cli(f"{FILTER} a.jsonl")
    assert "already finished" in run_cli("predict --model copy --keep FOOD --output-dir out --input a.jsonl").err
    Path("copy/tokenizer_config.json").write_text('{"max_sentence_length": 2}')
    expected = read_outputs()
    for command_line, cause in {
        f"{FILTER} b.jsonl --threshold 0.9": "--threshold was None and is now 0.9",
        f"{FILTER} b.jsonl --keep sport": "--keep was ['food']",
        f"{FILTER} b.jsonl --text-column id": "--text-column was None",
        "predict --model copy --keep food --output-dir out --input b.jsonl": "--model was sha256:",
        "predict --model model --output-dir out --input b.jsonl": "--keep was ['food']",
        f"{FILTER} b.jsonl other/a.jsonl": "another size or modification time",
        f"{FILTER} b.jsonl mine.jsonl": "was not written by this command",
        f"{FILTER} out/a.jsonl": "is the input",
        f"{FILTER} b.jsonl other/b.jsonl": "would both be written",
        f"{FILTER} org/reviews": "not a local file",
        f"{FILTER} -": "is a pipe",
        f"{FILTER} b.jsonl --keep music": "Choose from: food, space, sport",
        f"{FILTER} b.jsonl --threshold 90": "from 0 to 1",
        "predict --model model --threshold 0.5 --input b.jsonl --skip-bad-rows": "needs --keep",
    }.items():
        assert cause in run_cli(command_line, status=1).err, command_line
        assert read_outputs() == expected


@pytest.mark.parametrize(
    "flags",
    ["text --keep a", "--input a --keep a --json", "--input a --output-dir b --output c", "text --skip-bad-rows"],
)
def test_conflicting_flags_are_refused(flags):
    with pytest.raises(SystemExit):
        parse_arguments(["predict", *flags.split()])
