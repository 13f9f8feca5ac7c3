"""`hf-han predict`."""

import logging
from argparse import Namespace
from collections.abc import Iterator

from hf_han import data
from hf_han.cli.inputs import iter_batches, load_predictor, log_blank_count, skip_unused_imports
from hf_han.cli.parser.prediction import SKIP_BAD_ROWS_ERROR, has_prediction_output, has_shard_flags
from hf_han.cli.prediction_formats import format_json_lines, format_text_lines, to_arrow_columns
from hf_han.core.task import Task
from hf_han.inference.prediction import Prediction, validate_threshold, validate_top_k
from hf_han.inference.predictor import HANPredictor

logger = logging.getLogger(__name__)


def run_command(arguments: Namespace) -> None:
    if arguments.is_own_process and arguments.input and arguments.device == "cpu":
        skip_unused_imports(arguments.input)
    predictor = load_predictor(arguments.model, arguments.device)
    validate_top_k(predictor.task_, arguments.top_k)
    filters_values = predictor.task_ is Task.REGRESSION and arguments.threshold is not None
    if has_shard_flags(arguments) or (filters_values and not has_prediction_output(arguments)):
        from hf_han.cli.filtering import process_shards  # It imports pyarrow.

        process_shards(arguments, predictor)
        return
    validate_threshold(predictor.task_, arguments.threshold)
    if arguments.skip_bad_rows:
        raise ValueError(f"{SKIP_BAD_ROWS_ERROR}.")
    if arguments.output:
        _write_predictions(arguments, predictor)
    else:
        _print_predictions(arguments, predictor)


def _iter_predictions(arguments: Namespace, predictor: HANPredictor) -> Iterator[tuple[data.Batch, Prediction]]:
    blank_count, with_scope = 0, bool(arguments.json or arguments.output)
    for batch in iter_batches(arguments, predictor.labels_):
        prediction = predictor.compute_prediction(batch.texts, arguments.threshold, with_scope=with_scope)
        assert prediction.is_blank is not None
        blank_count += int(prediction.is_blank.sum())
        yield batch, prediction
    log_blank_count(blank_count)


def _print_predictions(arguments: Namespace, predictor: HANPredictor) -> None:
    format_lines = format_json_lines if arguments.json else format_text_lines
    for _, prediction in _iter_predictions(arguments, predictor):
        print("\n".join(format_lines(prediction, arguments.top_k)))


def _write_predictions(arguments: Namespace, predictor: HANPredictor) -> None:
    row_count = 0
    with data.TableWriter(arguments.output, arguments.input) as writer:
        for batch, prediction in _iter_predictions(arguments, predictor):
            writer.write(batch, to_arrow_columns(prediction, arguments.top_k))
            row_count += len(batch.texts)
            if arguments.json:
                print("\n".join(format_json_lines(prediction, arguments.top_k)))
    logger.info("Wrote %s rows to %s", f"{row_count:,}", arguments.output)
