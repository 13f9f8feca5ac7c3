"""A `Prediction` as lines of text, lines of JSON, or Arrow columns."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_han.core.escaping import escape_control_characters
from hf_han.core.task import Task
from hf_han.inference.prediction import Prediction, round_scores

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_SCORE_COLUMNS = 100
_BLANK, _ABSTAINED = "(blank)", "(abstained)"


def format_text_lines(prediction: Prediction, top_k: int | None = None) -> Iterator[str]:
    if top_k:
        yield from _format_top_lines(prediction, top_k)
        return
    task = prediction.spec.task
    names = {None: _ABSTAINED} | {
        label: escape_control_characters(label) for label in prediction.spec.label_set.classes
    }
    for row in zip(*prediction.to_columns().values(), strict=True):
        if row[-1] is None:
            yield _BLANK
        elif task is Task.SINGLE:
            yield f"{names[row[0]]}\t{row[1]:.4f}"
        else:
            yield ", ".join(map(names.__getitem__, row[0])) if task is Task.MULTI else f"{row[0]:.6g}"


def _format_top_lines(prediction: Prediction, top_k: int) -> Iterator[str]:
    assert prediction.is_blank is not None
    names = {name: escape_control_characters(name) for name in prediction.spec.label_names}
    rows = zip(prediction.list_top_scores(top_k), prediction.is_blank, prediction.is_abstained, strict=True)
    for pairs, is_blank, is_abstained in rows:
        cells = [f"{names[name]}\t{score:.4f}" for name, score in pairs]
        yield _BLANK if is_blank else "\t".join([_ABSTAINED, *cells] if is_abstained else cells)


def format_json_lines(prediction: Prediction, top_k: int | None = None) -> list[str]:
    """Serialize the records in one call, which takes half the time of a call for each, and split the result."""
    items = [item for record in prediction.to_records(top_k) for item in (record, "|")]
    # A label cannot contain the separator, since its quotes are escaped.
    return json.dumps(items[:-1])[1:-1].replace('}, "|", {', "}\n{").splitlines()


def to_arrow_columns(prediction: Prediction, top_k: int | None = None) -> dict[str, "pa.Array"]:
    """Return the columns of an output file. The model fixes their types, so batches share a schema."""
    import pyarrow as pa

    spec, columns, is_blank = prediction.spec, prediction.to_columns(), prediction.is_blank
    classes = spec.label_set.to_array()
    class_type = pa.string() if classes.dtype == object else pa.from_numpy_dtype(classes.dtype)
    if classes.dtype == object and not all(isinstance(label, str) for label in classes):
        columns["label"], classes = _stringify_labels(columns["label"]), np.array(spec.label_names, object)
    label_type = pa.list_(class_type) if spec.task is Task.MULTI else class_type
    arrays = {
        name: pa.array(values, label_type if name == "label" else pa.float64()) for name, values in columns.items()
    }
    if top_k:
        top_indices, top_scores = prediction.select_top_classes(top_k)
        for rank, (indices, scores) in enumerate(zip(top_indices.T, top_scores.T, strict=True), 1):
            arrays[f"top_{rank}_label"] = pa.array(classes[indices], class_type, mask=is_blank)
            arrays[f"top_{rank}_score"] = pa.array(scores, mask=is_blank)
    if spec.task is not Task.REGRESSION and spec.label_count <= _MAX_SCORE_COLUMNS:
        class_scores = zip(spec.label_names, round_scores(prediction.scores).T, strict=True)
        arrays |= {f"score_{name}": pa.array(scores, mask=is_blank) for name, scores in class_scores}
    for name, values in prediction.to_scope_columns().items():
        arrays[name] = pa.nulls(len(prediction.scores), pa.float64()) if values is None else pa.array(values)
    return arrays | {"blank": pa.array(is_blank)}


def _stringify_labels(labels: Any) -> Any:
    if isinstance(labels, list):
        return list(map(_stringify_labels, labels))
    return None if labels is None else str(labels)
