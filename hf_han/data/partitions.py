"""Hive partitioning: a directory named `key=value` stands for a column that its files omit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from hf_han.data.shards import RowBatch, Shard, parse_record
from hf_han.data.split_readers import SplitReader

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Partition = tuple[str, pa.Scalar]  # The column's name and value.


def is_partition(path: Path) -> bool:
    """Return whether `path` stands for a column. `split=train` names a split instead."""
    return re.match(r"(?!split=)[^=]+=", path.name) is not None and path.is_dir()


def parse_partitions(paths: Iterable[Path]) -> dict[Path, Partition]:
    """Parse the partitions among sibling `paths`. As in Arrow and Spark, values are integers if all of them are."""
    pairs = {path: unquote(path.name).split("=", 1) for path in paths if is_partition(path)}
    are_integers = all(value == _NULL_VALUE or _INTEGER.fullmatch(value) for _, value in pairs.values())
    value_type = pa.int64() if are_integers else pa.string()
    return {
        path: (name, pa.scalar(None if value == _NULL_VALUE else value, pa.string()).cast(value_type))
        for path, (name, value) in pairs.items()
    }


def add_partition_column(reader: SplitReader, partition: Partition) -> SplitReader:
    name, value = partition

    def add_column(batch: RowBatch) -> RowBatch:
        if name in batch.table.column_names:
            return batch
        table = batch.table.append_column(name, pa.repeat(value, len(batch.table)))
        records = [parse_record(record) | {name: value.as_py()} for record in batch.records]
        return batch._replace(table=table, records=records)

    def read_shards(labelled: bool) -> Iterator[Shard]:
        return (replace(shard, batches=map(add_column, shard.batches)) for shard in reader(labelled))

    return read_shards
