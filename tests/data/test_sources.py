import io
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from hf_han.core.texts import to_text_list
from hf_han.data import DataError, Examples, ReadOptions, load_corpus, stream_batches

pytestmark = pytest.mark.usefixtures("flag_names")

CSV_TEMPLATE = "text,label\n{0} one,good\n{0} two,bad\n"
FEATURES = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"]))


def make_dataset(labels):
    return datasets.Dataset.from_dict({"text": ["first", "second"], "label": labels}, features=FEATURES)


@pytest.fixture
def imdb_directory(tmp_path, write_file):
    """A directory with the layout of aclImdb."""
    for name in ("train/pos/1", "train/neg/2", "train/unsup/3", "test/pos/4", "test/neg/5", "train/urls_pos"):
        write_file(f"imdb/{name}.txt", f"Text {name}")
    for name in ("README", "imdb.vocab", "train/pos/.DS_Store"):
        write_file(f"imdb/{name}", "not data")
    return tmp_path / "imdb"


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_split_directories_with_class_subdirectories(archive, imdb_directory, read_pairs, caplog):
    source = shutil.make_archive(imdb_directory, archive, imdb_directory.parent, "imdb") if archive else imdb_directory
    assert read_pairs(source) == [("Text train/neg/2", "neg"), ("Text train/pos/1", "pos")]
    corpus = load_corpus(source, unlabelled=source, options=ReadOptions())
    assert corpus.test.texts.to_pylist() == ["Text test/neg/5", "Text test/pos/4"]
    assert corpus.unlabelled.to_pylist() == ["Text train/unsup/3"]
    assert "train: skipped urls_pos.txt" in caplog.text


def test_split_suffix_selects_split(imdb_directory, read_texts):
    assert read_texts(imdb_directory) == ["Text test/neg/5", "Text test/pos/4"]
    assert read_texts(f"{imdb_directory}:unsup") == ["Text train/unsup/3"]
    with pytest.raises(DataError, match="has no dev split, only test, train"):
        read_texts(f"{imdb_directory}:dev")


def test_class_directories_with_reserved_names_are_read(tmp_path, write_file, read_corpus):
    names = ("_other", "bus", "license", "train")
    for name in names:
        write_file(f"{name}/license.txt", f"About {name}")
    assert read_corpus(tmp_path).label_set.classes == names


@pytest.mark.parametrize("names", [["a.txt"], ["test1.txt", "test2.txt"]])
def test_each_text_file_in_directory_is_one_document(names, tmp_path, write_file):
    for name in names:
        write_file(name, "One.\nTwo.")
    (batch,) = stream_batches(tmp_path, ReadOptions())
    assert batch.table.to_pylist() == [{"file": name, "text": "One.\nTwo."} for name in names]


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_directory_of_split_files_and_shards(suffix, tmp_path, write_file, read_corpus):
    for name in ("train-0", "train-1", "dev", "test"):
        write_file(name + suffix, CSV_TEMPLATE.format(name))
    corpus = read_corpus(tmp_path)
    assert (len(corpus.train), len(corpus.test), corpus.held_out) == (4, 2, False)
    assert corpus.validation.texts.to_pylist() == ["dev one", "dev two"]


@pytest.mark.parametrize("test", ["text,label\nhidden,\n", "id,text\n1,hidden\n"])
def test_unlabelled_test_split_is_skipped_unless_requested(test, tmp_path, write_file, read_corpus, caplog):
    write_file("train.csv", CSV_TEMPLATE.format("train"))
    path = write_file("test.csv", test)
    corpus = read_corpus(tmp_path)
    assert corpus.test is None
    assert "The test split has no labels, and is not used" in caplog.text
    with pytest.raises(DataError, match="label"):
        read_corpus(tmp_path, test=path)


def test_class_label_names_are_read_from_parquet_and_save_to_disk(tmp_path, read_pairs, read_corpus):
    make_dataset([1, 0]).to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(train=make_dataset([1, 0]), test=make_dataset([-1, -1])).save_to_disk(tmp_path / "saved")
    for name in ("a.parquet", "saved"):
        assert read_pairs(tmp_path / name) == [("first", "neg"), ("second", "pos")]
        assert read_corpus(tmp_path / name).label_set.classes == ("pos", "neg")


