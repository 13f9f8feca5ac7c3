"""Read one split in a single pass: store its texts, and record each row's origin, label and group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_han.core.errors import DataError
from hf_han.core.escaping import format_list
from hf_han.core.labels import Label
from hf_han.data.columns import (
    LABEL_NAMES,
    ColumnSelection,
    extract_texts,
    find_columns,
    normalize_column_name,
    select_columns,
)
from hf_han.data.label_columns import LabelColumn, extract_label_cells, to_cell
from hf_han.data.records import NoLabelsError, ReadOptions
from hf_han.data.score_columns import ScoreSelection, ScoreTable, extract_weights, select_score_columns
from hf_han.data.shards import RowBatch, Shard, serialize_value
from hf_han.data.sources import SplitReader
from hf_han.data.text_store import store_texts

SCORED_SPLITS = ("validation", "test")


@dataclass
class RawSplit:
    """A split whose labels are not parsed yet. The arrays have one entry per row."""

    name: str
    texts: pa.ChunkedArray
    row_numbers: np.ndarray
    files: pa.DictionaryArray
    labels: LabelColumn
    label_codes: np.ndarray  # -1 for a row with only a soft label. Empty in the unlabelled split.
    groups: np.ndarray | None
    scores: ScoreTable | None
    weights: np.ndarray | None
    notes: list[str]  # The split's lines in the report, which later steps extend.

    def locate_row(self, index: int) -> str:
        return f"{self.files[index]}, row {self.row_numbers[index]}"


def read_split(
    reader: SplitReader,
    options: ReadOptions,
    split_name: str,
    classes: Sequence[Label] = (),
    is_regression: bool = False,
    is_labelled: bool = True,
) -> RawSplit:
    """Read every row. Where the source has a 0/1 column for each of `classes`, those are its labels."""
    options = options if split_name == "train" else replace(options, group_column=None, weight_column=None)
    return _SplitBuilder(options, split_name, classes, is_regression, is_labelled).build_split(reader)


class _SplitBuilder:
    def __init__(
        self, options: ReadOptions, split_name: str, classes: Sequence[Label], is_regression: bool, is_labelled: bool
    ) -> None:
        self.options, self.classes, self.is_regression = options, classes, is_regression
        self.is_labelled, self.is_scored = is_labelled and split_name != "unlabelled", split_name in SCORED_SPLITS
        self.file_names: list[str] = []
        self.notes: dict[str, None] = {}  # An ordered set.
        self.labels = LabelColumn(decimal=options.decimal)
        self.scores = ScoreTable()
        self.score_columns: ScoreSelection | None = None  # This and the next are the current shard's.
        self.weight_column: str | None = None
        self.has_weights = False
        self.group_ids: dict[Any, int] = {}
        self.array_chunks: dict[str, list[np.ndarray]] = defaultdict(list)
        self.issues: dict[str, tuple[int, str]] = {}  # By description: the row count and the first location.

    def build_split(self, reader: SplitReader) -> RawSplit:
        texts = store_texts(self._iter_text_chunks(reader))
        name = self.file_names[0] + (f" and {len(self.file_names) - 1} more" if len(self.file_names) > 1 else "")
        issues = [f"{issue}: {count:,} (first at {location})" for issue, (count, location) in self.issues.items()]
        notes = [*self.notes, *issues]
        if not len(texts):
            error_type = NoLabelsError if issues and self.is_labelled else DataError
            raise error_type(f"{name} has no usable rows. {'; '.join(notes) or 'It is empty'}. Check the file.")
        arrays = {key: np.concatenate(chunks) for key, chunks in self.array_chunks.items()}
        groups = arrays["groups"]
        groups[groups < 0] = len(self.group_ids) + np.arange((groups < 0).sum())  # From a source without groups.
        return RawSplit(
            name=name,
            texts=texts,
            row_numbers=arrays["row_numbers"],
            files=pa.DictionaryArray.from_arrays(
                arrays["file_indices"], [name.encode(errors="replace").decode() for name in self.file_names]
            ),
            labels=replace(self.labels, name=name),
            label_codes=arrays.get("label_codes", np.empty(0, np.int64)),
            groups=groups if self.group_ids else None,
            scores=self.scores if self.scores.class_indices else None,
            weights=arrays["weights"] if self.has_weights else None,
            notes=notes,
        )

    def _iter_text_chunks(self, reader: SplitReader) -> Iterator[pa.Array]:
        for shard in reader(self.is_labelled):
            self.file_names.append(shard.name)
            self.labels.is_typed &= shard.is_typed
            columns = None
            for batch in shard.batches:
                columns = columns or self._select_columns(shard, batch.table)
                yield self._add_batch(shard, batch, columns)
            self.labels.delimiter = shard.delimiter or self.labels.delimiter
            if columns:
                self.notes |= dict.fromkeys(columns.describe(shard))

    def _select_columns(self, shard: Shard, table: pa.Table) -> ColumnSelection:
        """Select the soft labels and weights first, so that they are not inferred as the text or the label."""
        options, self.score_columns, self.weight_column = self.options, None, None
        if shard.has_fixed_columns and "weight" in table.column_names:
            options = replace(options, weight_column="weight")
        if shard.has_fixed_columns and any(name.startswith("soft_label") for name in table.column_names):
            options = replace(options, soft_label_column="soft_label", label_column=None)
        if options.weight_column:
            self.weight_column = find_columns(shard, table, options.weight_column, "weight_column")[0]
            self.has_weights = True
            self.notes[f"weights from {self.weight_column!r}"] = None
        if options.soft_label_column and self.is_labelled:
            try:
                self.score_columns = select_score_columns(shard, table, options.soft_label_column)
            except DataError:
                if not self.is_scored:  # A test set may have true labels instead.
                    raise
        has_label = options.label_column or (shard.has_fixed_columns and "label" in table.column_names)
        used_names = {self.weight_column, *(self.score_columns.names if self.score_columns else ())} - {None}
        names = set(map(normalize_column_name, table.column_names))
        if self.is_scored and (has_label or names & (LABEL_NAMES[0] | LABEL_NAMES[1])):  # Score against true labels.
            self.score_columns = None
        if self.score_columns:
            self.notes[f"soft labels from {format_list(map(repr, self.score_columns.names))}"] = None
        labelled = self.is_labelled and bool(has_label or not self.score_columns)
        if used_names and not shard.has_fixed_columns:
            for parameter in "text_column", "label_column", "group_column":  # A position counts the dropped columns.
                if requested := getattr(options, parameter):
                    resolved: Any = {parameter: ",".join(find_columns(shard, table, requested, parameter))}
                    options = replace(options, **resolved)
            table = table.drop_columns(list(used_names))
        return select_columns(shard, table, options, labelled=labelled, classes=self.classes)

    def _add_batch(self, shard: Shard, batch: RowBatch, columns: ColumnSelection) -> pa.Array:
        """Record the usable rows of `batch`, and return their texts."""
        texts = extract_texts(shard, batch, columns)
        is_blank = pc.equal(pc.utf8_trim_whitespace(texts), "").to_numpy(zero_copy_only=False)
        is_kept = np.ones(len(texts), bool)
        cells: list[Any] = [None] * len(texts)
        scores = np.zeros((len(texts), 0), np.float32)
        if self.score_columns:
            scores = self.scores.extract_scores(shard, batch, self.score_columns, self.is_regression)
        if columns.label:
            cells, class_names = extract_label_cells(shard, batch, columns.label)
            self.labels.source_classes = tuple(class_names.values()) or self.labels.source_classes
            if class_names and class_names is shard.class_names:
                self.notes["class names from classes.txt"] = None
        if self.is_labelled:
            is_kept = np.array([cell is not None for cell in cells], bool) | ~np.isnan(scores).all(1)
            self._record_issue("rows without a label, left out", ~is_kept, batch)
        # Blank texts occur in production too, so dropping them from a scored split would inflate its metrics.
        self._record_issue(f"blank texts, {'scored too' if self.is_scored else 'left out'}", is_blank & is_kept, batch)
        if not self.is_scored:
            is_kept &= ~is_blank
        if self.weight_column:
            weights = extract_weights(shard, batch, self.weight_column, is_kept)
            self._record_issue("rows with a weight of 0, left out", is_kept & (weights == 0), batch)
            is_kept &= weights > 0
        self.array_chunks["weights"].append(weights[is_kept] if self.weight_column else np.ones(is_kept.sum()))
        self.scores.add_scores(scores[is_kept])
        row_numbers = batch.row_numbers[is_kept]
        self.array_chunks["row_numbers"].append(row_numbers)
        self.array_chunks["file_indices"].append(np.full(len(row_numbers), len(self.file_names) - 1, np.int32))
        if self.is_labelled:
            rows = zip(np.flatnonzero(is_kept).tolist(), row_numbers.tolist(), strict=True)
            codes = [
                -1 if cells[index] is None else self.labels.add_cell(cells[index], shard.name, row_number)
                for index, row_number in rows
            ]
            self.array_chunks["label_codes"].append(np.array(codes, np.int64))
        if columns.group:
            self.array_chunks["groups"].append(self._encode_groups(batch.table[columns.group].filter(is_kept)))
        else:
            self.array_chunks["groups"].append(np.full(len(row_numbers), -1))
        return texts if is_kept.all() else texts.filter(is_kept)

    def _encode_groups(self, column: pa.ChunkedArray) -> np.ndarray:
        # A row without a group is a group of its own.
        keys = (
            object() if cell is None else serialize_value(cell).strip() for cell in map(to_cell, column.to_pylist())
        )
        return np.array([self.group_ids.setdefault(key, len(self.group_ids)) for key in keys], np.int64)

    def _record_issue(self, issue: str, is_affected: np.ndarray, batch: RowBatch) -> None:
        if is_affected.any():
            prefix = f"{self.file_names[-1]}, " if len(self.file_names) > 1 else ""
            count, location = self.issues.get(issue, (0, f"{prefix}row {batch.row_numbers[is_affected.argmax()]}"))
            self.issues[issue] = (count + int(is_affected.sum()), location)
