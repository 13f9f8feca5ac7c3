"""The level in plain PyTorch. It runs on any device, and the kernels are tested against it.

Items are permuted into packed-sequence order: by time step, then by descending sequence length.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.backends import cudnn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from hf_han.core.parallel import get_thread_count, parallel_map
from hf_han.core.ragged import compute_start_offsets, concatenate_ranges
from hf_han.model.level import Level, LevelOutput

_CUDNN_MAX_STEPS = 65_535
_MIN_ITEMS_PER_JOB = 4000
_precision_lock = threading.Lock()


def to_device(array: np.ndarray, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(array)
    # Only a copy from pinned memory is guaranteed not to synchronise with the GPU.
    return tensor.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else tensor.to(like.device)


@contextlib.contextmanager
def _disable_tf32() -> Iterator[None]:
    """Disable cuDNN's default TF32, which keeps three decimal digits. The setting is global, so it is restored."""
    settings: Any = cudnn.rnn
    with _precision_lock:
        previous, settings.fp32_precision = settings.fp32_precision, "ieee"
        try:
            yield
        finally:
            settings.fp32_precision = previous


def _can_use_cudnn(level: Level, weight: Tensor, step_count: int) -> bool:
    is_supported_mode = level.training or not torch.is_grad_enabled()  # cuDNN has no backward pass in eval mode.
    return cudnn.is_acceptable(weight) and is_supported_mode and step_count <= _CUDNN_MAX_STEPS


def _run_packed_gru(level: Level, items: Tensor, batch_sizes: np.ndarray) -> Tensor:
    """Return the last layer's states, (N, 2H), from one cuDNN call. Training uses torch's TF32 setting."""
    packed = PackedSequence(items, torch.from_numpy(batch_sizes))
    # Autocast would run cuDNN in float16 even under bfloat16, where no loss scaling prevents gradient underflow.
    with torch.autocast("cuda", enabled=False), contextlib.nullcontext() if level.training else _disable_tf32():
        return level.gru(packed)[0].data


def _tanh(values: Tensor) -> Tensor:
    """May overwrite `values`. On AMD processors torch's own `tanh` takes three times as long as its `sigmoid`."""
    if values.requires_grad or not values.is_cpu or values.dtype != torch.float32 or values.numel() < 8192:
        return values.tanh_()
    return values.mul_(2).sigmoid_().mul_(2).sub_(1)


def _run_gru_layer(weights: list[Tensor], inputs: Tensor, input_indices: Tensor, batch_sizes: list[int]) -> Tensor:
    """Return one layer's states, (2, N, H). Direction d reads `inputs[input_indices[d]]`, `batch_sizes[t]` at step t.

    It loops over steps, because on a CPU `nn.GRU` trains very slowly on packed sequences and projects every item.
    """
    input_weight, hidden_weight, input_bias, hidden_bias = (torch.stack(weights[i::4]) for i in range(4))
    hidden_size = hidden_weight.shape[2]
    table = F.linear(inputs, input_weight.flatten(0, 1), input_bias.flatten()).view(-1, 3 * hidden_size)
    projections = F.embedding(2 * input_indices + torch.arange(2, device=inputs.device)[:, None], table)
    hidden_weight, hidden_bias = hidden_weight.mT.contiguous(), hidden_bias[:, None]
    state, states = projections.new_zeros(2, batch_sizes[0], hidden_size), []
    split_sizes = [2 * hidden_size, hidden_size]
    step_inputs = (part.split(batch_sizes, dim=1) for part in projections.split_with_sizes(split_sizes, dim=2))
    steps = zip([batch_sizes[0], *batch_sizes], batch_sizes, *step_inputs, strict=False)
    for previous_size, batch_size, input_gates, input_candidate in steps:
        state = state if batch_size == previous_size else state[:, :batch_size]
        hidden_projection = torch.baddbmm(hidden_bias, state, hidden_weight)
        hidden_gates, hidden_candidate = hidden_projection.split_with_sizes(split_sizes, dim=2)
        reset_gate, update_gate = (input_gates + hidden_gates).sigmoid_().chunk(2, dim=2)
        state = torch.lerp(_tanh(torch.addcmul(input_candidate, reset_gate, hidden_candidate)), state, update_gate)
        states.append(state)
    return torch.cat(states, dim=1)


