"""Load all the splits of a training run, or one split to evaluate, and log a report."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError
from hf_han.core.escaping import format_list
from hf_han.core.labels import LabelSet
from hf_han.core.task import Task
from hf_han.data.corpus import RawCorpus, apply_splits, assign_splits
from hf_han.data.label_encoding import encode_targets
from hf_han.data.reading import SCORED_SPLITS, RawSplit, read_split
from hf_han.data.records import Corpus, NoLabelsError, ReadOptions, Source, Split
from hf_han.data.soft_labels import Labeller
from hf_han.data.sources import SourceResolver, SplitReader
from hf_han.data.split_encoding import encode_split, infer_split_label_set
from hf_han.data.splitting import merge_groups
from hf_han.data.text_store import filter_texts
from hf_han.tokenization.duplicates import cluster_duplicates

logger = logging.getLogger(__name__)

_MIN_ROWS_OF_PLACEHOLDER = 20  # Fewer rows may all have the same class by chance.


def load_corpus(
    train: Source,
    validation: Source | None = None,
    test: Source | None = None,
    unlabelled: Source | None = None,
    *,
    options: ReadOptions,
    task: str | None = None,
    seed: int = 0,
    validation_fraction: float = 0.1,
    known: LabelSet | None = None,
) -> Corpus:
    """Read the data of a training run, and hold out validation rows unless it has some."""
    raw = read_corpus(train, validation, test, unlabelled, options=options, task=task, known=known)
    return apply_splits(raw, assign_splits(raw, validation_fraction, seed))


def read_corpus(
    train: Source,
    validation: Source | None = None,
    test: Source | None = None,
    unlabelled: Source | None = None,
    *,
    options: ReadOptions,
    task: str | None = None,
    known: LabelSet | None = None,
    labeller: Labeller | None = None,
) -> RawCorpus:
    """Read every row of a training run. The classes of `known` keep their indices, and new ones follow.

    With a `labeller`, `train` needs no labels: it gets that model's classes, and its scores as soft labels.
    """
    sources = {"validation": validation, "test": test, "unlabelled": unlabelled}
    with ExitStack() as exit_stack:
        resolver = SourceResolver(options, exit_stack)
        bundled = {} if labeller else resolver.resolve_splits(train)
        # Every path is checked before the first long read.
        readers = {name: resolver.select_split(source, name) for name, source in sources.items() if source is not None}
        if labeller:
            raw = {"train": read_split(resolver.select_split(train, "unlabelled"), options, "train", is_labelled=False)}
            label_set, summary = (
                labeller.label_set,
                [f"The teacher's classes: {format_list(labeller.label_set.classes)}"],
            )
            summary *= bool(label_set.classes)
        else:
            is_regression = (known.task if known else task) == Task.REGRESSION
            raw = {"train": read_split(resolver.select_split(train, "train"), options, "train", (), is_regression)}
            label_set, summary = infer_split_label_set(raw["train"], task, known)
        for name in sources:
            if name in readers:
                raw[name] = read_split(
                    readers[name], options, name, label_set.classes, label_set.task is Task.REGRESSION
                )
            elif name in SCORED_SPLITS and name in bundled and "train" in bundled:
                try:
                    raw[name] = _read_bundled_split(bundled[name], options, name, label_set)
                except NoLabelsError as error:
                    summary.append(str(error))

    splits = {name: encode_split(raw[name], label_set) for name in SCORED_SPLITS if name in raw}
    if labeller:
        raw["train"] = _drop_scored_texts(raw["train"], list(splits.values()))
    splits["train"] = encode_split(raw["train"], label_set, labeller)
    cluster_ids = _cluster_splits(raw)
    for name, split in splits.items():
        splits[name] = replace(split, groups=merge_groups(cluster_ids[name], raw[name].groups))
    for name, raw_split in raw.items():
        _log_split(name, raw_split)
    for line in summary:
        logger.info(line)
    return RawCorpus(
        label_set=label_set,
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits.get("test"),
        unlabelled=raw["unlabelled"].texts if "unlabelled" in raw else None,
        user_groups=raw["train"].groups,
        cluster_ids=cluster_ids,
        hub_id=resolver.hub_ids.pop() if len(resolver.hub_ids) == 1 else None,
    )


def load_split(source: Source, label_set: LabelSet, options: ReadOptions) -> Split:
    """Read a test set for a model with `label_set`."""
    with ExitStack() as exit_stack:
        raw_split = read_split(
            SourceResolver(options, exit_stack).select_split(source, "test"), options, "test", label_set.classes
        )
    split = encode_split(raw_split, label_set)
    _log_split("test", raw_split)
    return split


def _read_bundled_split(reader: SplitReader, options: ReadOptions, split_name: str, label_set: LabelSet) -> RawSplit:
    """Read a split that came with the training source. Raise `NoLabelsError` if its labels cannot be scored."""
    no_labels = NoLabelsError(f"The {split_name} split has no labels, and is not used")
    try:
        raw = read_split(reader, options, split_name, label_set.classes)
    except NoLabelsError:
        raise no_labels from None
    # Competitions fill the label column of their test set with one placeholder, such as -1, 0 or "?".
    is_constant = len(raw.labels.codes) == 1 < len(raw.texts)
    if is_constant and (label_set.task is Task.REGRESSION or len(raw.texts) >= _MIN_ROWS_OF_PLACEHOLDER):
        raise NoLabelsError(f"{no_labels}: every row has the placeholder {next(iter(raw.labels.codes))!r}")
    try:
        if raw.labels.codes:
            encode_targets(raw.labels, label_set)
    except DataError as error:
        raise no_labels if is_constant else NoLabelsError(f"The {split_name} split is not used. {error}") from None
    return raw


def _drop_scored_texts(raw: RawSplit, scored_splits: list[Split]) -> RawSplit:
    """Leave out the unlabelled texts that duplicate a text of `scored_splits`, as `assign_splits` does."""
    if not scored_splits:
        return raw
    chunks = [*raw.texts.chunks, *(chunk for split in scored_splits for chunk in split.texts.chunks)]
    ids = cluster_duplicates(pa.chunked_array(chunks)).ids
    is_kept = ~np.isin(ids[: len(raw.texts)], ids[len(raw.texts) :])
    if not is_kept.any():
        raise DataError(f"Every text of {raw.name} is also a validation or test text. Give other unlabelled texts.")
    if not is_kept.all():
        raw.notes.append(f"texts that duplicate a validation or test text, left out: {(~is_kept).sum():,}")
    texts, files = filter_texts(raw.texts, is_kept), raw.files.filter(is_kept)
    groups, weights = (None if array is None else array[is_kept] for array in (raw.groups, raw.weights))
    return replace(raw, texts=texts, row_numbers=raw.row_numbers[is_kept], files=files, groups=groups, weights=weights)


def _cluster_splits(raw: dict[str, RawSplit]) -> dict[str, np.ndarray]:
    """Return the near-duplicate cluster of each row of each split, and add the counts to the splits' notes."""
    texts = pa.chunked_array([chunk for split in raw.values() for chunk in split.texts.chunks])
    ends = np.cumsum([len(split.texts) for split in raw.values()])
    cluster_ids = dict(zip(raw, np.split(cluster_duplicates(texts).ids, ends[:-1]), strict=True))
    if count := len(cluster_ids["train"]) - len(np.unique(cluster_ids["train"])):
        raw["train"].notes.append(f"near-duplicates of an earlier row, kept on its side of every split: {count:,}")
    for name in SCORED_SPLITS:
        if name in raw and (count := int(np.isin(cluster_ids[name], cluster_ids["train"]).sum())):
            raw[name].notes.append(f"texts that also occur in training or have a near-duplicate there: {count:,}")
    return cluster_ids


def _log_split(split_name: str, raw: RawSplit) -> None:
    logger.info(f"{split_name.capitalize()}: {len(raw.texts):,} rows from {raw.name}")
    for note in raw.notes:
        logger.info(f"  {note}")
