import json

import pandas as pd
import pyarrow as pa
import pytest

from hf_han.data import DataError, ReadOptions
from hf_han.data.columns import select_columns
from hf_han.data.shards import Shard

pytestmark = pytest.mark.usefixtures("flag_names")

TEXTS = [f"The kettle in room {index} stopped working." for index in range(12)]
LABELS = ["repair", "refund"] * 6
INDICATORS = {"cats": [1, 0, 1] * 4, "dogs": [0, 1, 1] * 4, "rating": [0] * 12}


def select_labels(columns, classes=(), **options):
    table = pa.table({"id": range(12), "text": TEXTS, **columns})
    return select_columns(Shard("a", []), table, ReadOptions(**options), labelled=True, classes=classes).label


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(*columns, header=False):
        pd.DataFrame(dict(enumerate(columns))).to_csv(tmp_path / "a.csv", index=False, header=header)
        return tmp_path / "a.csv"

    return write_csv


@pytest.mark.parametrize(
    ("absent", "present"), [(0, 1), ("0.0", "1.0"), (False, True), ("No", "Yes"), ("", "x"), (None, 1.0)]
)
def test_column_per_class_is_detected(absent, present):
    columns = {name: [present if cell else absent for cell in cells] for name, cells in INDICATORS.items()}
    assert select_labels(columns) == list(INDICATORS)


def test_column_per_class_is_read_as_multi_label(write_csv, read_pairs):
    path = write_csv(TEXTS, *INDICATORS.values(), header=["text", *INDICATORS])
    assert [label for _, label in read_pairs(path)] == [["cats"], ["dogs"], ["cats", "dogs"]] * 4


def test_invalid_indicator_error_has_row_number(write_csv, read_pairs):
    path = write_csv(TEXTS, [1, 0] * 6, [0, 1] * 5 + ["n/a", 1], header=["text", "late", "broken"])
    with pytest.raises(DataError, match="row 12: column 'broken'"):
        read_pairs(path)


def test_named_label_column_has_priority_over_indicators():
    assert select_labels({**INDICATORS, "target": [0, 1] * 6}) == ["target"]


def test_model_classes_select_their_columns():
    assert select_labels({**INDICATORS, "category": LABELS}, classes=("Dogs", "cats")) == ["cats", "dogs"]


def test_indicators_beside_another_candidate_are_ambiguous():
    columns = {"late": [0, 1] * 6, "very broken": [1, 1, 0] * 4, "channel": LABELS}
    with pytest.raises(DataError, match="--label-column 'late,very broken'"):
        select_labels(columns)
    assert select_labels(columns, label_column="late,very broken") == ["late", "very broken"]


@pytest.mark.parametrize("header", [["a", "b", ""], ["a", "b", "Unnamed: 2"], False])
def test_sparse_unnamed_column_is_ignored(header, write_csv, read_pairs):
    path = write_csv(LABELS, TEXTS, [""] * 10 + ["and then it leaked"] * 2, header=header)
    assert read_pairs(path) == list(zip(TEXTS, LABELS, strict=True))


@pytest.mark.parametrize("template", ["Mon Jun {} 09:30:00 CET 2021", "{}. Juni 2021", "June {}, 2021 at 9:30 PM"])
def test_headerless_timestamp_is_neither_text_nor_label(template, write_csv, read_pairs):
    timestamps = [template.format(1 + index % 3) for index in range(12)]
    path = write_csv([1, 5] * 6, timestamps, ["web"] * 12, [f"user{index % 11}" for index in range(12)], TEXTS)
    assert read_pairs(path) == list(zip(TEXTS, [1, 5] * 6, strict=True))


@pytest.mark.parametrize("user_ids", [[1, 2, 3] * 4, [7001, 7002, 7003] * 4])
@pytest.mark.parametrize("labels", [LABELS, [index + 0.5 for index in range(12)]], ids=["classes", "values"])
def test_headerless_user_id_is_not_assumed_to_be_the_label(user_ids, labels, write_csv, read_pairs):
    path = write_csv(user_ids, TEXTS, labels)
    with pytest.raises(DataError, match=r"could be in 'column1', 'column3'.*--label-column"):
        read_pairs(path)
    assert read_pairs(path, label_column="3") == list(zip(TEXTS, labels, strict=True))


def test_headerless_prose_columns_are_joined_only_beside_the_label(write_csv, read_texts):
    assert read_texts(write_csv(LABELS, TEXTS, TEXTS))[0] == f"{TEXTS[0]}\n\n{TEXTS[0]}"
    with pytest.raises(DataError, match="--text-column"):
        read_texts(write_csv(LABELS, range(12), ["Shop on the corner"] * 12, TEXTS))


def test_text_in_nested_object(write_file, read_texts):
    path = write_file("a.json", json.dumps([{"id": 1, "data": {"text": "Broken lid", "title": "Lid"}}]))
    assert read_texts(path) == ["Broken lid"]
    assert read_texts(path, text_column="data.title") == ["Lid"]
