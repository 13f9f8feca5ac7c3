"""The level on the Triton kernels. torch computes the products over all items, and Triton the per-sequence work.

A level costs one host-to-device copy and a fixed number of launches, for any sequence length. It never synchronises.
"""

import functools
import subprocess
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from hf_han.core.ragged import compute_start_offsets
from hf_han.model.backends.reference import to_device
from hf_han.model.backends.triton_pooling import (
    average_pool_backward_kernel,
    average_pool_forward_kernel,
    max_pool_backward_kernel,
    max_pool_forward_kernel,
)
from hf_han.model.backends.triton_recurrence import (
    SEQUENCES_PER_PROGRAM,
    gru_backward_kernel,
    gru_forward_kernel,
    triton,
)
from hf_han.model.level import Level, LevelOutput

# Padded to 128, one direction's recurrent weights take 192 KiB; a consumer GPU has 99 KiB of shared memory.
MAX_HIDDEN_SIZE = 64
MAX_ATTENTION_SIZE = 512
_PRECISION = "bf16x3"  # Three bfloat16 products emulate a float32 one. "tf32x3" is slower and no more accurate.
_LAUNCH_OPTIONS = {"enable_fp_fusion": True}  # Explicit, because Triton warns that its default will change.


@functools.cache
def _supports_device(device: torch.device) -> bool:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        triton.runtime.driver.active.get_current_target()
    except (RuntimeError, AssertionError, OSError, subprocess.CalledProcessError):
        return False  # Triton builds its driver with a C compiler and Python's headers, which slim images lack.
    return True


def supports_weight(weight: Tensor) -> bool:
    is_available = _supports_device(weight.device) if weight.is_cuda else triton.knobs.runtime.interpret
    return is_available and weight.dtype == torch.float32


def _get_block_size(width: int) -> int:
    """Return the power of two that a kernel pads `width` to."""
    return max(16, 1 << (width - 1).bit_length())


