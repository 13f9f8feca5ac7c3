"""One level of the network: a bidirectional GRU, then pooling. One instance reads words, another sentences.

A backend takes `inputs` as a tensor, and `index` and `lengths` as NumPy arrays. `kernels/level_runner.py` gives the
shapes of these and of `LevelOutput`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hf_han.core.model_spec import list_gru_parameters
from hf_han.model.dropout import apply_dropout


def get_attributes(module: Any, *names: str) -> list[Any]:
    """Return parameters or submodules, bypassing `nn.Module.__getattr__`, which is slow enough to show on one text."""
    registry = module._parameters or module._modules
    return [registry[name] if name in registry else getattr(module, name) for name in names]


class LevelOutput(NamedTuple):
    pooled: Tensor
    attention_weights: Tensor
    hidden_states: Tensor | None


class Level(nn.Module):
    """The weights, in `nn.GRU`'s layout, so that all backends share one checkpoint."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int, attention_size: int, pooling: str, dropout: float
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.gru = nn.GRU(
            input_size, hidden_size, num_layers, dropout=dropout if num_layers > 1 else 0.0, bidirectional=True
        )
        if pooling == "attention":
            self.key = nn.Linear(2 * hidden_size, attention_size)
            self.context = nn.Parameter(torch.empty(attention_size))
        self._names = [list_gru_parameters(layer) for layer in range(num_layers)]

    def get_gru_weights(self) -> list[list[Tensor]]:
        """Return each layer's weight_ih, weight_hh, bias_ih and bias_hh, forward direction first."""
        return [get_attributes(self._modules["gru"], *names) for names in self._names]

    def get_attention_parameters(self) -> list[Tensor]:
        if self.pooling != "attention":
            return []
        return get_attributes(self._modules["key"], "weight", "bias") + get_attributes(self, "context")

    def get_layer_weights(self) -> list[list[Tensor]]:
        """Return `get_gru_weights`, with the attention's parameters appended to the last layer's."""
        layers = self.get_gru_weights()
        layers[-1] += self.get_attention_parameters()
        return layers

    def apply_layer_dropout(self, states: Tensor) -> Tensor:
        return apply_dropout(states, self.gru.dropout) if self.training else states
