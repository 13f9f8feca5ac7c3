"""Find and read a saved model. This runs none of a repo's code and unpickles nothing."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from tokenizers import Tokenizer

from hf_han.core.escaping import format_list
from hf_han.core.hub_ids import is_hub_id
from hf_han.core.model_spec import MODEL_TYPE, ModelSpec
from hf_han.tokenization.compiled_backend import CompiledBackend
from hf_han.tokenization.encoder import DEFAULT_MAX_SENTENCE_LENGTH, TextEncoder
from hf_han.tokenization.engine import IS_VERSION_1
from hf_han.tokenization.rules import SPECIAL_TOKENS

DEFAULT_MODEL = "han-imdb"
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
REQUIRED_FILES = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
CONFIG_FILE, WEIGHTS_FILE, TOKENIZER_FILE, TOKENIZER_CONFIG_FILE = REQUIRED_FILES
METRICS_FILE, TRAINING_INFO_FILE, MODEL_CARD_FILE = METADATA_FILES = "metrics.json", "training.json", "model_card.md"
VOCABULARY_HASH_KEY = "vocabulary_sha256"  # In the metadata of the weights, which a stock `save_pretrained` rewrites.
_FLOAT_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


class ModelFiles(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, np.ndarray]  # In float32, with the shapes that `config` gives.
    encoder: TextEncoder


def resolve_model_path(name: str | os.PathLike[str], token: str | None = None, revision: str | None = None) -> Path:
    """Return the directory `name`, else the bundled model of that name, else a download of that Hub repo."""
    path = Path(name).expanduser()
    for directory in path, PRETRAINED_DIRECTORY / str(name):
        if directory.is_dir():
            return directory
    if path.is_file():
        raise NotADirectoryError(f"{name} is a file. Name the model's directory.")
    problem = f"{name} is not a directory or the bundled {DEFAULT_MODEL}"
    if not is_hub_id(name):
        raise FileNotFoundError(f"{problem}. A model on the Hub is named like org/name.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(
            snapshot_download(
                str(name), allow_patterns=[*REQUIRED_FILES, *METADATA_FILES], token=token, revision=revision
            )
        )
    except (OSError, HFValidationError) as error:
        raise OSError(f"{problem}, and could not be fetched from the Hub: {str(error).splitlines()[0]}") from error


def read_model_files(directory: Path) -> ModelFiles:
    if missing_files := [name for name in REQUIRED_FILES if not (directory / name).is_file()]:
        raise FileNotFoundError(f"Model directory {directory} is missing required files: {', '.join(missing_files)}.")
    config = read_json_object(directory / CONFIG_FILE)
    if config.get("model_type") != MODEL_TYPE:
        raise ValueError(f"{directory / CONFIG_FILE} has model_type {config.get('model_type')!r}, so it is not a HAN.")
    spec = ModelSpec.from_dict(config)
    with report_invalid_file(directory / CONFIG_FILE, ValueError):
        spec.validate()
        spec.validate_labels()
    weights, encoder = _read_weights(directory / WEIGHTS_FILE, spec), _read_encoder(directory)
    _validate_vocabulary(directory, encoder.backend, spec.vocab_size)
    return ModelFiles(config, weights, encoder)


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the model's metrics, training information and card, by file name."""
    paths = filter(Path.is_file, (directory / name for name in METADATA_FILES))
    return {
        path.name: path.read_text("utf-8") if path.name == MODEL_CARD_FILE else read_json_object(path) for path in paths
    }


@contextlib.contextmanager
def report_invalid_file(path: Path, error_type: type[Exception] = OSError) -> Iterator[None]:
    """Name `path` in any error of its parser. tokenizers, safetensors and transformers share no narrower type."""
    try:
        yield
    except (OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = "cannot be loaded" if error_type is ValueError else "is truncated or invalid"
        raise error_type(f"{path} {cause}: {error}") from error


def read_json_object(path: Path) -> dict[str, Any]:
    with report_invalid_file(path):
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise ValueError("It must hold a JSON object.")
    return content


def hash_vocabulary(backend: Tokenizer) -> str:
    tokens = map(backend.id_to_token, range(backend.get_vocab_size()))
    return hashlib.sha256("\0".join(map(str, tokens)).encode()).hexdigest()


def validate_finite_weights(weights: Mapping[str, np.ndarray]) -> None:
    if names := [name for name, weight in weights.items() if not np.isfinite(weight).all()]:
        raise ValueError(f"The weights hold NaN or infinity in {format_list(names, 3)}.")


def _read_weights(path: Path, spec: ModelSpec) -> dict[str, np.ndarray]:
    with report_invalid_file(path):
        # `safetensors.numpy` cannot read bfloat16.
        weights = {name: _decode_tensor(**tensor) for name, tensor in safetensors.deserialize(path.read_bytes())}
        validate_finite_weights(weights)
    expected, actual = spec.get_weight_shapes(), {name: weight.shape for name, weight in weights.items()}
    if names := sorted(name for name in expected | actual if expected.get(name) != actual.get(name)):
        shapes = (
            f"{name} is {actual.get(name, 'missing')}, expected {expected.get(name, 'none')}" for name in names[:3]
        )
        raise OSError(f"{path} does not match its {CONFIG_FILE}: {'; '.join(shapes)}.")
    return weights


def _decode_tensor(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _FLOAT_DTYPES:
        raise ValueError(f"A tensor has dtype {dtype}; the weights must be floats.")
    return np.frombuffer(data, _FLOAT_DTYPES[dtype]).astype(np.float32).reshape(shape)


def _read_backend(path: Path, split_special_tokens: bool) -> Any:
    if IS_VERSION_1:
        return CompiledBackend(json.loads(path.read_bytes()), split_special_tokens)
    return Tokenizer.from_file(str(path))


def _read_encoder(directory: Path) -> TextEncoder:
    settings = read_json_object(directory / TOKENIZER_CONFIG_FILE)
    split_special_tokens = settings.get("split_special_tokens", True)
    with report_invalid_file(directory / TOKENIZER_FILE):
        backend = _read_backend(directory / TOKENIZER_FILE, split_special_tokens)
        if [*map(backend.token_to_id, SPECIAL_TOKENS)] != [*range(len(SPECIAL_TOKENS))]:
            raise ValueError(f"The first tokens of a HAN's vocabulary must be {', '.join(SPECIAL_TOKENS)}.")
    with report_invalid_file(directory / TOKENIZER_CONFIG_FILE):
        max_sentence_length = settings.get("max_sentence_length", DEFAULT_MAX_SENTENCE_LENGTH)
        return TextEncoder(backend, max_sentence_length, split_special_tokens)


def _validate_vocabulary(directory: Path, backend: Tokenizer, vocab_size: int) -> None:
    with safetensors.safe_open(directory / WEIGHTS_FILE, "numpy") as file:
        expected_hash = (file.metadata() or {}).get(VOCABULARY_HASH_KEY)
    size = backend.get_vocab_size()
    if expected_hash:
        is_match = expected_hash == hash_vocabulary(backend)
    else:  # Only a model from another trainer may have unused embedding rows.
        is_match = size == vocab_size or not (directory / TRAINING_INFO_FILE).exists()
    if size > vocab_size or not is_match:
        raise OSError(
            f"{directory / TOKENIZER_FILE} has a vocabulary of {size:,} tokens that is not the one of {WEIGHTS_FILE} "
            f"({vocab_size:,} embeddings). Restore the tokenizer that was saved with the model."
        )
