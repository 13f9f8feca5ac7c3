"""Parquet files."""

from collections.abc import Iterator

import pyarrow as pa

from hf_han.data.arrow_setup import require_pandas
from hf_han.data.files import InputFile
from hf_han.data.shards import MAX_BATCH_ROWS, MAX_BATCH_SIZE, Shard, number_tables


def read_parquet(file: InputFile) -> Shard:
    return Shard(file.name, number_tables(_iter_tables(file)))


def _iter_tables(file: InputFile) -> Iterator[pa.Table]:
    from pyarrow.parquet import ParquetFile

    with file.open_binary() as stream:
        # Without `buffer_size`, Arrow reads a whole row group at once, which may be the whole file.
        parquet = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        require_pandas(parquet.schema_arrow)
        byte_count = sum(parquet.metadata.row_group(index).total_byte_size for index in range(parquet.num_row_groups))
        batch_rows = min(MAX_BATCH_ROWS, 1 + MAX_BATCH_SIZE * parquet.metadata.num_rows // max(byte_count, 1))
        for batch in parquet.iter_batches(batch_rows, use_threads=False):
            yield pa.Table.from_batches([batch]).replace_schema_metadata(parquet.schema_arrow.metadata)
