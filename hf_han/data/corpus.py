"""Divide the rows of a training run into those to train on, to validate on and to leave out."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import LabelSet
from hf_han.data.reading import SCORED_SPLITS
from hf_han.data.records import MAX_HELD_OUT_ROWS, Corpus, Split
from hf_han.data.splitting import merge_groups, select_held_out_rows
from hf_han.data.text_store import filter_texts, iter_chunks

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RawCorpus:
    """Every row of a training run, in source order."""

    label_set: LabelSet
    train: Split
    validation: Split | None
    test: Split | None
    unlabelled: pa.ChunkedArray | None
    user_groups: np.ndarray | None  # Of the training rows, from the group column alone.
    cluster_ids: dict[str, np.ndarray]  # By split name. Near-duplicates have equal ids, across splits too.
    hub_id: str | None


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    held_out: np.ndarray  # A mask of the training rows.
    unlabelled_kept: np.ndarray  # A mask of the unlabelled rows; empty if there are none.


def assign_splits(raw: RawCorpus, validation_fraction: float, seed: int, format_version: int = 2) -> SplitAssignment:
    """Select the rows to hold out, and the unlabelled rows that duplicate no validation or test row.

    `format_version=1` recognises only exact duplicates. Checkpoints of that format store no assignment, so they resume
    only with that rule.
    """
    if not 0 <= validation_fraction < 1:
        option = format_option("validation_fraction", validation_fraction)
        raise DataError(f"{option} is outside [0, 1). Give a fraction such as 0.1.")
    cluster_ids = raw.cluster_ids if format_version > 1 else _hash_exact_texts(raw)
    targets, held_out = raw.train.targets, np.zeros(len(raw.train), bool)
    if raw.validation is None and validation_fraction:
        groups = merge_groups(cluster_ids["train"], raw.user_groups)
        held_out = select_held_out_rows(targets, groups, validation_fraction, seed)
        if not held_out.any() and raw.user_groups is not None:
            _validate_user_groups(targets, raw.user_groups, validation_fraction, seed)
    scored_ids = [cluster_ids["train"][held_out], *(cluster_ids[name] for name in cluster_ids.keys() & SCORED_SPLITS)]
    return SplitAssignment(held_out, ~np.isin(cluster_ids.get("unlabelled", []), np.concatenate(scored_ids)))


def apply_splits(raw: RawCorpus, assignment: SplitAssignment) -> Corpus:
    """Return `raw` divided by `assignment`, and log what was held out or left out."""
    train, validation, held_out, is_kept = raw.train, raw.validation, assignment.held_out, assignment.unlabelled_kept
    if held_out.any():
        train, validation = select_rows(train, ~held_out), select_rows(train, held_out)
        logger.info(f"Training rows held out for validation: {held_out.sum():,}")
    elif validation is None:
        logger.info("No rows are held out, so there is no validation score")
    if not is_kept.all():
        logger.info(f"Unlabelled texts that duplicate a validation or test text, left out: {(~is_kept).sum():,}")
    unlabelled = filter_texts(raw.unlabelled, is_kept) if is_kept.any() else None
    return Corpus(raw.label_set, train, validation, raw.test, unlabelled, bool(held_out.any()), raw.hub_id)


def select_rows(split: Split, mask: np.ndarray) -> Split:
    """Return the rows where `mask` is true."""
    new_indices = np.cumsum(mask) - 1

    def filter_array(array: Any) -> Any:
        return None if array is None else array[mask]

    return Split(
        texts=filter_texts(split.texts, mask),
        targets=split.targets[mask],
        groups=filter_array(split.groups),
        unseen={label: new_indices[rows[mask[rows]]] for label, rows in split.unseen.items() if mask[rows].any()},
        row_numbers=filter_array(split.row_numbers),
        files=None if split.files is None else split.files.filter(mask),
        soft_targets=filter_array(split.soft_targets),
        weights=filter_array(split.weights),
    )


def _validate_user_groups(targets: np.ndarray, user_groups: np.ndarray, fraction: float, seed: int) -> None:
    if not select_held_out_rows(targets, user_groups, fraction, seed).any():
        raise DataError(
            f"In the training data no group can be held out, because each has all the rows of a class or more than "
            f"{MAX_HELD_OUT_ROWS:,} rows. Choose a finer {format_option('group_column')}, or give "
            f"{format_option('validation')}."
        )


def _hash_exact_texts(raw: RawCorpus) -> dict[str, np.ndarray]:
    """Return the cluster ids of format 1: a hash of each text without its surrounding whitespace."""

    def hash_texts(texts: pa.ChunkedArray) -> np.ndarray:
        chunks = (pc.utf8_trim_whitespace(chunk).to_pylist() for chunk in iter_chunks(texts))
        return np.fromiter((xxh3_64_intdigest(text.encode()) for chunk in chunks for text in chunk), np.uint64)

    return {
        name: hash_texts(raw.unlabelled if name == "unlabelled" else getattr(raw, name).texts)
        for name in raw.cluster_ids
    }
