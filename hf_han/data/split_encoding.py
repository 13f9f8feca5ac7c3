"""Infer the classes of a split from its hard and soft labels, and encode both as targets."""

import numpy as np

from hf_han.core.errors import DataError
from hf_han.core.escaping import format_list
from hf_han.core.labels import Label, LabelSet
from hf_han.core.task import Task
from hf_han.data.label_encoding import encode_targets, infer_label_set
from hf_han.data.reading import RawSplit
from hf_han.data.records import Split
from hf_han.data.soft_labels import Labeller, SoftLabels, parse_soft_labels


def _parse_soft_labels(raw: RawSplit, task: str | None) -> SoftLabels | None:
    return parse_soft_labels(raw.scores, task, raw.name, raw.locate_row) if raw.scores else None


def infer_split_label_set(raw: RawSplit, task: str | None, known: LabelSet | None) -> tuple[LabelSet, list[str]]:
    """Hard labels decide the task. Soft labels may add classes to theirs."""
    if not raw.labels.codes:
        soft_labels = _parse_soft_labels(raw, known.task if known else task)
        assert soft_labels
        return soft_labels.infer_label_set(known)
    label_set, summary = infer_label_set(raw.labels, task, known)
    if (soft_labels := _parse_soft_labels(raw, label_set.task)) is None or label_set.task is Task.REGRESSION:
        return label_set, summary
    if (named := soft_labels.name_positions(label_set)) is not soft_labels:
        return label_set, [*summary, f"  the soft labels are taken to be in the order {format_list(named.class_names)}"]
    if all(label_set.find_index(name) is None for name in soft_labels.class_names):
        raise DataError(
            f"{raw.name}: the soft labels are of {format_list(soft_labels.class_names)}, but the labels are "
            f"{format_list(label_set.classes)}. Use the same names."
        )
    return soft_labels.infer_label_set(label_set)


def encode_split(raw: RawSplit, label_set: LabelSet, labeller: Labeller | None = None) -> Split:
    """A row with both kinds of label is trained on their mean, and scored against the hard one."""
    task, soft_targets, has_label = label_set.task, None, raw.label_codes >= 0
    if labeller:
        soft_targets = labeller.compute_scores(raw.texts)
    elif soft_labels := _parse_soft_labels(raw, task):
        soft_targets = soft_labels.name_positions(label_set).encode_targets(label_set)
    targets, unseen = _encode_hard_labels(raw, label_set) if has_label.any() else (np.zeros(0), {})
    if soft_targets is not None:
        hard_targets, targets = targets, task.predict_labels(soft_targets).copy()
        if has_label.any():
            assert soft_labels
            targets[has_label] = hard_targets
            is_one_hot = task is Task.SINGLE
            rows = (targets[:, None] == np.arange(soft_targets.shape[1]) if is_one_hot else targets).reshape(
                len(targets), -1
            )
            soft_targets = np.where(soft_labels.has_scores[:, None], soft_targets, rows)
            soft_targets[has_label] = (soft_targets[has_label] + rows[has_label]) / 2
    weights = None if raw.weights is None else (raw.weights / raw.weights.mean()).astype(np.float32)
    return Split(raw.texts, targets, raw.groups, unseen, raw.row_numbers, raw.files, soft_targets, weights)


def _encode_hard_labels(raw: RawSplit, label_set: LabelSet) -> tuple[np.ndarray, dict[Label, np.ndarray]]:
    """Return the targets of the rows that have a hard label, and the rows of each label that is not a class."""
    targets, unseen_codes, notes = encode_targets(raw.labels, label_set)
    raw.notes += notes
    unseen = {}
    if unseen_codes:
        order = np.argsort(raw.label_codes, kind="stable")[-sum(raw.labels.row_counts) :]
        rows_by_code = np.split(order, np.cumsum(raw.labels.row_counts)[:-1])
        unseen = {
            label: np.concatenate([rows_by_code[code] for code in codes]) for label, codes in unseen_codes.items()
        }
        count = sum(map(len, unseen.values()))
        raw.notes.append(f"labels not seen in training, counted as mistakes: {count:,} ({format_list(unseen)})")
    return targets[raw.label_codes[raw.label_codes >= 0]], unseen
