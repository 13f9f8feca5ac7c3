"""Read a file, a directory, a Hub data set or in-memory lists into texts and targets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_han.core.errors import DataError
from hf_han.data.records import (
    FORMATS,
    SAMPLE_PATH,
    Batch,
    Corpus,
    Examples,
    ReadOptions,
    Source,
    Split,
)

if TYPE_CHECKING:
    from hf_han.data.corpus import RawCorpus, SplitAssignment, apply_splits, assign_splits, select_rows
    from hf_han.data.label_matching import match_labels
    from hf_han.data.loading import load_corpus, load_split, read_corpus
    from hf_han.data.streaming import stream_batches
    from hf_han.data.text_store import iter_chunks
    from hf_han.data.writer import TableWriter, validate_output_path

# Imported lazily: they load NumPy and Arrow, which `--help` must not wait for.
_LAZY_MODULES = {
    "TableWriter": "writer",
    "validate_output_path": "writer",
    "match_labels": "label_matching",
    "RawCorpus": "corpus",
    "SplitAssignment": "corpus",
    "apply_splits": "corpus",
    "assign_splits": "corpus",
    "select_rows": "corpus",
    "read_corpus": "loading",
    "load_corpus": "loading",
    "load_split": "loading",
    "stream_batches": "streaming",
    "iter_chunks": "text_store",
}

__all__ = [
    "FORMATS",
    "SAMPLE_PATH",
    "Batch",
    "Corpus",
    "DataError",
    "Examples",
    "RawCorpus",
    "ReadOptions",
    "Source",
    "Split",
    "SplitAssignment",
    "TableWriter",
    "apply_splits",
    "assign_splits",
    "iter_chunks",
    "load_corpus",
    "load_split",
    "match_labels",
    "read_corpus",
    "select_rows",
    "stream_batches",
    "validate_output_path",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
