"""`hf-han audit`."""

import logging
from argparse import Namespace
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from hf_han import data
from hf_han.audit import Audit, audit_source
from hf_han.audit.result import DEFAULT_PAGE_ROWS, format_location
from hf_han.cli.page_files import write_page
from hf_han.cli.validation import get_read_options
from hf_han.data.shards import MAX_BATCH_ROWS
from hf_han.explanation.highlights import format_label

logger = logging.getLogger(__name__)

_PRINTED_ROWS, _PRINTED_GROUPS, _PRINTED_ROWS_PER_GROUP, _PRINTED_CHARACTERS = 20, 5, 4, 110


def run_command(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("task", "vectors", "seed")}
    audit = audit_source(arguments.train, get_read_options(arguments), **options)
    if arguments.output:
        indices = audit.ranked_indices[: arguments.limit]
        chunks = np.array_split(indices, -(-len(indices) // MAX_BATCH_ROWS))
        _write_tables(arguments.output, arguments.train, map(audit.build_table, chunks))
    if arguments.conflicts:
        _write_tables(arguments.conflicts, arguments.train, [audit.conflicts])
    if arguments.html:
        write_page(arguments.html, audit.render_page(arguments.limit or DEFAULT_PAGE_ROWS))
    _print_findings(audit, arguments.limit or _PRINTED_ROWS)


def _write_tables(path: str, source: data.Source, tables: Iterable[pa.Table]) -> None:
    with data.TableWriter(path, source) as writer:
        for table in tables:
            writer.write(data.Batch(table["text"], table.drop_columns("text"), []), {"text": table["text"]})
    logger.info("Wrote %s", path)


def _print_findings(audit: Audit, limit: int) -> None:
    shows_file = len(audit.rows.split.files.dictionary) > 1 or bool(audit.rows.document_paths)  # type: ignore[union-attr]
    print(f"{audit.format_summary()}.")
    if records := audit.build_table(audit.suspect_indices[:limit]).to_pylist():
        print("\nMost suspect first, with the score, the given label and the suggested one:")
    for record in records:
        labels = f"{format_label(record['label'])} -> {format_label(record['suggested_label'])}"
        print(f"{record['score']:.4f}  {format_location(record, shows_file)}: {labels}")
        print(f"        {_abbreviate_text(record['text'])}")
    for number, group in enumerate(audit.conflict_groups[:_PRINTED_GROUPS], 1):
        print(f"\nNear-duplicates, group {number} of {len(audit.conflict_groups):,}, with {len(group):,} rows:")
        first_indices = np.unique(audit.rows.split.targets[group], return_index=True, axis=0)[1]
        for record in audit.build_table(group[np.sort(first_indices)[:_PRINTED_ROWS_PER_GROUP]]).to_pylist():
            print(f"  {format_location(record, shows_file)}: {format_label(record['label'])}")
            print(f"        {_abbreviate_text(record['text'])}")


def _abbreviate_text(text: str) -> str:
    line = " ".join(text[: 10 * _PRINTED_CHARACTERS].split())
    return format_label(line[:_PRINTED_CHARACTERS]) + "..." * (len(line) > _PRINTED_CHARACTERS)
