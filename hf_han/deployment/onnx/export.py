"""Export a model for ONNX Runtime: `model.onnx`, `tokenizer.json` and `labels.json`."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer

from hf_han.core.atomic_write import translate_write_errors, write_atomically
from hf_han.core.escaping import format_list
from hf_han.core.model_spec import ModelSpec
from hf_han.core.task import DEFAULT_THRESHOLD, Task
from hf_han.deployment.onnx.tokenizer import serialize_tokenizer
from hf_han.inference.model_files import CONFIG_FILE, TOKENIZER_FILE

if TYPE_CHECKING:
    from hf_han.model.modeling_han import HANForSequenceClassification
    from hf_han.model.tokenization_han import HANTokenizer

MAX_FILE_BYTES = 2 * 10**9  # A Protocol Buffers message is limited to 2 GiB.
_GRAPH_FILE, _LABELS_FILE = "model.onnx", "labels.json"


def _serialize_labels(spec: ModelSpec) -> bytes:
    thresholds = spec.thresholds or [DEFAULT_THRESHOLD] * spec.label_count
    labels: dict[str, Any] = {
        "task": spec.task,
        "labels": spec.label_set.classes or None,
        "thresholds": thresholds if spec.task is Task.MULTI else None,
        "abstention_threshold": spec.abstention_threshold if spec.task is Task.SINGLE else None,
    }
    return json.dumps(labels, indent=2).encode()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _list_user_files(directory: Path, files: Mapping[str, bytes], digests: Mapping[str, str] | None) -> list[str]:
    """Return the existing files that are not an earlier export's, and would be lost by writing the graph and `files`.

    `digests` are those that an earlier export recorded in its graph, or None if `directory` holds no such graph.
    """
    user_files = [_GRAPH_FILE] if digests is None and (directory / _GRAPH_FILE).exists() else []
    if digests == {}:  # The first release recorded none.
        return user_files
    for name, content in files.items():
        replaceable_digests = _compute_digest(content), (digests or {}).get(name)
        if (directory / name).exists() and _compute_digest((directory / name).read_bytes()) not in replaceable_digests:
            user_files.append(name)
    return user_files


def export_onnx(
    model: "HANForSequenceClassification", tokenizer: "HANTokenizer", output_directory: str | os.PathLike[str]
) -> None:
    """`write_export` for a torch model."""
    write_export(*get_export_inputs(model, tokenizer), output_directory)


def get_export_inputs(
    model: "HANForSequenceClassification", tokenizer: "HANTokenizer"
) -> tuple[ModelSpec, dict[str, np.ndarray], Tokenizer, int]:
    """Return the arguments of `build_export_files` for a torch model."""
    weights = {name: weight.float().numpy(force=True) for name, weight in model.state_dict().items()}
    return model.config.spec, weights, tokenizer.backend_tokenizer, tokenizer.max_sentence_length


def build_export_files(
    spec: ModelSpec, weights: Mapping[str, np.ndarray], backend: Tokenizer, max_sentence_length: int
) -> dict[str, bytes]:
    """Return the content of the three files, by name."""
    # These import the optional onnx.
    from hf_han.deployment.onnx.builder import onnx
    from hf_han.deployment.onnx.network import build_network

    if (token_count := backend.get_vocab_size()) > spec.vocab_size:
        raise ValueError(
            f"The tokenizer has {token_count:,} tokens, but the model's vocab_size is {spec.vocab_size:,}. "
            "Use the model's own tokenizer."
        )
    projection_count = spec.vocab_size * 6 * spec.word_hidden_size  # The runtime computes these when it loads the file.
    byte_count = 4 * max(sum(weight.size for weight in weights.values()), projection_count)
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(
            f"This model would take {byte_count / 1e9:.1f} GB as ONNX, and the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
            "Train it with a smaller vocabulary or word_hidden_size."
        )
    files = {TOKENIZER_FILE: serialize_tokenizer(backend), _LABELS_FILE: _serialize_labels(spec)}
    network = build_network(spec, weights, max_sentence_length)
    onnx.helper.set_model_props(network, {name: _compute_digest(content) for name, content in files.items()})
    return files | {_GRAPH_FILE: network.SerializeToString()}


def write_export(
    spec: ModelSpec,
    weights: Mapping[str, np.ndarray],
    backend: Tokenizer,
    max_sentence_length: int,
    output_directory: str | os.PathLike[str],
) -> None:
    """Write the three files into `output_directory`. They replace only the unedited files of an earlier export."""
    from hf_han.deployment.onnx.builder import read_metadata_props

    directory = Path(output_directory).expanduser()
    if (directory / CONFIG_FILE).exists():
        raise ValueError(
            f"{directory} holds a model, whose {TOKENIZER_FILE} would be replaced. Export to a new directory."
        )
    files = build_export_files(spec, weights, backend, max_sentence_length)
    json_files = {name: content for name, content in files.items() if name != _GRAPH_FILE}
    if user_files := _list_user_files(directory, json_files, read_metadata_props(directory / _GRAPH_FILE)):
        raise ValueError(
            f"The export would replace files in {directory} that hf_han did not write: {format_list(user_files)}. "
            "Export to a new directory, or move them."
        )
    with translate_write_errors(directory), write_atomically(directory, commit_file=_GRAPH_FILE) as temporary_directory:
        for name, content in files.items():
            (temporary_directory / name).write_bytes(content)
