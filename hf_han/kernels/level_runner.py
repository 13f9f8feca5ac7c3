"""One level in inference mode: a stacked bidirectional GRU, then pooling.

N items form S sequences, without padding. Item n is `inputs[index[n]]`, so a frequent word is projected once.

    inputs             (R, input_size)  float32
    index              (N,)             int64; None when the rows of `inputs` are the items
    lengths            (S,)             int64; each at least 1
    pooled             (S, 2H)          one vector per sequence
    attention_weights  (N,)             each item's weight in its sequence's vector; sums to 1 in each sequence
    hidden_states      (N, 2H)          on request: the last layer's states, forward units first
"""

from typing import Any

import numpy as np

from hf_han.core.level_arrays import LevelArrays
from hf_han.kernels.digest import hash_buffers
from hf_han.kernels.inference_layer import InferenceLayer
from hf_han.kernels.layer import EMPTY_MATRIX, LayerPass, compute_projections
from hf_han.kernels.weight_layout import PackedWeights, get_address


class LevelRunner:
    """Runs a level on contiguous float32 weights, given for each layer as `PackedWeights.from_weights` takes them.

    Unless `is_frozen`, the weights may be views of torch parameters that change in place. Each call then validates its
    caches against a digest of their memory: version counters would miss writes through `.data` or NumPy.
    """

    def __init__(self, layers: list[list[np.ndarray]], pooling: str, is_frozen: bool = False) -> None:
        self._weights, self._pooling, self._is_frozen = layers, pooling, is_frozen
        self._input_size, self._poolings = layers[0][0].shape[1], [*[None] * (len(layers) - 1), pooling]
        weights = [weight for layer in layers for weight in layer]
        self._buffers = np.array([*map(get_address, weights), *(weight.nbytes for weight in weights)])
        self._digest: int | None = None
        self.layers: list[InferenceLayer] = []
        self._packed_layers: list[PackedWeights] = []  # For gradients.
        self._update_layers(self._input_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._weights, self._pooling, self._is_frozen)  # A copy has other addresses.

    def _update_layers(self, input_size: int) -> None:
        validate_input_size(self._input_size, input_size)
        if (digest := 0 if self._is_frozen else hash_buffers(self._buffers)) != self._digest:
            self.layers, self._packed_layers = [*map(InferenceLayer, self._weights, self._poolings)], []
            self._digest = digest

    def forward(
        self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool = False
    ) -> LevelArrays:
        """With an `index`, `inputs` must be the whole embedding table."""
        return LevelArrays(*self._run_layers(inputs, index, lengths, True, keep_states))

    def compute_pooled(self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray) -> np.ndarray:
        """Return `forward(...).pooled` alone."""
        return self._run_layers(inputs, index, lengths, False, False)[0]

    def _run_layers(
        self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray, keep_weights: bool, keep_states: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not self._is_frozen:
            self._update_layers(inputs.shape[1])
            if index is not None:
                self.layers[0].invalidate_changed_rows(inputs, index)
        *lower_layers, last_layer = self.layers
        for layer in lower_layers:
            inputs, index = layer.forward(inputs, index, lengths, False, True)[2], None
        return last_layer.forward(inputs, index, lengths, keep_weights, keep_states)

    def compute_input_gradient(self, inputs: np.ndarray, lengths: np.ndarray, d_pooled: np.ndarray) -> np.ndarray:
        """Return the gradient of `(pooled * d_pooled).sum()` with respect to `inputs`, whose rows are the items."""
        self._update_layers(inputs.shape[1])
        packed_layers = self._packed_layers = self._packed_layers or [*map(PackedWeights.from_weights, self._weights)]
        passes = []
        for packed, pooling in zip(packed_layers, self._poolings, strict=True):
            layer_pass = LayerPass(packed, np.arange(len(inputs)), lengths, pooling)
            passes.append((layer_pass, inputs))
            inputs = layer_pass.forward(compute_projections(inputs, packed), pooling is None)[2]
        gradient = EMPTY_MATRIX
        for layer_pass, inputs in reversed(passes):
            d_attention = np.zeros(len(inputs), np.float32)
            gradient = np.ascontiguousarray(layer_pass.backward(False, inputs, d_pooled, d_attention, gradient)[0])
        return gradient


def validate_input_size(expected: int, actual: int) -> None:
    if actual != expected:
        raise ValueError(f"The GRU's input size is {expected}; got vectors of size {actual}.")
