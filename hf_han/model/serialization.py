"""Load and save the torch model with its tokenizer."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save
from transformers.utils import logging

from hf_han.core.atomic_write import translate_write_errors, write_atomically
from hf_han.core.errors import format_option
from hf_han.inference.model_files import (
    CONFIG_FILE,
    MODEL_CARD_FILE,
    TOKENIZER_CONFIG_FILE,
    VOCABULARY_HASH_KEY,
    WEIGHTS_FILE,
    hash_vocabulary,
    read_model_files,
    report_invalid_file,
    resolve_model_path,
    validate_finite_weights,
)
from hf_han.model.configuration_han import HANConfig
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.output_directory import has_user_card, list_obsolete_files, reject_foreign_files, stage_backup
from hf_han.model.tokenization_han import HANTokenizer


@contextlib.contextmanager
def disable_progress_bars() -> Iterator[None]:
    """Hide the progress bars that transformers shows while it loads or saves a few megabytes."""
    previous_hook = logging.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous_hook)


def load_model(name: str | os.PathLike[str], device: str = "cpu") -> tuple[HANForSequenceClassification, HANTokenizer]:
    directory = resolve_model_path(name)
    config, weights, _ = read_model_files(directory)
    config.pop("transformers_weights", None)  # It could name a pickle.
    state_dict = {key: torch.from_numpy(weight) for key, weight in weights.items()}
    with disable_progress_bars(), report_invalid_file(directory / CONFIG_FILE):
        model = HANForSequenceClassification.from_pretrained(
            None, config=HANConfig.from_dict(config), state_dict=state_dict, dtype=torch.float32
        )
    with report_invalid_file(directory / TOKENIZER_CONFIG_FILE):
        tokenizer = HANTokenizer.from_pretrained(directory)
    try:
        model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use {format_option('device', device)}: {str(error).splitlines()[0]}") from error
    return model, tokenizer


def save_model(
    model: HANForSequenceClassification,
    tokenizer: HANTokenizer,
    directory: Path,
    metadata: Mapping[str, Any],
    keep_previous: bool = False,
) -> Path | None:
    """Save atomically. With `keep_previous`, back up the files that are replaced, and return their directory."""
    weights = {name: weight.float().numpy(force=True) for name, weight in model.state_dict().items()}
    validate_finite_weights(weights)
    if has_user_card(directory):
        metadata = {name: content for name, content in metadata.items() if name != MODEL_CARD_FILE}
    obsolete_files = list_obsolete_files(directory)
    with (
        translate_write_errors(directory),
        write_atomically(directory, commit_file=CONFIG_FILE, obsolete_files=obsolete_files) as temporary_directory,
    ):
        with disable_progress_bars():
            model.save_pretrained(temporary_directory)
            tokenizer.save_pretrained(temporary_directory)
            # transformers 4 refuses a header without `format`.
            header = {"format": "pt", VOCABULARY_HASH_KEY: hash_vocabulary(tokenizer.backend_tokenizer)}
            (temporary_directory / WEIGHTS_FILE).unlink()  # safetensors made it readable only by its owner.
            (temporary_directory / WEIGHTS_FILE).write_bytes(_serialize_weights(_compress_weights(weights), header))
            for name, content in metadata.items():
                text = content if name == MODEL_CARD_FILE else json.dumps(content, indent=2, ensure_ascii=False) + "\n"
                (temporary_directory / name).write_text(text, "utf-8")
        if keep_previous:
            return stage_backup(directory, temporary_directory, obsolete_files)
        reject_foreign_files(directory, [path.name for path in temporary_directory.iterdir()])
    return None


def _serialize_weights(weights: dict[str, np.ndarray], header: dict[str, str]) -> bytes:
    """safetensors writes the two keys of `header` in random order, but equal models should be equal files."""
    ordered, swapped = (
        json.dumps(dict(items), separators=(",", ":")).encode() for items in (header.items(), reversed(header.items()))
    )
    return save(weights, header).replace(swapped, ordered, 1)


def _compress_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Use float16 for each tensor that it holds exactly. Loaders convert to the dtype in the config."""
    with np.errstate(over="ignore"):
        halves = {name: weight.astype(np.float16) for name, weight in weights.items()}
    return {
        name: np.ascontiguousarray(half if np.array_equal(half, weights[name]) else weights[name])
        for name, half in halves.items()
    }
