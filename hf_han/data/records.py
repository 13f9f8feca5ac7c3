"""The data layer's input and output types, and its limits. It imports neither NumPy nor Arrow."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_han.core.errors import DataError, format_option

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from hf_han.core.labels import Label, LabelSet

MAX_DOCUMENT_BYTES = 50_000_000
MAX_CLASSES = 20_000
MAX_MULTI_LABEL_CELLS = 2_000_000_000
MAX_HELD_OUT_ROWS = 10_000

FORMATS = ("csv", "json", "jsonl", "parquet", "excel", "fasttext", "tang", "lines", "document")
SAMPLE_PATH = Path(__file__).parent / "sample" / "reviews.csv"


class NoLabelsError(DataError):
    """No row has a label, as in the test split of a competition."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. A field that is None is inferred from the data."""

    text_column: str | None = None  # Comma-separated names are joined.
    label_column: str | None = None  # Comma-separated names are 0/1 columns, one per class.
    group_column: str | None = None
    encoding: str | None = None
    format: str | None = None  # One of FORMATS.
    header: bool | None = None  # Whether the first row of a CSV file or a sheet names its columns.
    subset: str | None = None  # The configuration of a Hub data set.
    delimiter: str | None = None  # Between the cells of a CSV file. A tab may be written as "tab" or "\\t".
    decimal: str | None = None  # The decimal mark of the labels, "." or ",". It implies a regression.
    soft_label_column: str | None = None  # Another model's scores. Comma-separated names are one column per class.
    weight_column: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and (not self.delimiter or set(self.delimiter) & set('"\r\n')):
            raise DataError(f"{format_option('delimiter')} must not be empty, a quote or a line break.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"{format_option('decimal', self.decimal)} is not a decimal mark. Give '.' or ','.")
        if self.format not in (None, *FORMATS):
            raise DataError(f"{format_option('format', self.format)} is unknown. Choose one of {', '.join(FORMATS)}.")
        try:
            "text".encode(self.codec)
        except LookupError:
            option = format_option("encoding", self.encoding)
            raise DataError(f"{option} is unknown. Try cp1252, utf-16 or gb18030.") from None

    @property
    def codec(self) -> str:
        return "utf-8-sig" if (self.encoding or "utf-8").lower() in ("utf-8", "utf8") else str(self.encoding)


@dataclass(frozen=True, eq=False)
class Examples:
    """Data in memory: lists, arrays, Series or `Dataset` columns of equal length."""

    texts: Any
    labels: Any = None
    groups: Any = None
    soft_labels: Any = None
    weights: Any = None


SingleSource = str | os.PathLike[str] | Examples
Source = SingleSource | Sequence[SingleSource]  # A path may be a glob.


@dataclass(eq=False)
class Split:
    """Labelled texts.

    texts        (N,)    large_string, memory-mapped when large
    targets      (N,)    int64 class index, -1 for a class that training never saw; or float32 for regression
                 (N, C)  bool, for multi-label
    groups       (N,)    int64, equal for near-duplicates and for rows of one group; always set in a `Corpus`
    unseen               for each label that is not a class, the indices of its rows
    row_numbers  (N,)    int64, each row's number in its file, as a spreadsheet counts
    files        (N,)    dictionary-encoded string, each row's file name
    soft_targets (N, C)  float32 probabilities, or (N, 1) values, that training fits in place of `targets`
    weights      (N,)    float32 weight of each row's loss, with a mean of 1
    """

    texts: pa.ChunkedArray
    targets: np.ndarray
    groups: np.ndarray | None = None
    unseen: dict[Label, np.ndarray] = field(default_factory=dict)
    row_numbers: np.ndarray | None = None
    files: pa.DictionaryArray | None = None
    soft_targets: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def training_targets(self) -> np.ndarray:
        return self.targets if self.soft_targets is None else self.soft_targets


@dataclass(eq=False)
class Corpus:
    """The data of a training run."""

    label_set: LabelSet
    train: Split
    validation: Split | None
    test: Split | None
    unlabelled: pa.ChunkedArray | None
    held_out: bool  # Whether `validation` was split off from `train`.
    hub_id: str | None  # If all of it comes from one Hub data set.


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows to predict: their texts, and the input's own columns."""

    texts: pa.Array
    table: pa.Table
    labels: list[Any]  # Unparsed cells. Empty unless they were requested and found.
    source_classes: tuple[str, ...] = ()  # The classes in order, if the source declares them.
    file: str = ""
    row_numbers: np.ndarray | None = None  # In `file`, as a spreadsheet counts.
    records: Sequence[str | dict[str, Any]] = ()  # As in `RowBatch`.
    lines: Sequence[str] = ()  # As in `RowBatch`.
