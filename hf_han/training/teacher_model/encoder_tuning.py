"""Fine-tune an encoder, starting from the head of its frozen embeddings (Kumar et al., 2022)."""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_model, save
from transformers import get_linear_schedule_with_warmup

from hf_han.core.atomic_write import translate_write_errors, write_atomically
from hf_han.core.ragged import compute_start_offsets
from hf_han.core.task import Task
from hf_han.evaluation.losses import compute_losses
from hf_han.training.progress import open_progress_bar
from hf_han.training.teacher_model.head import Head
from hf_han.training.teacher_model.transformer import WindowedTransformer

_BATCH_SIZE, _LEARNING_RATE, _WARMUP_RATIO = 16, 3e-5, 0.1
_EPOCH_RANGE, _MIN_STEPS = (2, 8), 600


def tune_encoder(
    encoder: WindowedTransformer,
    head: Head,
    rows: tuple[list[str], np.ndarray, np.ndarray],
    task: Task,
    seed: int,
    path: Path | None,
) -> WindowedTransformer:
    """Return a copy of `encoder`, trained through the fixed `head` on `rows`: texts, targets and weights.

    The weights are saved in the directory `path`, from which a resumed run loads them.
    """
    tuned = copy.copy(encoder)
    tuned.model = copy.deepcopy(encoder.model)
    if path and (path / "model.safetensors").exists():
        load_model(tuned.model, path / "model.safetensors")
        return tuned
    _train_encoder(tuned, head, *rows, task, seed)
    if path:
        with translate_write_errors(path), write_atomically(path) as directory:
            tensors = {name: tensor.clone() for name, tensor in tuned.model.state_dict().items()}
            (directory / "model.safetensors").write_bytes(save(tensors))
    return tuned


def _train_encoder(
    encoder: WindowedTransformer,
    head: Head,
    texts: list[str],
    targets: np.ndarray,
    weights: np.ndarray,
    task: Task,
    seed: int,
) -> None:
    """Each epoch reads one random window of each text."""
    windows, text_indices, _ = encoder.split_texts(texts)
    window_counts, rng, device = np.bincount(text_indices), np.random.default_rng(seed), encoder.device
    first_windows, steps_per_epoch = compute_start_offsets(window_counts), math.ceil(len(texts) / _BATCH_SIZE)
    epochs = int(np.clip(math.ceil(_MIN_STEPS / steps_per_epoch), *_EPOCH_RANGE))
    batches = [rows for _ in range(epochs) for rows in np.array_split(rng.permutation(len(texts)), steps_per_epoch)]
    head_weights, head_bias, all_targets, row_weights = (
        torch.tensor(array, dtype=torch.float32, device=device) for array in (head.weights, head.bias, targets, weights)
    )
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW(encoder.model.train().parameters(), _LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, round(_WARMUP_RATIO * len(batches)), len(batches))
    with open_progress_bar("Fine-tuning the teacher", len(batches)) as advance:
        for rows in batches:
            indices = first_windows[rows] + rng.integers(window_counts[rows])
            with encoder.enable_autocast():
                outputs = encoder.forward_windows([windows[index] for index in indices])
            losses = compute_losses(task, outputs.float() @ head_weights + head_bias, all_targets[rows])
            (losses * row_weights[rows]).mean().backward()
            torch.nn.utils.clip_grad_norm_(encoder.model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            advance(1)
    encoder.model.eval()
