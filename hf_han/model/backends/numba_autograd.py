"""The CPU kernels as a backend of the torch model."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_han.kernels.layer import LayerPass, compute_projections
from hf_han.kernels.level_runner import LevelRunner, validate_input_size
from hf_han.kernels.weight_layout import PackedWeights
from hf_han.model.level import Level, LevelOutput

# Kept outside the modules, so that copies and pickles of a model carry no cache.
_runners: weakref.WeakKeyDictionary[Level, tuple[list[int], LevelRunner]] = weakref.WeakKeyDictionary()


def to_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a contiguous float32 array, which is a view if possible."""
    return np.ascontiguousarray((tensor if tensor.dtype is torch.float32 else tensor.float()).numpy(force=True))


def get_level_runner(level: Level) -> LevelRunner:
    """Return a runner on the level's current weights. It is reused while it shares their memory."""
    layers = level.get_layer_weights()
    addresses = [weight.data_ptr() for layer in layers for weight in layer]
    cached_addresses, runner = _runners.get(level, (None, None))
    if runner is None or cached_addresses != addresses:
        arrays = [[*map(to_array, layer)] for layer in layers]
        runner = LevelRunner(arrays, level.pooling)
        _runners[level] = [array.ctypes.data for layer in arrays for array in layer], runner
    return runner


class _LayerFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        index: Any,
        lengths: np.ndarray,
        pooling: str | None,
        keep_states: bool,
        inputs: Tensor,
        *weights: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        validate_input_size(weights[0].shape[1], inputs.shape[1])
        packed = PackedWeights.from_weights([weight.detach().numpy() for weight in weights])
        ctx.has_shared_inputs = index is not None
        ctx.layer_pass = LayerPass(packed, np.arange(len(inputs)) if index is None else index, lengths, pooling)
        ctx.save_for_backward(inputs)
        outputs = ctx.layer_pass.forward(compute_projections(to_array(inputs), packed), keep_states)
        pooled, attention_weights, states = map(torch.from_numpy, outputs)
        return pooled, attention_weights.clone(), states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.layer_pass.backward(
            ctx.has_shared_inputs, *map(to_array, (*ctx.saved_tensors, *output_gradients))
        )
        return None, None, None, None, *map(torch.from_numpy, gradients)


def run_level(
    level: Level, inputs: Tensor, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool
) -> LevelOutput:
    index, lengths = None if index is None else np.ascontiguousarray(index), np.ascontiguousarray(lengths)
    if level.training or torch.is_grad_enabled() or not (index is None or isinstance(inputs, torch.nn.Parameter)):
        *lower_layers, last_layer = level.get_layer_weights()
        for weights in lower_layers:
            states = _LayerFunction.apply(index, lengths, None, True, inputs, *weights)[2]
            inputs, index = level.apply_layer_dropout(states), None
        pooled, attention_weights, states = _LayerFunction.apply(
            index, lengths, level.pooling, keep_states, inputs, *last_layer
        )
    else:
        arrays = get_level_runner(level).forward(to_array(inputs), index, lengths, keep_states)
        pooled, attention_weights, states = map(torch.from_numpy, arrays)
    return LevelOutput(pooled, attention_weights, states if keep_states else None)
