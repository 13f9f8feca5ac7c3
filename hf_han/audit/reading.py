"""Read the rows to audit, with the origin of each and its near-duplicates."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hf_han.core.labels import LabelSet
from hf_han.core.task import Task
from hf_han.data import ReadOptions, Source, Split
from hf_han.data.reading import read_split
from hf_han.data.shards import RowBatch, Shard
from hf_han.data.sources import SourceResolver
from hf_han.data.split_encoding import encode_split, infer_split_label_set
from hf_han.data.splitting import merge_groups
from hf_han.tokenization.duplicates import cluster_duplicates

logger = logging.getLogger(__name__)

DocumentPaths = dict[tuple[str, int], str]  # By the name of a directory and a row number.


@dataclass(frozen=True, eq=False)
class LabelledRows:
    name: str
    label_set: LabelSet
    split: Split  # Its `groups` join near-duplicates, and the rows of one user's group.
    cluster_ids: np.ndarray  # Equal for near-duplicates.
    document_paths: DocumentPaths

    def get_texts(self, indices: np.ndarray) -> list[str]:
        # `take` would first concatenate the chunks, which may be memory-mapped.
        return [self.split.texts[index].as_py() for index in indices.tolist()]

    def locate_rows(self, indices: np.ndarray) -> list[tuple[str, int]]:
        """Return each row's file and its number there. A document that is a file of its own is that file's row 1."""
        assert self.split.files is not None and self.split.row_numbers is not None
        files = self.split.files.take(pa.array(indices)).to_pylist()
        locations = zip(files, self.split.row_numbers[indices].tolist(), strict=True)
        return [(self.document_paths[key], 1) if key in self.document_paths else key for key in locations]


def read_rows(source: Source, options: ReadOptions, task: str | None) -> LabelledRows:
    """Read the training split of `source` as training does, and none of its other splits."""
    document_paths: DocumentPaths = {}

    def record_paths(shard: Shard, batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
        for batch in batches:
            if shard.has_fixed_columns and "file" in batch.table.column_names:  # A directory of documents.
                for row_number, path in zip(batch.row_numbers.tolist(), batch.table["file"].to_pylist(), strict=True):
                    document_paths[shard.name, row_number] = f"{shard.name.rstrip('/')}/{path}"
            yield batch

    with ExitStack() as exit_stack:
        reader = SourceResolver(options, exit_stack).select_split(source, "train")

        def iter_shards(is_labelled: bool) -> Iterator[Shard]:
            for shard in reader(is_labelled):
                shard.batches = record_paths(shard, shard.batches)  # Not a copy: readers set fields as they go.
                yield shard

        raw = read_split(iter_shards, options, "train", is_regression=task == Task.REGRESSION)
    label_set, summary = infer_split_label_set(raw, task, None)
    split = encode_split(raw, label_set)
    for line in f"Auditing {len(split):,} rows from {raw.name}", *(f"  {note}" for note in raw.notes), *summary:
        logger.info(line)
    # Not the weak matches: short texts that differ in one word often differ in their labels for a reason.
    cluster_ids = cluster_duplicates(split.texts).strong_ids
    split = replace(split, groups=merge_groups(cluster_ids, raw.groups), soft_targets=None, weights=None)
    return LabelledRows(raw.name, label_set, split, cluster_ids, document_paths)
