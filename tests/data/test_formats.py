import bz2
import gzip
import json
import lzma
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from hf_han.data import SAMPLE_PATH, DataError, ReadOptions, columns, files, stream_batches

pytestmark = pytest.mark.usefixtures("flag_names")

ROWS = [("A fine film, truly.", "good"), ("NA", "bad"), ("007", "good"), ("Très mauvais.\nVraiment.", "bad")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
WRITERS = {
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t"),
    "table.txt": lambda path: FRAME.to_csv(path, index=False),
    "a.parquet": FRAME.to_parquet,
    "parquet_without_extension": FRAME.to_parquet,
    "categories.parquet": FRAME.astype("category").to_parquet,
    "a.xlsx": FRAME.to_excel,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "records.jsonl": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "wrapped.json": lambda path: FRAME.to_json(path, orient="table"),
    "frame.json": FRAME.to_json,
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "a.csv.zip": FRAME.to_csv,
}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_give_the_same_rows(name, tmp_path, read_pairs, read_texts):
    WRITERS[name](tmp_path / name)
    assert read_pairs(tmp_path / name) == ROWS
    assert read_texts(tmp_path / name) == list(FRAME.text)


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl"])
def test_compressed_files(name, suffix, tmp_path, write_file, read_pairs):
    WRITERS[name](tmp_path / name)
    compressed = COMPRESSORS[suffix]((tmp_path / name).read_bytes())
    assert read_pairs(write_file(f"{name}.{suffix}", compressed)) == ROWS
    with pytest.raises(DataError, match="cannot be read"):
        read_pairs(write_file(f"cut-{name}.{suffix}", compressed[:-20]))


def test_workbook_sheet_with_known_columns_is_selected(tmp_path, read_corpus, caplog):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"Notes": ["Exported in May"]}).to_excel(workbook, sheet_name="About", index=False)
        FRAME.assign(label=[5, 1, 5, 1]).to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        workbook.sheets["Data"]["A1"] = "Reviews of May"
    corpus = read_corpus(tmp_path / "a.xlsx")
    assert (corpus.label_set.classes, corpus.train.texts.to_pylist()) == ((1, 5), list(FRAME.text))
    assert "read sheet 'Data', skipped 'About'" in caplog.text