def _pool_states(level: Level, states: Tensor, sequence_ids: Tensor, sequence_count: int) -> tuple[Tensor, Tensor]:
    """Return the pooled vectors and the attention weights. `sequence_ids` gives each state's sequence."""
    pooled = states.new_zeros(sequence_count, states.shape[1])
    if level.pooling == "max":
        scatter_index = sequence_ids[:, None].expand_as(states)
        pooled = (pooled - torch.inf).scatter_reduce(0, scatter_index, states, "amax")
        is_max = (states == pooled[sequence_ids]).to(states.dtype)
        return pooled, (is_max / torch.zeros_like(pooled).index_add_(0, sequence_ids, is_max)[sequence_ids]).mean(1)
    zeros = states.new_zeros(sequence_count)
    if level.pooling == "mean":
        exp_scores = states.new_ones(len(states))
    else:
        scores = (_tanh(level.key(states.to(level.context.dtype))) @ level.context).to(states.dtype)
        # Subtracting each sequence's maximum prevents overflow; it cancels out, so it needs no gradient.
        max_scores = (zeros - torch.inf).scatter_reduce(0, sequence_ids, scores.detach(), "amax")
        exp_scores = (scores - max_scores[sequence_ids]).exp()
    weights = exp_scores / zeros.index_add(0, sequence_ids, exp_scores)[sequence_ids]
    return pooled.index_add_(0, sequence_ids, weights[:, None] * states), weights


def _run_batch(
    level: Level, inputs: Tensor, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool
) -> LevelOutput:
    batch_sizes = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    time_steps, batch_indices = np.repeat(np.arange(len(batch_sizes)), batch_sizes), concatenate_ranges(0, batch_sizes)
    sequence_ids = np.argsort(-lengths, kind="stable")[batch_indices]
    item_indices = compute_start_offsets(lengths)[sequence_ids] + time_steps
    if index is not None and isinstance(inputs, torch.nn.Parameter):  # The embedding table: project only used rows.
        unique_ids, index = np.unique(index, return_inverse=True)
        inputs = F.embedding(to_device(unique_ids, inputs), inputs)
    input_indices = item_indices if index is None else index[item_indices]

    weight = level.get_gru_weights()[0][0]
    if _can_use_cudnn(level, weight, len(batch_sizes)):
        states = _run_packed_gru(
            level, F.embedding(to_device(input_indices, inputs), inputs).to(weight.dtype), batch_sizes
        )
    else:
        # The backward direction reads each sequence from its end, so both directions share one loop.
        reversed_positions = compute_start_offsets(batch_sizes)[lengths[sequence_ids] - 1 - time_steps] + batch_indices
        for layer, weights in enumerate(level.get_gru_weights()):
            inputs = level.apply_layer_dropout(inputs) if layer else inputs
            directions = _run_gru_layer(
                weights,
                inputs,
                to_device(np.stack([input_indices, input_indices[reversed_positions]]), inputs),
                batch_sizes.tolist(),
            )
            inputs = states = torch.cat(
                [directions[0], F.embedding(to_device(reversed_positions, inputs), directions[1])], dim=1
            )
            input_indices = np.arange(len(item_indices))

    # Half precision is insufficient to sum over a long sequence.
    states = states.to(torch.promote_types(states.dtype, torch.float32))
    pooled, attention_weights = _pool_states(level, states, to_device(sequence_ids, inputs), len(lengths))
    positions = np.empty_like(item_indices)
    positions[item_indices] = np.arange(len(item_indices))
    inverse_permutation = to_device(positions, inputs)
    return LevelOutput(
        pooled.to(weight.dtype),
        attention_weights[inverse_permutation],
        states[inverse_permutation] if keep_states else None,
    )


def run_level(
    level: Level, inputs: Tensor, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool
) -> LevelOutput:
    job_count = min(get_thread_count(), int(lengths.sum()) // _MIN_ITEMS_PER_JOB, len(lengths))
    if job_count < 2 or index is None or not inputs.is_cpu or level.training or torch.is_grad_enabled():
        return _run_batch(level, inputs, index, lengths, keep_states)
    # A step is too small for intra-op parallelism. Shard by length, so that few threads run many steps.
    order = np.argsort(-lengths, kind="stable")
    item_indices = concatenate_ranges(compute_start_offsets(lengths)[order], lengths[order])
    ends = lengths[order].cumsum()
    boundaries = np.unique([0, *ends.searchsorted(np.arange(1, job_count) * ends[-1] / job_count), len(order)])

    @torch.no_grad()
    def run_job(job: int) -> LevelOutput:
        shard, end = order[boundaries[job] : boundaries[job + 1]], ends[boundaries[job + 1] - 1]
        return _run_batch(
            level, inputs, index[item_indices[end - lengths[shard].sum() : end]], lengths[shard], keep_states
        )

    def restore_order(parts: Any, indices: np.ndarray) -> Tensor:
        concatenated = torch.cat(parts)
        return torch.empty_like(concatenated).index_copy_(0, torch.from_numpy(indices), concatenated)

    pooled, weights, states = zip(*parallel_map(run_job, range(len(boundaries) - 1)), strict=True)
    return LevelOutput(
        restore_order(pooled, order),
        restore_order(weights, item_indices),
        restore_order(states, item_indices) if keep_states else None,
    )
