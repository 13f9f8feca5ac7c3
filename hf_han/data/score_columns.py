"""Extract the numeric columns beside a text: soft labels and row weights."""

import ast
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import is_number
from hf_han.data.columns import find_columns, normalize_column_name
from hf_han.data.records import MAX_CLASSES
from hf_han.data.shards import RowBatch, Shard

EMPTY_MARK = "\0"  # The class under which a row records an empty mapping, which means "no label applies".
CLASS_PREFIX = re.compile(r"^(predicted_)*(soft_label|scores?|probability|proba?|p)_", re.IGNORECASE)
_CONFIDENCE_NAMES, _LABEL_NAMES = {"score", "predictedscore", "confidence"}, ("predictedlabel", "label")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MAX_SCORES = 500_000_000


@dataclass(frozen=True)
class ScoreSelection:
    names: list[str]
    classes: list[str]  # Of each column. Empty if the one column holds a whole soft label.
    top_label: str | None = None  # The column of the class whose confidence that column holds.
    is_multi_label: bool = False  # Whether the file says so.


def select_score_columns(shard: Shard, table: pa.Table, requested: str) -> ScoreSelection:
    """`requested` is a list of columns, or the prefix of one column per class, as "score" is of "score_spam"."""
    all_names, prefix = table.column_names, f"{requested.casefold()}_"
    name_by_key = {normalize_column_name(name): name for name in all_names}
    label = next((name_by_key[key] for key in _LABEL_NAMES if key in name_by_key), None)
    # `predict` appends a label, its score unless the task is multi-label, each class's score, and "blank".
    is_prediction = label is not None and "blank" in name_by_key
    start = all_names.index(label) if is_prediction else 0
    names = [name for name in all_names[start:] if name.casefold().startswith(prefix)]
    exact_names = [name for name in all_names[start:] if name.casefold() == requested.casefold()]
    if names and (is_prediction or not exact_names):
        classes = [name[len(prefix) :] for name in names]
        return ScoreSelection(names + exact_names, classes, is_multi_label=is_prediction and not exact_names)
    names = find_columns(shard, table, requested, "soft_label_column")
    if len(names) > 1:
        has_prefixes = all(map(CLASS_PREFIX.match, names))
        return ScoreSelection(names, [CLASS_PREFIX.sub("", name) for name in names] if has_prefixes else names)
    return ScoreSelection(names, [], label if normalize_column_name(names[0]) in _CONFIDENCE_NAMES else None)


@dataclass
class ScoreTable:
    """The soft labels of a split as read, with NaN for each score that a row does not give."""

    class_indices: dict[str, int] = field(default_factory=dict)
    scalar_name: str | None = None  # Of a column that holds one number per row. Its class is then "".
    is_top_label: bool = False
    is_multi_label: bool = False
    chunks: list[np.ndarray] = field(default_factory=list)

    def extract_scores(
        self, shard: Shard, batch: RowBatch, selection: ScoreSelection, is_regression: bool
    ) -> np.ndarray:
        """Return the scores of `batch`, for the classes seen so far."""
        self.is_multi_label |= selection.is_multi_label
        if selection.classes:
            indices = [self._get_index(name) for name in selection.classes]
            scores = np.full((len(batch.table), len(self.class_indices)), np.nan, np.float32)
            for index, name in zip(indices, selection.names, strict=False):
                scores[:, index] = extract_numbers(shard, batch, name)
            return scores
        name, entries = selection.names[0], []
        cells = _get_column(batch, name).to_pylist(maps_as_pydicts="lossy")
        has_top_label = selection.top_label and not is_regression
        labels = _get_column(batch, selection.top_label or "").to_pylist() if has_top_label else [""] * len(cells)
        for row, (cell, label) in enumerate(zip(cells, labels, strict=True)):
            try:
                row_scores = _parse_cell(cell)
            except (ValueError, TypeError, KeyError, SyntaxError, RecursionError):
                raise _build_cell_error(shard, batch, row, name, "a number, a list or a mapping of numbers") from None
            if "" in row_scores:
                has_no_label = has_top_label and label in (None, "")  # The model abstained, or the text is blank.
                row_scores = {} if has_no_label else {str(label): row_scores[""]}
                self.scalar_name, self.is_top_label = name, bool(has_top_label)
            entries += [
                (row, self._get_index(key), score) for key, score in row_scores.items() if not math.isnan(score)
            ]
        scores = np.full((len(cells), len(self.class_indices)), np.nan, np.float32)
        if entries:
            rows, columns, values = zip(*entries, strict=True)
            scores[rows, columns] = values
        return scores

    def add_scores(self, scores: np.ndarray) -> None:
        self.chunks.append(scores)
        if sum(map(len, self.chunks)) * len(self.class_indices) > _MAX_SCORES:
            raise DataError(f"The soft labels have over {_MAX_SCORES:,} scores (rows times classes). Use fewer rows.")

    def to_array(self) -> np.ndarray:
        widths = (((0, 0), (0, len(self.class_indices) - chunk.shape[1])) for chunk in self.chunks)
        return np.concatenate([np.pad(*pair, constant_values=np.nan) for pair in zip(self.chunks, widths, strict=True)])

    def _get_index(self, name: str) -> int:
        index = self.class_indices.setdefault(name, len(self.class_indices))
        if index == MAX_CLASSES:
            raise DataError(
                f"The soft labels have over {MAX_CLASSES:,} classes. Check {format_option('soft_label_column')}."
            )
        return index


