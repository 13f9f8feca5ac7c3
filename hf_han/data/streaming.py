"""Stream the texts to predict, one batch at a time."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from hf_han.core.labels import Label
from hf_han.data.columns import ColumnSelection, extract_texts, select_columns, validate_text_field
from hf_han.data.label_columns import extract_label_cells
from hf_han.data.records import Batch, NoLabelsError, ReadOptions, Source
from hf_han.data.shards import MAX_BATCH_ROWS, RowBatch, Shard
from hf_han.data.sources import SourceResolver

logger = logging.getLogger(__name__)


def stream_batches(
    source: Source,
    options: ReadOptions,
    batch_rows: int = MAX_BATCH_ROWS,
    with_labels: bool = False,
    classes: Sequence[Label] = (),
) -> Iterator[Batch]:
    """Yield the rows in order, at most `batch_rows` at a time, and log how each file is read.

    With `with_labels`, the batches also hold the labels, if the source has any: they may be a 0/1 column for each
    of `classes`.
    """
    options = replace(options, group_column=None)
    with ExitStack() as exit_stack:
        for shard in SourceResolver(options, exit_stack).select_split(source, "test")(False):
            yield from stream_shard(shard, options, batch_rows, with_labels, classes)


def stream_shard(
    shard: Shard,
    options: ReadOptions,
    batch_rows: int,
    with_labels: bool = False,
    classes: Sequence[Label] = (),
    *,
    drops_blank_rows: bool = False,
) -> Iterator[Batch]:
    """`stream_batches` for one shard. If the caller `drops_blank_rows`, a text in another field is an error."""
    columns = None
    logged_notes: set[str] = set()
    for batch in shard.batches:
        if columns is None:
            columns = _select_available_columns(shard, batch, options, with_labels, classes)
        # A directory of documents adds notes as it is read.
        if new_notes := [note for note in columns.describe(shard) if note not in logged_notes]:
            logger.info("%s: %s", shard.name, "; ".join(new_notes))
            logged_notes.update(new_notes)
        if drops_blank_rows and not options.text_column:
            validate_text_field(shard, batch, columns.text[0])
        texts = extract_texts(shard, batch, columns)
        labels, class_names = extract_label_cells(shard, batch, columns.label) if columns.label else ([], {})
        labels = [list(cell) if isinstance(cell, tuple) else cell for cell in labels]
        source_classes = tuple(class_names.values())
        for start in range(0, len(texts), batch_rows):
            window = slice(start, start + batch_rows)
            yield Batch(
                texts[window],
                batch.table[window],
                labels[window],
                source_classes,
                shard.name,
                batch.row_numbers[window],
                batch.records[window],
                batch.lines[window],
            )


def _select_available_columns(
    shard: Shard, batch: RowBatch, options: ReadOptions, with_labels: bool, classes: Sequence[Label]
) -> ColumnSelection:
    """Select the label column only if there is one, unless `options` names it."""
    try:
        return select_columns(shard, batch.table, options, labelled=with_labels, classes=classes)
    except NoLabelsError:
        if options.label_column:
            raise
        return select_columns(shard, batch.table, options, labelled=False)
