"""The model and the documents that a command's arguments name."""

import itertools
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from hf_han import data  # Imports pyarrow only once a reader is used.
from hf_han.cli.validation import get_read_options
from hf_han.core.labels import LabelSet
from hf_han.inference.model_files import DEFAULT_MODEL
from hf_han.inference.predictor import HANPredictor

logger = logging.getLogger(__name__)

_MAX_ROWS_PER_BATCH = 8192
_MAX_SCORES_PER_BATCH = 2**19  # Rows times classes. In a JSON record, a score takes about 100 bytes.


def load_predictor(name: str | None, device: str = "cpu") -> HANPredictor:
    """Load the model `name`, by default the bundled one. Only a `device` other than the CPU imports torch."""
    if name is None:
        logger.info("Using %s, the bundled model for film reviews. Choose another with --model.", DEFAULT_MODEL)
        name = DEFAULT_MODEL
    if device == "cpu":
        return HANPredictor.from_pretrained(name)
    from hf_han.model.serialization import load_model
    from hf_han.model.torch_predictor import TorchPredictor

    return TorchPredictor(*load_model(name, device))


def skip_unused_imports(source: list[str]) -> None:
    """Save time and memory unless `source` may need the `datasets` library, as a directory or a Hub dataset does."""
    from hf_han.data.arrow_setup import skip_pandas_import
    from hf_han.data.directories import ARCHIVE
    from hf_han.data.sources import expand_source

    names = list(map(str, expand_source(source)))
    if all(name == "-" or (Path(name).is_file() and not ARCHIVE.search(name)) for name in names):
        skip_pandas_import()
        # Numba would import SciPy for BLAS, which no kernel uses.
        sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]


def get_batch_rows(label_set: LabelSet) -> int:
    return min(_MAX_ROWS_PER_BATCH, max(_MAX_SCORES_PER_BATCH // max(len(label_set.classes), 1), 1))


def iter_batches(arguments: Namespace, label_set: LabelSet, with_labels: bool = False) -> Iterator[data.Batch]:
    """Yield the rows of `--input`, or the TEXT arguments. Those need pyarrow only if `--output` writes a table."""
    batch_rows = get_batch_rows(label_set)
    if arguments.texts and not getattr(arguments, "output", None):
        return (data.Batch(list(texts), None, []) for texts in itertools.batched(arguments.texts, batch_rows))
    source = arguments.input or data.Examples(arguments.texts)
    return data.stream_batches(source, get_read_options(arguments), batch_rows, with_labels, label_set.classes)


def log_blank_count(count: int) -> None:
    if count:
        logger.info("Blank texts, which get no prediction: %s", f"{count:,}")