def test_hub_id_and_subset_are_passed_to_datasets(tmp_path, monkeypatch, write_file, read_corpus, read_texts):
    for split in ("train", "test"):
        make_dataset([1, 0]).to_parquet(tmp_path / f"repo/en/{split}.parquet")
    write_file(
        "repo/README.md", "---\nconfigs:\n- config_name: en\n  data_dir: en\n- config_name: fr\n  data_dir: en\n---\n"
    )
    load_dataset = datasets.load_dataset
    paths = {"org/reviews": str(tmp_path / "repo")}
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, subset: load_dataset(paths[name], subset, cache_dir=tmp_path)
    )
    corpus = read_corpus("org/reviews", subset="en")
    assert (corpus.label_set.classes, corpus.test.targets.tolist()) == (("pos", "neg"), [1, 0])
    assert read_texts("org/reviews:train", subset="en") == ["first", "second"]
    with pytest.raises(DataError, match="--subset"):
        read_corpus("org/reviews")


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """The ids passed to a mock of `load_dataset`, with `tmp_path` as the working directory."""
    hub_ids = []
    monkeypatch.setattr(datasets, "load_dataset", lambda hub_id, _: hub_ids.append(hub_id) or make_dataset([1, 0]))
    monkeypatch.chdir(tmp_path)
    return hub_ids


@pytest.mark.parametrize(
    "source",
    [
        *("missing.csv", "other/missing.parquet", "other/missing.gz", "./missing", "", "missing", "a/b/c", "~/missing"),
        *("exports/salaries", "exports/salaries:train", "exports/salaries.cvs", Path("other/salaries:train")),
    ],
)
def test_mistyped_path_is_not_sent_to_hub(source, tmp_path, hub_requests, read_corpus):
    (tmp_path / "exports").mkdir()
    with pytest.raises(DataError, match="no such file or directory"):
        read_corpus(source)
    assert hub_requests == []


def test_hub_prefix_overrides_local_directory(tmp_path, hub_requests, read_corpus):
    (tmp_path / "org").mkdir()
    with pytest.raises(DataError, match="write hf://datasets/org/reviews"):
        read_corpus("org/reviews")
    assert read_corpus("hf://datasets/org/reviews").hub_id == "org/reviews"
    assert hub_requests == ["org/reviews"]


@pytest.mark.parametrize(
    "names",
    [
        ("garden.csv", "test_kits.csv", "toys.csv"),
        ("bus.csv", "plane.csv", "train.csv"),
        ("dev.csv", "sales.csv"),
        ("dev_boards.csv", "test_kits.csv"),
        ("cars.csv", "dev_boards.csv", "train_sets.csv"),
        ("license.csv", "readme.csv"),
        ("2023/a.csv", "2024/b.csv", "dev_builds/c.csv"),
    ],
    ids="+".join,
)
def test_split_word_in_name_drops_no_table(names, tmp_path, write_file, read_pairs, read_texts):
    for name in names:
        write_file(name, CSV_TEMPLATE.format(name))
    expected = [f"{name} {number}" for name in names for number in ("one", "two")]
    assert [text for text, _ in read_pairs(tmp_path)] == read_texts(tmp_path) == expected


def test_split_word_in_class_directory_name(tmp_path, write_file, read_corpus):
    for name in ("dev_boards", "test_kits"):
        write_file(f"{name}/1.txt", f"About {name}")
    assert read_corpus(tmp_path).label_set.classes == ("dev_boards", "test_kits")


@pytest.mark.parametrize(
    ("train", "test", "other"),
    [
        ("train.csv", "test.csv", "all.csv"),
        ("shop_train.csv", "shop_test.csv", "notes.txt"),
        ("train.csv", "test.csv", "old/a.csv"),
        ("train/a.csv", "test/a.csv", "old/a.csv"),
        ("train/a.csv", "test/a.csv", "all.csv"),
        ("split=train/a.csv", "split=test/a.csv", "README.md"),
    ],
)
def test_entry_beside_splits_is_logged(train, test, other, tmp_path, write_file, read_corpus, read_texts, caplog):
    for name in (train, test, other):
        write_file(name, CSV_TEMPLATE.format(name))
    corpus = read_corpus(tmp_path)
    assert (corpus.train.texts[0].as_py(), len(corpus.train), len(corpus.test)) == (f"{train} one", 2, 2)
    assert caplog.messages.count(f"{tmp_path}: skipped {other.partition('/')[0]}") == 1
    assert read_texts(tmp_path) == [f"{test} one", f"{test} two"]
    assert "reading only the test split" in caplog.text


@pytest.mark.parametrize("names", [["train.csv"], ["train_data.csv", "test_set.csv"], ["bad/1.txt", "good/1.txt"]])
def test_table_without_texts_is_skipped(names, tmp_path, write_file, read_corpus, caplog):
    for name in names:
        write_file(name, CSV_TEMPLATE.format(name))
    write_file("submission.csv", "id,label\n1,good\n")
    assert len(read_corpus(tmp_path).train) == 2
    assert "skipped submission.csv" in caplog.text