def extract_weights(shard: Shard, batch: RowBatch, name: str, is_used: np.ndarray) -> np.ndarray:
    weights = extract_numbers(shard, batch, name)
    if (is_invalid := ~(weights >= 0) & is_used).any():
        raise _build_cell_error(shard, batch, int(is_invalid.argmax()), name, "a weight of at least 0")
    return weights


def extract_numbers(shard: Shard, batch: RowBatch, name: str) -> np.ndarray:
    """Return the column `name`, with NaN for an empty cell."""
    column = _get_column(batch, name)
    if pa.types.is_floating(column.type) and not np.isinf(values := column.to_numpy()).any():
        return values
    numbers = np.empty(len(column))
    for row, cell in enumerate(column.to_pylist()):
        try:
            numbers[row] = _parse_number(cell)
        except (ValueError, TypeError):
            raise _build_cell_error(shard, batch, row, name, "a number") from None
    return numbers


def _get_column(batch: RowBatch, name: str) -> Any:
    return batch.table[name] if name in batch.table.column_names else pa.nulls(len(batch.table))


def _parse_number(cell: Any) -> float:
    """Accept what spreadsheets write: 0.85, 0,85 and 85%. 1,250 is ambiguous."""
    if isinstance(cell, str):
        text = cell.strip().replace(",", ".").removesuffix("%")
        if (text and not is_number(text)) or _THOUSANDS.fullmatch(cell.strip()):
            raise ValueError(cell)
        return float(text or "nan") / (100 if "%" in cell else 1)
    if math.isinf(number := math.nan if cell is None else float(cell)):
        raise ValueError(cell)
    return number


def _parse_cell(cell: Any) -> dict[str, float]:
    """Return the scores by class name. A list's classes are its indices, and a single number's is ""."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        try:
            cell = json.loads(cell)
        except ValueError:  # pandas writes Python literals to CSV.
            cell = ast.literal_eval(cell.strip())
    if isinstance(cell, dict) and cell.keys() == {"label", "score"}:
        cell = [cell]
    if isinstance(cell, list):  # The stock pipeline returns such records.
        cell = dict(
            (item["label"], item["score"]) if isinstance(item, dict) else (index, item)
            for index, item in enumerate(cell)
        )
    items = cell.items() if isinstance(cell, dict) else [("", cell)]
    scores = {str(key): score for key, value in items if not math.isnan(score := _parse_number(value))}
    return scores or ({EMPTY_MARK: 0} if isinstance(cell, dict) else {})


def _build_cell_error(shard: Shard, batch: RowBatch, row: int, name: str, expected: str) -> DataError:
    value = repr(_get_column(batch, name)[row].as_py())[:80]
    return DataError(f"{shard.name}, row {batch.row_numbers[row]}: column {name!r} holds {value}, not {expected}.")
