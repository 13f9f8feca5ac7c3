import csv
import io
import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_han.data import DataError, ReadOptions, stream_batches
from hf_han.data.formats import delimited

pytestmark = pytest.mark.usefixtures("flag_names")

ROWS = [
    ("Slow at first, but what an ending!", "good"),
    ('He called it "art"; I did not.', "bad"),
    ("Two lines:\nthe first, and\tthe second.", "good"),
    ("NA", "bad"),
    ("007", "good"),
    ("#1 on nobody's list | ever", "bad"),
    ("Très réussi, 很好看 🎬", "good"),
]


def format_csv(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


VARIANTS = {
    "clean": format_csv(),
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "byte-order-mark": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "windows": format_csv(lineterminator="\r\n"),
    "mixed-line-ends": format_csv().replace("\n", "\r\n", 1),
    "no-last-line-end": format_csv().rstrip(),
    "header-case-and-spaces": format_csv(header=(" Review Text ", "LABEL")),
    "unknown-names": format_csv(header=("avis", "humeur"), rows=ROWS),
    "title": "Reviews, as exported\n\n" + format_csv(delimiter=";"),
    "padded-title": "Export of May,\n,\n" + format_csv(),
    "delimiter-line": "sep=;\n" + format_csv(delimiter=";"),
    "empty-rows": "\n" + format_csv(ROWS[:3]) + "\n,\n  \n" + format_csv(ROWS[3:], None) + "\n\n",
    "repeated-header": format_csv(ROWS[:3]) + format_csv(ROWS[3:]),
    "trailing-delimiter": format_csv([(*row, "") for row in ROWS], ("text", "label", "")),
    "index-column": format_csv([(index, *row) for index, row in enumerate(ROWS)], ("", "text", "label")),
    "label-first": format_csv([row[::-1] for row in ROWS], ("label", "text")),
    "no-header": format_csv(header=None),
    "backslash-escapes": format_csv(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_rows(variant, write_file, read_pairs, read_texts):
    path = write_file("reviews.csv", VARIANTS[variant])
    assert read_pairs(path) == ROWS
    assert read_texts(path) == [text for text, _ in ROWS]


def test_quoted_cell_after_delimiter_and_space(write_file, read_pairs):
    path = write_file("a.csv", 'label, text\ngood, "Fine, really"\nbad, "Dull, sadly"\n')
    assert read_pairs(path) == [("Fine, really", "good"), ("Dull, sadly", "bad")]


def test_backslash_before_closing_quote_is_literal(write_file, read_pairs):
    rows = [*ROWS, ("Saved in C:\\", "bad")]
    assert read_pairs(write_file("a.csv", format_csv(rows, quoting=csv.QUOTE_ALL) + "no label\n")) == rows


def test_quotes_in_unquoted_tsv_are_literal(write_file, read_pairs):
    path = write_file("a.tsv", 'text\tlabel\n"Wow" he said\tgood\n"never closed\tbad\n')
    assert read_pairs(path) == [('"Wow" he said', "good"), ('"never closed', "bad")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text\nGood, really\n""\nBad, sadly\n\n', ["Good, really", "", "Bad, sadly"]),
        ("text\r\n\r\nGood\r\n\r\n\r\ntext\r\nBad\r\n\r\n\r\n", ["", "Good", "", "", "text", "Bad"]),
        ("\nIt was a good film.\n\nIt was a bad film.\n", ["", "It was a good film.", "", "It was a bad film."]),
    ],
    ids=["quoted-blank", "empty-lines", "headerless"],
)
def test_single_column_keeps_commas_and_blank_texts(content, expected, write_file, read_texts):
    assert read_texts(write_file("a.csv", content)) == expected


def test_empty_lines_after_first_block_keep_their_row_numbers(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    path = write_file("a.csv", "text\n" + "Good film\n" * 50 + "\n" * 100 + "Bad film\n")
    batches = list(stream_batches(path, ReadOptions()))
    assert [number for batch in batches for number in batch.row_numbers] == list(range(2, 153))


@pytest.mark.parametrize("delimiter", ["@", "~", "§", ":::", "\x01"])
def test_suggested_delimiter_option_works(delimiter, write_file, read_pairs, read_texts):
    rows = [("The soup was cold.", "bad"), ("We liked the bread!", "good"), ("Nobody came to serve us.", "bad")]
    path = write_file("a.txt", "".join(f"{text}{delimiter}{label}\n" for text, label in rows))
    with pytest.raises(DataError, match="single column") as error:
        read_pairs(path)
    assert "--label-column" not in str(error.value)
    (suggestion,) = shlex.split(str(error.value).partition("--delimiter")[2].removesuffix("."))
    assert read_pairs(path, delimiter=suggestion) == rows
    assert read_texts(path, delimiter=suggestion) == [text for text, _ in rows]


@pytest.mark.parametrize(("option", "delimiter"), [("tab", "\t"), ("\\t", "\t"), ("||", "||"), (" ", " ")])
def test_explicit_delimiter_is_literal_inside_quotes(option, delimiter, write_file, read_pairs):
    path = write_file("a.csv", 'text|label\n"a|b, c"|good\nd,e|bad\n'.replace("|", delimiter))
    assert read_pairs(path, delimiter=option) == [(f"a{delimiter}b, c", "good"), ("d,e", "bad")]


def test_cell_longer_than_block_size(write_file, read_pairs):
    rows = [*ROWS, (("word " * 20 + ",\n") * 90_000, "bad"), *ROWS]
    assert read_pairs(write_file("a.csv", format_csv(rows))) == rows


@pytest.mark.parametrize("row_count", [7, 700], ids=["early", "late"])
@pytest.mark.parametrize(
    ("malformed_row", "message"),
    [('"never closed,bad\n', "a quoted cell is not closed"), ("Dull, sadly,bad\n", "there are 3 cells")],
)
def test_malformed_row_error_has_row_number(row_count, malformed_row, message, write_file, read_corpus, read_texts):
    path = write_file("a.csv", format_csv(ROWS * (row_count // 7)) + malformed_row + format_csv(ROWS, None))
    for read in (read_corpus, read_texts):
        with pytest.raises(DataError, match=f"a.csv, row {row_count + 2}: {message}"):
            read(path)


def test_strict_reader_resumes_after_arrow_error(write_file, read_corpus, monkeypatch, caplog):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    corpus = read_corpus(write_file("a.csv", format_csv(ROWS * 50) + "\nno label here\n" + format_csv(ROWS, None)))
    assert corpus.train.texts.to_pylist() == [text for text, _ in ROWS * 51]
    assert "1 (first at row 353)" in caplog.text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(['"', '""', ",", "\n", "\r\n", " ", "a", '"b,\n",c\n', "d,e\n"]), max_size=10))
def test_arrow_reader_matches_strict_reader(write_file, read_texts, monkeypatch, fragments):
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 10)
    path = write_file("a.csv", format_csv(ROWS * 2) + "".join(fragments))

    def read_or_get_error():
        try:
            return read_texts(path)
        except DataError as error:
            return str(error)

    actual = read_or_get_error()
    with monkeypatch.context() as patch:
        patch.setattr(delimited, "_can_use_arrow", lambda *_: False)
        assert actual == read_or_get_error()


@pytest.mark.parametrize("labels", ["ny", "nyn", "ynn", "yny"])
def test_label_equal_to_known_column_name_is_not_a_header(labels, write_file, read_texts):
    rows = [(f"This is text number {row}.", label) for row, label in enumerate("n" + labels)]
    assert read_texts(write_file("a.csv", format_csv(rows, None))) == [text for text, _ in rows]


def test_inferred_header_is_logged(write_file, read_corpus, caplog):
    read_corpus(write_file("a.csv", VARIANTS["unknown-names"]))
    assert "--no-header" in caplog.text


def test_commas_in_long_text_are_not_delimiters(write_file, read_pairs):
    rows = [("a b, " * 100_000, "good"), ("1" * 100_000 + "x", "bad"), ("Short and plain text", "bad")]
    assert read_pairs(write_file("a.tsv", format_csv(rows, None, delimiter="\t"))) == rows


def test_header_option_overrides_detection(write_file, read_pairs):
    path = write_file("a.csv", "Loved it,good\nHated it,bad\n")
    assert len(read_pairs(path, header=False, text_column="1", label_column="2")) == 2
    path = write_file("b.csv", "What did you think of the film?,1\n" + format_csv(header=None))
    assert read_pairs(path, header=True) == ROWS


def test_class_title_body_layout_with_class_names(write_file, read_pairs, read_texts):
    write_file("news/classes.txt", "World\nSports\n")
    write_file("news/readme.txt", "About the data.")
    path = write_file(
        "news/train.csv", '"2","Cup final","A late goal.\\nFans cheer."\n"1","Talks","They ended with no deal."\n'
    )
    expected = [("Cup final\n\nA late goal.\nFans cheer.", "Sports"), ("Talks\n\nThey ended with no deal.", "World")]
    assert read_pairs(path.parent) == expected
    assert read_texts(path) == [text for text, _ in expected]
    with pytest.raises(DataError, match="row 2: class 3 has no name"):
        read_pairs(write_file("news/more.csv", '"1","A","b c d."\n"3","E","f g h."\n'))


def test_selected_columns_are_logged(write_file, read_corpus, caplog):
    read_corpus(write_file("a.csv", format_csv(header=("Review", "Stars"))))
    assert "  text from 'Review', label from 'Stars'" in caplog.text


def test_ambiguous_columns_error_lists_columns_and_option(write_file, read_pairs):
    path = write_file(
        "a.csv",
        "pros,cons,shop,mood\nlight and very cheap,a bit too loud,A,up\nnice to look at,broke in a day,B,down\n",
    )
    with pytest.raises(DataError, match=r"'pros', 'cons', 'shop', 'mood'.*--text-column"):
        read_pairs(path)
    with pytest.raises(DataError, match=r"could be in 'shop', 'mood'.*--label-column"):
        read_pairs(path, text_column="pros,cons")
    with pytest.raises(DataError, match=r"no column 'mod'.*--label-column"):
        read_pairs(path, text_column="pros", label_column="mod")
    assert read_pairs(path, text_column="Pros, Cons", label_column="MOOD")[0] == (
        "light and very cheap\n\na bit too loud",
        "up",
    )