class _Sequences(NamedTuple):
    starts: Tensor
    lengths: Tensor
    order: Tensor

    @property
    def program_count(self) -> int:
        return 2 * -(-self.order.shape[0] // SEQUENCES_PER_PROGRAM.value)

    def launch_gru(self, kernel: Any, hidden_size: int, *arrays: Tensor | None) -> None:
        sequence_count, block_size = self.order.shape[0], _get_block_size(hidden_size)
        precision = "ieee" if triton.knobs.runtime.interpret else _PRECISION
        # One warp per 8 units, the width of a tensor-core product, minimises the latency of a step.
        kernel[(self.program_count,)](
            *arrays,
            *self,
            sequence_count,
            hidden_size,
            block_size,
            precision,
            num_warps=block_size // 8,
            **_LAUNCH_OPTIONS,
        )

    def launch_pooling(self, kernel: Any, widths: tuple[int, ...], *arrays: Tensor | None) -> None:
        sizes = [size for width in widths for size in (width, _get_block_size(width))]
        warp_count = max(4, max(sizes) // 64)  # Enough that a tile stays in registers.
        kernel[self.starts.shape](
            *arrays, self.starts, self.lengths, *sizes, num_warps=warp_count, num_stages=1, **_LAUNCH_OPTIONS
        )


class _GRULayer(torch.autograd.Function):
    """One layer, from its eight weights. Training is host-bound, so it minimises launches and autograd nodes."""

    @staticmethod
    def forward(
        ctx: Any, sequences: _Sequences, index: Tensor | None, save: bool, inputs: Tensor, *weights: Tensor
    ) -> Tensor:
        item_count, hidden_size = (inputs if index is None else index).shape[0], weights[1].shape[1]
        projection = torch.cat(weights[::4])
        recurrent = torch.cat([weight.flatten() for weight in weights[1:4] + weights[5:]])
        states = inputs.new_empty(item_count, 2 * hidden_size)
        saved = inputs.new_empty(item_count, 2, 5, hidden_size) if save else None
        sequences.launch_gru(
            gru_forward_kernel, hidden_size, F.linear(inputs, projection), recurrent, states, saved, index
        )
        ctx.save_for_backward(inputs, projection, recurrent, saved, index)
        ctx.sequences = sequences
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        inputs, projection, recurrent, saved, index = ctx.saved_tensors
        item_count, _, _, hidden_size = saved.shape
        d_table, d_hidden = saved.new_empty(item_count, 6 * hidden_size), saved.new_empty(item_count, 6 * hidden_size)
        d_biases = saved.new_empty(ctx.sequences.program_count // 2, 4, 3 * hidden_size)
        ctx.sequences.launch_gru(
            gru_backward_kernel, hidden_size, d_states.contiguous(), recurrent, saved, d_table, d_hidden, d_biases
        )
        if index is not None:
            d_table = d_table.new_zeros(inputs.shape[0], 6 * hidden_size).index_add_(0, index, d_table)
        d_projections, biases = (d_table.T @ inputs).chunk(2), d_biases.sum(0).unbind()
        d_forward_weight, d_reverse_weight = map(torch.mm, d_hidden.T.chunk(2), saved.select(2, 4).unbind(1))
        gradients = d_projections[0], d_forward_weight, *biases[:2], d_projections[1], d_reverse_weight, *biases[2:]
        return None, None, None, d_table @ projection, *gradients


class _AveragePooling(torch.autograd.Function):
    """Attention pooling, or mean pooling if `attention` is empty."""

    @staticmethod
    def forward(ctx: Any, sequences: _Sequences, states: Tensor, *attention: Tensor) -> tuple[Tensor, Tensor]:
        item_count, width = states.shape
        key, bias, context = map(Tensor.contiguous, attention) if attention else (None, None, None)
        keys = None if key is None else F.linear(states, key)
        pooled, weights = states.new_empty(sequences.starts.shape[0], width), states.new_empty(item_count)
        ctx.sequences, ctx.widths = sequences, (width, 0 if keys is None else keys.shape[1])
        sequences.launch_pooling(average_pool_forward_kernel, ctx.widths, states, keys, bias, context, pooled, weights)
        ctx.save_for_backward(key, states, keys, bias, context, weights)
        if keys is None:
            ctx.mark_non_differentiable(weights)
        return pooled, weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
        key, states, keys, *rest = ctx.saved_tensors
        d_states, d_keys, d_vectors = torch.empty_like(states), None, None
        if keys is not None:
            d_keys, d_vectors = torch.empty_like(keys), keys.new_empty(d_pooled.shape[0], 2, keys.shape[1])
        upstream = d_pooled.contiguous(), d_weights.contiguous()
        ctx.sequences.launch_pooling(
            average_pool_backward_kernel, ctx.widths, states, keys, *rest, *upstream, d_states, d_keys, d_vectors
        )
        if d_keys is None or d_vectors is None:
            return None, d_states
        return None, d_states.addmm_(d_keys, key), d_keys.T @ states, *d_vectors.sum(0).unbind()


class _MaxPooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, sequences: _Sequences) -> tuple[Tensor, Tensor]:
        item_count, width = states.shape
        pooled, weights = states.new_empty(sequences.starts.shape[0], width), states.new_empty(item_count)
        tie_counts = torch.empty_like(pooled)
        sequences.launch_pooling(max_pool_forward_kernel, (width,), states, pooled, weights, tie_counts)
        ctx.save_for_backward(states, pooled, tie_counts)
        ctx.mark_non_differentiable(weights)
        ctx.sequences = sequences
        return pooled, weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor, None]:
        states, *_outputs = saved_tensors = ctx.saved_tensors
        d_states = torch.empty_like(states)
        ctx.sequences.launch_pooling(
            max_pool_backward_kernel, (states.shape[1],), *saved_tensors, d_pooled.contiguous(), d_states
        )
        return d_states, None


def supports_level(level: Level) -> bool:
    return level.gru.hidden_size <= MAX_HIDDEN_SIZE and (
        level.pooling != "attention" or len(level.context) <= MAX_ATTENTION_SIZE
    )


def run_level(
    level: Level, inputs: Tensor, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool
) -> LevelOutput:
    if not supports_level(level):
        raise ValueError(
            f"Backend 'triton' keeps a level on chip, which allows hidden sizes up to {MAX_HIDDEN_SIZE} and attention "
            f"sizes up to {MAX_ATTENTION_SIZE}. Use backend 'auto' or smaller sizes."
        )
    arrays = [compute_start_offsets(lengths), lengths, (-lengths).argsort(), *([] if index is None else [index])]
    tensors = to_device(np.concatenate(arrays), inputs).split_with_sizes([len(array) for array in arrays])
    sequences, device_index = _Sequences(*tensors[:3]), None if index is None else tensors[3]

    # Triton launches on the current device. The kernels take float32, so autocast is disabled.
    with torch.cuda.device_of(inputs), torch.autocast(inputs.device.type, enabled=False):
        # With fewer items than embedding rows, project only the items.
        if device_index is not None and device_index.shape[0] < inputs.shape[0]:
            inputs, device_index = F.embedding(device_index, inputs), None
        states = inputs.float()
        for layer, weights in enumerate(level.get_gru_weights()):
            states = level.apply_layer_dropout(states) if layer else states
            states = _GRULayer.apply(sequences, device_index, torch.is_grad_enabled(), states, *weights)
            device_index = None
        if level.pooling == "max":
            pooled, attention_weights = _MaxPooling.apply(states, sequences)
        else:
            pooled, attention_weights = _AveragePooling.apply(sequences, states, *level.get_attention_parameters())
    return LevelOutput(pooled, attention_weights, states if keep_states else None)
