"""`hf-han predict` on a corpus, one shard at a time: `--keep`, `--output-dir` or a regression's `--threshold`."""

import contextlib
import hashlib
import logging
import sys
from argparse import Namespace
from collections import Counter, deque
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import Timeout

from hf_han.cli.inputs import get_batch_rows
from hf_han.cli.prediction_formats import to_arrow_columns
from hf_han.cli.validation import get_read_options
from hf_han.core.task import Task
from hf_han.data import Batch, DataError, ReadOptions, TableWriter
from hf_han.data.files import InputFile, open_output
from hf_han.data.formats.dispatch import read_file
from hf_han.data.shard_files import copy_rows, iter_shard_paths, open_shard
from hf_han.data.shard_outputs import ShardOutputs
from hf_han.data.streaming import stream_shard
from hf_han.inference.keep_rule import KeepRule
from hf_han.inference.model_files import DEFAULT_MODEL, REQUIRED_FILES, resolve_model_path
from hf_han.inference.prediction import Prediction, validate_threshold
from hf_han.inference.predictor import HANPredictor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ShardJob:
    predictor: HANPredictor
    rule: KeepRule | None  # None writes every row, with its prediction.
    options: ReadOptions
    skips_bad_rows: bool
    threshold: float | None  # These two apply without a `rule`.
    top_k: int | None

    def process_shard(self, path: Path, output_path: Path | None) -> Counter[str]:
        """Write to `output_path`, or else to standard output. Return the row counts."""
        counts: Counter[str] = Counter()
        with contextlib.ExitStack() as exit_stack:
            file = open_shard(path, self.options, self.skips_bad_rows, exit_stack)
            if output_path is None:
                if file.options.format == "parquet":
                    raise DataError(f"{file.name} is a Parquet file, which is not printed. Add --output-dir DIR.")
                self._filter_rows(file, sys.stdout.buffer, counts)
            elif self.rule:
                self._filter_rows(file, exit_stack.enter_context(open_output(output_path)), counts)
            else:
                self._label_rows(file, output_path, counts)
        return counts + Counter(malformed=len(file.skipped_rows or ()))

    def _filter_rows(self, file: InputFile, output: IO[bytes], counts: Counter[str]) -> None:
        def select_rows(batch: Batch) -> np.ndarray:
            assert self.rule is not None
            is_kept = self.rule.select_rows(self._predict_batch(batch, counts))
            counts.update(written=int(is_kept.sum()))
            return is_kept

        copy_rows(file, select_rows, output, get_batch_rows(self.predictor.labels_))

    def _label_rows(self, file: InputFile, output_path: Path, counts: Counter[str]) -> None:
        shard, batch_rows = read_file(file, labelled=False), get_batch_rows(self.predictor.labels_)
        if file.options.format not in ("csv", "jsonl", "parquet"):
            raise DataError(
                f"{file.name} has the format {file.options.format}, which has no columns for labels. "
                "Add --keep LABEL, or replace --output-dir with --output FILE."
            )
        extension = ".tsv" if shard.delimiter == "\t" else f".{file.options.format}"
        with TableWriter(output_path, None, extension) as writer:
            for batch in stream_shard(shard, file.options, batch_rows):
                writer.write(batch, to_arrow_columns(self._predict_batch(batch, counts), self.top_k))
                counts.update(written=len(batch.texts))

    def _predict_batch(self, batch: Batch, counts: Counter[str]) -> Prediction:
        prediction = self.predictor.compute_prediction(batch.texts, self.threshold, with_scope=not self.rule)
        assert prediction.is_blank is not None
        counts.update(read=len(batch.texts), blank=int(prediction.is_blank.sum()))
        return prediction


def process_shards(arguments: Namespace, predictor: HANPredictor) -> None:
    output_directory = Path(arguments.output_dir).expanduser() if arguments.output_dir else None
    shards = [*iter_shard_paths(arguments.input, output_directory)]
    rule, threshold = None, arguments.threshold
    if arguments.keep is not None or (threshold is not None and predictor.task_ is Task.REGRESSION):
        is_one_label = arguments.keep and predictor.labels_.find_index(arguments.keep) is not None  # With any commas.
        keep = [arguments.keep] if is_one_label else [*filter(None, (arguments.keep or "").split(","))]
        rule, threshold = KeepRule.from_labels(predictor.labels_, keep, threshold), None
    validate_threshold(predictor.task_, threshold)
    job = _ShardJob(predictor, rule, get_read_options(arguments), arguments.skip_bad_rows, threshold, arguments.top_k)
    if output_directory:
        _write_shards(job, shards, ShardOutputs(output_directory, _describe_settings(job, arguments.model)))
    else:
        logger.info("%s", _format_counts(sum((job.process_shard(path, None) for _, path in shards), Counter())))


def _write_shards(job: _ShardJob, shards: list[tuple[str, Path]], outputs: ShardOutputs) -> None:
    outputs.validate_shards(shards)
    total_counts: Counter[str] = Counter()
    pending_shards = deque((name, path, False) for name, path in shards)
    finished_count = failed_count = 0
    while pending_shards:
        name, path, blocking = pending_shards.popleft()
        try:
            counts, was_finished = outputs.write_shard(name, path, partial(job.process_shard, path), blocking)
        except Timeout:  # Another process is writing it. Take the other shards first, and then wait for it.
            pending_shards.append((name, path, True))
        except DataError as error:
            failed_count += 1
            logger.error("%s", error)
        else:
            total_counts += counts
            finished_count += was_finished
            if not was_finished:
                logger.info("%s: %s", outputs.directory / name, _format_counts(counts))
    if finished_count:
        logger.info("Shards that were already finished: %s", f"{finished_count:,}")
    logger.info("In all: %s", _format_counts(total_counts))
    if failed_count:
        hint = "" if job.skips_bad_rows else " or add --skip-bad-rows,"
        raise DataError(
            f"{failed_count:,} of {len(shards):,} shards failed and have no output. "
            f"Correct them,{hint} and repeat the command."
        )


def _describe_settings(job: _ShardJob, model: str | None) -> dict[str, Any]:
    """`skips_bad_rows` is not among them, so that a run can add it to finish the shards that failed."""
    directory, digest = resolve_model_path(model or DEFAULT_MODEL), hashlib.sha256()
    for name in REQUIRED_FILES:
        digest.update((directory / name).read_bytes())
    settings = asdict(job.options) | {"model": f"sha256:{digest.hexdigest()[:16]}"}
    if job.rule:
        names = job.predictor.spec.label_names
        settings |= {"keep": [names[index] for index in job.rule.label_indices], "threshold": job.rule.threshold}
    else:
        settings |= {"threshold": job.threshold, "top_k": job.top_k}
    return settings


def _format_counts(counts: Counter[str]) -> str:
    descriptions = {"blank": "blank texts", "malformed": "malformed rows skipped"}
    details = "".join(f"; {text}: {counts[name]:,}" for name, text in descriptions.items() if counts[name])
    return f"{counts['written']:,} of {counts['read']:,} rows written{details}"
