"""The result of an audit, as tables and as a page."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from hf_han.audit.attribution import explain_rows
from hf_han.audit.fold_models import FoldModels
from hf_han.audit.reading import LabelledRows
from hf_han.audit.scoring import RowScores, are_labels_different
from hf_han.core.ragged import compute_offsets
from hf_han.core.task import Task
from hf_han.core.texts import measure_lengths
from hf_han.explanation.highlights import format_label
from hf_han.explanation.page.filters import PageTerms
from hf_han.explanation.page.rendering import MAX_PAGE_DOCUMENTS, MAX_PAGE_MEGABYTES, render_rows
from hf_han.explanation.page.rows import PageRow, RowSource

DEFAULT_PAGE_ROWS = 500
_CAUTION = "The suggestions come from models that were fitted on other rows, and can be wrong too."
_CONFLICT_STATUS = "conflicting duplicates"
_MAX_LINKED_ROWS = 3
_PAGE_TERMS = PageTerms("given", "suggested", "suspect", "agreed")


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """`ranking` and `conflicts` are Arrow tables. For data in memory, `index` replaces their `file` and `row`."""

    rows: LabelledRows
    models: FoldModels
    row_scores: RowScores
    conflict_groups: list[np.ndarray]
    is_in_memory: bool

    def __repr__(self) -> str:
        return f"<Audit: {self.format_summary()}>"

    @cached_property
    def ranked_indices(self) -> np.ndarray:
        return np.argsort(-self.row_scores.scores, kind="stable")

    @cached_property
    def suspect_indices(self) -> np.ndarray:
        return self.ranked_indices[self.row_scores.is_suspect[self.ranked_indices]]

    @cached_property
    def conflict_indices(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int64), *self.conflict_groups])

    @cached_property
    def ranking(self) -> pa.Table:
        """Every row by descending score: file, row, label, suggested_label, score, text."""
        return self.build_table(self.ranked_indices)

    @cached_property
    def conflicts(self) -> pa.Table:
        """The near-duplicates whose labels disagree: a `group` number from 1, then the columns of `ranking`."""
        numbers = np.arange(1, len(self.conflict_groups) + 1).repeat([*map(len, self.conflict_groups)])
        return self.build_table(self.conflict_indices).add_column(0, "group", pa.array(numbers))

    def format_summary(self) -> str:
        return (
            f"{len(self.rows.split):,} rows: {len(self.suspect_indices):,} suspect, "
            f"{len(self.conflict_indices):,} near-duplicates with conflicting labels"
        )

    def build_table(self, indices: np.ndarray) -> pa.Table:
        """Return the rows at `indices`, which count the rows that were read: those with a text and a label."""
        locations = self.rows.locate_rows(indices)
        numbers = np.array([number for _, number in locations], np.int64)
        files = pa.array([file for file, _ in locations], pa.string())
        return pa.table(
            ({"index": numbers - 1} if self.is_in_memory else {"file": files, "row": numbers})
            | {
                "label": self._decode_labels(self.rows.split.targets[indices]),
                "suggested_label": self._decode_labels(self.row_scores.suggestions[indices]),
                "score": self.row_scores.scores[indices].round(6),
                "text": pa.array(self.rows.get_texts(indices), pa.large_string()),
            }
        )

    def _decode_labels(self, targets: np.ndarray) -> pa.Array:
        label_set = self.rows.label_set
        if label_set.task is Task.REGRESSION:  # Through its shortest decimal form, the float32 4.1 stays 4.1.
            return pa.array(targets.astype(str).astype(np.float64))
        names = label_set.to_array()
        classes = pa.array(list(map(str, names)) if names.dtype == object else names)
        if label_set.task is Task.SINGLE:
            return classes.take(targets)
        return pa.LargeListArray.from_arrays(compute_offsets(targets.sum(1)), classes.take(targets.nonzero()[1]))

    def render_page(self, limit: int = DEFAULT_PAGE_ROWS) -> str:
        """Return an HTML page that explains the first `limit` suspect rows, and as many rows of `conflicts`."""
        if limit < 1:
            raise ValueError(f"limit must be at least 1; got {limit}.")
        indices = self._select_page_rows(limit)
        records = self.build_table(indices).to_pylist()
        explanations = explain_rows(self.models, indices, [row["text"] for row in records], self.rows.split.targets)
        page_indices = set(indices.tolist())
        groups = {index: group for group in self.conflict_groups for index in page_indices.intersection(group.tolist())}
        page_rows, is_regression = [], self.rows.label_set.task is Task.REGRESSION
        for index, record, details in zip(indices.tolist(), records, explanations, strict=True):
            notes = [] if is_regression else [f"audit score {record['score']:.4f}"]
            notes += [self._describe_conflict(index, groups[index])] if index in groups else []
            source = RowSource("", record["index"]) if self.is_in_memory else RowSource(record["file"], record["row"])
            error = record["score"] if is_regression or self.row_scores.is_suspect[index] else 0.0
            labels, statuses = (record["suggested_label"], record["label"]), [_CONFLICT_STATUS] * (index in groups)
            page_rows.append(PageRow(details[0], *labels, error, source, details, ". ".join(notes), statuses))
        introduction = f"{self.format_summary()}.", f"This page has {len(indices):,} of them. {_CAUTION}"
        return render_rows(page_rows, "Label audit", terms=_PAGE_TERMS, introduction=introduction)

    def _select_page_rows(self, limit: int) -> np.ndarray:
        """Return rows by descending score, up to the limits of a page. Without any finding, the highest scores."""
        findings = np.union1d(self.suspect_indices[:limit], self.conflict_indices[:limit])
        indices = self.ranked_indices[np.isin(self.ranked_indices, findings) if len(findings) else slice(limit)]
        byte_counts = measure_lengths(self.rows.split.texts)[indices].cumsum()
        return indices[byte_counts <= MAX_PAGE_MEGABYTES * 1e6][:MAX_PAGE_DOCUMENTS]

    def _describe_conflict(self, index: int, group: np.ndarray) -> str:
        """Name the first near-duplicates of a row that have another label."""
        targets = self.rows.split.targets
        others = group[are_labels_different(targets[group], targets[index])]
        [(file, _)], records = self.rows.locate_rows(np.array([index])), self.build_table(others[:_MAX_LINKED_ROWS])
        names = [
            f"{format_location(row, row.get('file') != file)} ({format_label(row['label'])})"
            for row in records.to_pylist()
        ]
        remainder = f" and {len(others) - len(names):,} more" if len(others) > len(names) else ""
        return f"Near-duplicate of {', '.join(names)}{remainder}"


def format_location(record: dict[str, Any], shows_file: bool) -> str:
    """Return where a row of an audit's table comes from."""
    if "index" in record:
        return f"row {record['index']}"
    return f"{format_label(record['file'])}, row {record['row']}" if shows_file else f"row {record['row']}"
