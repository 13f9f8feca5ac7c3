"""The identity of a run: a hash of the rows as read, the options that the user set, and the number of ranks.

It depends on no default, split or vocabulary rule, and on the content of input files instead of their paths.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from hf_han.data import RawCorpus, iter_chunks
from hf_han.training.argument_constraints import RUNTIME_ARGUMENTS
from hf_han.training.inputs import TrainingInputs
from hf_han.training.options import parse_mapping


def compute_fingerprint(inputs: TrainingInputs, explicit_values: Mapping[str, Any], world_size: int) -> str:
    values = {
        name: value
        for name, value in explicit_values.items()
        if name not in (*RUNTIME_ARGUMENTS, "backend", "trust_remote_code")
    }
    for name in values.keys() & {"class_weights", "label_names"}:
        if values[name] != "balanced":
            values[name] = parse_mapping(name, values[name])
    if "target_precision" in values:  # Its value does not affect the weights, so a refused run resumes with another.
        values["target_precision"] = True
    if inputs.vector_file:
        with inputs.vector_file.open("rb") as file:
            values["vectors"] = hashlib.file_digest(file, xxh3_64).hexdigest()
    if inputs.pretrained:
        weights = sorted(inputs.pretrained.state_dict().items())
        values["from_model"] = [_hash_array(weight.numpy(force=True)) for _, weight in weights]
    if inputs.teacher:
        values["teacher_model"] = inputs.teacher.identity.digest
    identity = json.dumps([values, world_size, *_hash_corpus(inputs.raw)], sort_keys=True, default=str)
    return xxh3_64(identity.encode()).hexdigest()


def _hash_corpus(raw: RawCorpus) -> Iterator[Any]:
    yield raw.label_set.task, list(map(str, raw.label_set.classes))
    yield None if raw.user_groups is None else _hash_array(raw.user_groups)
    for split in raw.train, raw.validation:
        yield split and (_hash_texts(split.texts), _hash_array(split.targets))
        for array in (split.soft_targets, split.weights) if split else ():
            if array is not None:
                yield _hash_array(array)
    if raw.unlabelled:  # The test texts affect training only by excluding unlabelled texts.
        yield _hash_texts(raw.unlabelled), raw.test and _hash_texts(raw.test.texts)


def _hash_array(array: np.ndarray) -> str:
    return xxh3_64(np.ascontiguousarray(array).data).hexdigest()


def _hash_texts(texts: pa.ChunkedArray) -> str:
    hasher = xxh3_64()
    for chunk in iter_chunks(texts):
        hasher.update(b"\xff".join([*chunk.cast(pa.large_binary()).to_pylist(), b""]))  # UTF-8 has no byte 0xff.
    return hasher.hexdigest()