def test_splits_of_subdirectories_are_merged(tmp_path, write_file, read_corpus):
    for name in ("de/train", "de/test", "fr/train", "fr/test"):
        write_file(f"{name}.csv", CSV_TEMPLATE.format(name))
    assert read_corpus(tmp_path).test.texts.to_pylist() == ["de/test one", "de/test two", "fr/test one", "fr/test two"]


@pytest.mark.parametrize("labels", [["test", "train"], [10, 2], ["a/b", "c d"]])
def test_partition_directories_become_columns(labels, tmp_path, write_file, read_pairs):
    rows = [{"text": f"t{index}", "region": "north", "label": labels[index % 2]} for index in range(4)]
    pd.DataFrame(rows).to_parquet(tmp_path, partition_cols=["region", "label"])
    write_file("_SUCCESS", "")
    assert sorted(read_pairs(tmp_path)) == [(row["text"], row["label"]) for row in rows]
    actual = [row for batch in stream_batches(tmp_path, ReadOptions()) for row in batch.table.to_pylist()]
    assert sorted(actual, key=lambda row: row["text"]) == rows


def test_several_sources_and_globs(tmp_path, write_file, read_corpus, read_texts):
    for name in ("a", "b", "more/c", "more/[d]", "splits/train", "splits/test"):
        write_file(f"{name}.csv", CSV_TEMPLATE.format(name))

    def list_files(texts):
        return [text.split()[0] for text in texts[::2]]

    assert list_files(read_texts([tmp_path / "b.csv", f"{tmp_path}/*.csv"])) == ["b", "a"]
    assert list_files(read_texts(f"{tmp_path}/more/**")) == ["more/[d]", "more/c"]
    assert list_files(read_texts(f"{tmp_path}/more/[d].csv")) == ["more/[d]"]
    assert list_files(read_texts(f"{tmp_path}/spl*:train")) == ["splits/train"]
    corpus = read_corpus([tmp_path / "a.csv", tmp_path / "splits"])
    assert list_files(corpus.train.texts.to_pylist()) == ["a", "splits/train"]
    assert list_files(corpus.test.texts.to_pylist()) == ["splits/test"]
    with pytest.raises(DataError, match="no file or directory matches"):
        read_corpus([tmp_path / "a.csv", f"{tmp_path}/*.tsv"])


def test_standard_input(monkeypatch, read_texts, read_pairs):
    def set_stdin(content):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        return "-"

    assert read_texts(set_stdin("Un, deux.\n\nTrès bien.\n")) == ["Un, deux.", "", "Très bien."]
    assert read_texts(set_stdin(CSV_TEMPLATE.format("a")), format="csv") == ["a one", "a two"]
    assert read_texts(set_stdin('{"text": "a"}\n'), format="jsonl") == ["a"]
    assert read_pairs(set_stdin(CSV_TEMPLATE.format("a"))) == [("a one", "good"), ("a two", "bad")]


COLLECTIONS = {
    "tuple": tuple,
    "generator": iter,
    "array": np.array,
    "column-vector": lambda values: np.array(values)[:, None],
    "series": lambda values: pd.Series(values, index=[9, 4]),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "arrow": pa.array,
    "dataset-column": lambda values: datasets.Dataset.from_dict({"values": values})["values"],
}


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_in_memory_collections(kind, read_pairs):
    wrap = COLLECTIONS[kind]
    rows = read_pairs(Examples(wrap(["a", "b"]), wrap([7, 3])))
    assert rows == [("a", 7), ("b", 3)]
    assert type(rows[0][1]) is int


@pytest.mark.parametrize("wrap", [np.array, csr_array])
def test_each_label_matrix_column_is_a_class(wrap, read_corpus):
    matrix = [[1, 0, 1], [0, 0, 1], [0, 0, 0]]
    corpus = read_corpus(Examples(["a", "b", "c"], wrap(matrix)))
    assert (corpus.label_set.classes, corpus.train.targets.tolist()) == ((0, 1, 2), matrix)


def test_missing_in_memory_texts_are_blank():
    assert to_text_list(pd.Series(["a", None, np.nan, pd.NA, 7], dtype=object)) == ["a", "", "", "", "7"]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (Examples("one text", [1]), "Put it in a list"),
        (Examples(["a", "b"], [1]), "2 texts but 1 labels"),
        (Examples([["a"], ["b"]], [0, 1]), "index 0 is of type list"),
        (Examples(pd.DataFrame({"a": ["x"], "b": ["y"]}), [1]), "Select the column"),
        (Examples(["a", "b"]), "there are no labels"),
        (Examples([], []), "no usable rows"),
    ],
)
def test_invalid_examples_error_names_cause(examples, message, read_corpus):
    with pytest.raises(DataError, match=message):
        read_corpus(examples)