def write_workbook(path, **rows_by_sheet):
    """Return the workbook, to be changed and saved again."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_name(state, tmp_path, read_texts):
    path = tmp_path / "a.xlsx"
    workbook = write_workbook(
        path, **{"Old draft": [("text", "label"), ("stale", "a")], "New": [("text",), ("fresh",)]}
    )
    workbook.active = 1
    workbook["Old draft"].sheet_state = state
    workbook.save(path)
    assert read_texts(path) == ["fresh"]
    assert read_texts(f"{path}:Old draft") == ["stale"]
    with pytest.raises(DataError, match=r"no such sheet.*Old draft, New"):
        read_texts(f"{path}:Missing")


def test_merged_cell_applies_to_each_row(tmp_path, read_pairs):
    path = tmp_path / "a.xlsx"
    rows = [("Survey",), ("label", "text"), ("good", "one"), (None, "two"), ("bad", "three"), (), (None, "four")]
    workbook = write_workbook(path, Data=[*rows, (None, "no label")])
    for cell_range in ("A1:B1", "A3:A4", "A5:A7", "B5:B6"):
        workbook["Data"].merge_cells(cell_range)
    workbook.save(path)
    assert read_pairs(path) == [("one", "good"), ("two", "good"), ("three", "bad"), ("four", "bad")]


def test_merged_cell_in_opendocument_sheet(tmp_path, read_pairs):
    def format_cell(text, row_span=1):
        attributes = f'office:value-type="string" table:number-rows-spanned="{row_span}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    rows = [
        format_cell("text") + format_cell("label"),
        format_cell("one") + format_cell("good", row_span=2),
        format_cell("two") + "<table:covered-table-cell/>",
        format_cell("three") + format_cell("bad"),
    ]
    namespaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(namespaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_pairs(tmp_path / "a.ods") == [("one", "good"), ("two", "good"), ("three", "bad")]


def test_batches_have_file_and_spreadsheet_row_numbers(write_file):
    paths = [write_file("a.csv", 'id,text\n1,"a\nb"\n\n2,c\n3,d\n'), write_file("b.jsonl", '\n{"text": "e"}\n')]
    batches = stream_batches(paths, ReadOptions(), batch_rows=2)
    actual = [(batch.file, batch.row_numbers.tolist()) for batch in batches]
    assert actual == [(str(paths[0]), [2, 4]), (str(paths[0]), [5]), (str(paths[1]), [2])]


def test_fasttext_lines(write_file, read_pairs, read_texts):
    path = write_file("a.train", "__label__tea __label__milk Which first?\n\nToo hot my__label__x __label__tea\n")
    assert read_pairs(path) == [("Which first?", ["milk", "tea"]), ("Too hot my__label__x", ["tea"])]
    assert read_texts(path) == ["Which first?", "Too hot my__label__x"]
    assert read_pairs(write_file("b.txt", "__label__2 Good.\n__label__1 Bad.\n")) == [("Good.", 2), ("Bad.", 1)]


def test_tang_lines(write_file, read_pairs, read_corpus):
    path = write_file("a.ss", "u1\t\tp1\t\t10\t\tgreat . <sssss> see it .\nu2\t\tp1\t\t2\t\tdull .\n")
    assert read_pairs(path) == [("great . <sssss> see it .", 10), ("dull .", 2)]
    assert read_corpus(path, group_column="product").train.groups.tolist() == [0, 0]
    with pytest.raises(DataError, match="row 2: expected user, product"):
        read_pairs(write_file("b.ss", "u\t\tp\t\t1\t\ttext\nstray\n"))


def test_plain_text_defaults_to_one_document_per_line(write_file, read_texts, caplog):
    path = write_file("a.txt", 'One, "two".\r\n\r\nThree\u2028four.')
    assert read_texts(path) == ['One, "two".', "", "Three\u2028four."]
    assert read_texts(path, format="document") == [path.read_bytes().decode()]
    assert caplog.messages == [f"{path}: each line is a document (change that with --format)"]


def test_json_date_strings_and_lone_surrogates(write_file, read_texts):
    assert read_texts(
        write_file("a.jsonl", '{"text": "2020-01-01"}\n{"text": "cut \\ud83d"}\n{"id": 1}\n{"text": 7}\n')
    ) == [
        "2020-01-01",
        "cut ?",
        "",
        "7",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "a.jsonl, line 2: not valid JSON"),
        ("a.json", "[[1, 2]]", "row 1: expected an object"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("a.parquet", "text,label\n", "a.parquet cannot be read"),
        ("a.xlsx", "text,label\n", "cannot be read as a workbook"),
        ("a.zip", "text,label\n", "cannot be extracted"),
        ("a.csv", "", "no usable rows"),
        ("a.csv", "text,label\n", "no usable rows"),
        ("a.txt", "Just one line of text.\nAnd then another one.\n", "single column.*--delimiter"),
    ],
)
def test_invalid_file_error_names_cause(name, content, message, write_file, read_corpus):
    with pytest.raises(DataError, match=message):
        read_corpus(write_file(name, content))


@pytest.mark.parametrize("options", [{"format": "pdf"}, {"encoding": "klingon"}, {"encoding": "hex"}])
def test_unknown_option_value_is_rejected(options):
    with pytest.raises(DataError, match="is unknown"):
        ReadOptions(**options)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.parquet", "directory/a.txt"])
def test_document_over_size_limit_is_rejected(name, write_file, read_texts, monkeypatch):
    for module in (columns, files):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 100)
    path = write_file(name, '"short"\n"' + "x" * 200 + '"\n')
    if name == "a.parquet":
        pd.DataFrame({"text": ["short", "x" * 101]}).to_parquet(path)
    with pytest.raises(DataError, match=r"(row|line) 2: the text is over the limit of 100 bytes"):
        read_texts(path.parent if "/" in name else path)


def test_streaming_is_lazy_and_preserves_order_and_columns(write_file):
    lines = "".join(json.dumps({"id": index, "text": f"t{index}"}) + "\n" for index in range(10_000))
    batches = stream_batches(write_file("a.jsonl", lines + "broken\n"), ReadOptions(), batch_rows=1000)
    next(batches)
    second_batch = next(batches)
    assert second_batch.texts.to_pylist() == [f"t{index}" for index in range(1000, 2000)]
    assert second_batch.table["id"].to_pylist() == list(range(1000, 2000))
    with pytest.raises(DataError, match="line 10001"):
        list(batches)


@pytest.mark.parametrize("extension", ["jsonl", "parquet", "csv"])
def test_long_documents_reduce_batch_rows(extension, tmp_path):
    frame, path = (
        pd.DataFrame({"text": [f"{row} " + "word " * 100_000 for row in range(40)]}),
        tmp_path / f"a.{extension}",
    )
    frame.to_json(path, orient="records", lines=True) if extension == "jsonl" else getattr(frame, f"to_{extension}")(
        path
    )
    row_counts = [len(batch.texts) for batch in stream_batches(path, ReadOptions())]
    assert max(row_counts) < sum(row_counts) == 40


def test_sample_is_balanced_and_has_no_duplicates(read_pairs):
    rows = read_pairs(SAMPLE_PATH)
    assert len(set(rows)) == 200
    assert sorted(label for _, label in rows) == ["negative"] * 100 + ["positive"] * 100


def test_heavy_dependencies_are_imported_lazily():
    code = (
        "import sys, hf_han.data as data; assert not {'numpy', 'pyarrow'} & sys.modules.keys();"
        "[getattr(data, name) for name in data.__all__];"
        "assert not {'torch', 'datasets', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
