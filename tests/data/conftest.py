import csv
import io
import logging

import pytest

from hf_han.core.errors import use_flag_names
from hf_han.core.task import Task
from hf_han.data import ReadOptions, load_corpus, stream_batches


@pytest.fixture(autouse=True)
def _capture_info_log(caplog):
    """The data report is logged at INFO: tests read it from `caplog`."""
    caplog.set_level(logging.INFO, "hf_han")


@pytest.fixture
def flag_names():
    """Make messages name command-line flags."""
    with use_flag_names():
        yield


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a path relative to `tmp_path`, and return the full path."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def write_labels(write_file):
    """Write a CSV file with these label cells."""

    def write_labels(cells, name="a.csv"):
        buffer = io.StringIO()
        csv.writer(buffer).writerows([("text", "label"), *((f"{name} {row}", cell) for row, cell in enumerate(cells))])
        return write_file(name, buffer.getvalue())

    return write_labels


@pytest.fixture
def read_corpus():
    """Load a corpus with every row in `train`."""

    def read_corpus(source, *, test=None, task=None, known=None, **options):
        options = ReadOptions(**options)
        return load_corpus(source, test=test, options=options, task=task, known=known, validation_fraction=0)

    return read_corpus


@pytest.fixture
def read_pairs(read_corpus):
    """Return a source's rows as (text, label), as training reads them."""

    def read_pairs(source, **options):
        corpus = read_corpus(source, **options)
        classes, targets = corpus.label_set.classes, corpus.train.targets.tolist()
        if corpus.label_set.task is Task.SINGLE:
            targets = [classes[index] for index in targets]
        elif corpus.label_set.task is Task.MULTI:
            targets = [[label for label, is_set in zip(classes, row, strict=True) if is_set] for row in targets]
        return list(zip(corpus.train.texts.to_pylist(), targets, strict=True))

    return read_pairs


@pytest.fixture
def read_texts():
    """Return a source's texts, as prediction reads them."""

    def read_texts(source, **options):
        return [text for batch in stream_batches(source, ReadOptions(**options)) for text in batch.texts.to_pylist()]

    return read_texts
