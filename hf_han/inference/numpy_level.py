"""`LevelRunner` and `KernelHead` in NumPy: for small inputs, which need not wait for the kernels, and without Numba.

Both directions advance together, over the sequences that are long enough. An axis of size 2 is the direction.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hf_han.core.level_arrays import LevelArrays
from hf_han.core.ragged import compute_start_offsets, segment_sum
from hf_han.core.task import softmax

_DIRECTIONS = np.arange(2)[:, None]


class _Step(NamedTuple):
    """What the backward pass needs of one time step. Each array is (2, sequences, ...)."""

    items: np.ndarray
    previous_state: np.ndarray
    gates: np.ndarray
    candidate: np.ndarray
    hidden_candidate: np.ndarray


def _iter_step_items(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the items that each time step reads, (2, sequences), longest sequence first."""
    order = np.argsort(-lengths, kind="stable")
    starts = compute_start_offsets(lengths)[order]
    first_items, time_deltas = np.stack([starts, starts + lengths[order] - 1]), 1 - 2 * _DIRECTIONS
    for step, active_count in enumerate((len(lengths) - np.bincount(lengths).cumsum()[:-1]).tolist()):
        yield first_items[:, :active_count] + step * time_deltas


class _GRULayer:
    def __init__(self, weights: list[np.ndarray]) -> None:
        self._input_weight, self._hidden_weight, self._input_bias, self._hidden_bias = (
            np.stack(weights[index:8:4]) for index in range(4)
        )
        self._hidden_size = self._hidden_weight.shape[2]

    def forward(
        self, inputs: np.ndarray, index: np.ndarray, lengths: np.ndarray, steps: list[_Step] | None
    ) -> np.ndarray:
        """Return the states of the items `inputs[index]`, and append to `steps` unless it is None."""
        size, table = self._hidden_size, inputs @ self._input_weight.mT + self._input_bias[:, None]
        state, states = np.zeros((2, len(lengths), size), np.float32), np.empty((len(index), 2, size), np.float32)
        for items in _iter_step_items(lengths):
            previous_state, projection = state[:, : items.shape[1]], table[_DIRECTIONS, index[items]]
            hidden_projection = previous_state @ self._hidden_weight.mT + self._hidden_bias[:, None]
            gates = 0.5 + 0.5 * np.tanh(0.5 * (projection[..., :-size] + hidden_projection[..., :-size]))
            candidate = np.tanh(projection[..., -size:] + gates[..., :size] * hidden_projection[..., -size:])
            states[items, _DIRECTIONS] = state = candidate + gates[..., size:] * (previous_state - candidate)
            if steps is not None:
                steps.append(_Step(items, previous_state, gates, candidate, hidden_projection[..., -size:]))
        return states.reshape(len(index), -1)

    def backward(self, steps: list[_Step], d_states: np.ndarray) -> np.ndarray:
        """Return the gradient of the items."""
        size = self._hidden_size
        d_states, d_carried = d_states.reshape(-1, 2, size), np.zeros_like(steps[0].candidate)
        d_table = np.empty((2, len(d_states), 3 * size), np.float32)
        for items, previous_state, gates, candidate, hidden_candidate in reversed(steps):
            reset_gate, update_gate = gates[..., :size], gates[..., size:]
            d_state = d_states[items, _DIRECTIONS] + d_carried[:, : items.shape[1]]
            d_candidate = d_state * (1 - update_gate) * (1 - candidate**2)
            d_gates = np.concatenate([d_candidate * hidden_candidate, d_state * (previous_state - candidate)], 2)
            d_gates *= gates * (1 - gates)
            d_table[_DIRECTIONS, items] = np.concatenate([d_gates, d_candidate], 2)
            d_hidden_projection = np.concatenate([d_gates, d_candidate * reset_gate], 2)
            d_carried[:, : items.shape[1]] = d_state * update_gate + d_hidden_projection @ self._hidden_weight
        return (d_table @ self._input_weight).sum(0)


def _compute_maximum_shares(states: np.ndarray, maxima: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return each state's share in its unit's maximum. Ties divide it equally."""
    is_maximum = (states == maxima.repeat(lengths, 0)).astype(np.float32)
    return is_maximum / segment_sum(is_maximum, lengths).repeat(lengths, 0)


class NumpyLevel:
    def __init__(self, layers: list[list[np.ndarray]], pooling: str) -> None:
        self._layers, self._attention, self._pooling = [*map(_GRULayer, layers)], layers[-1][8:], pooling

    def forward(
        self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool = False
    ) -> LevelArrays:
        if index is not None:
            unique_indices, index = np.unique(index, return_inverse=True)
            inputs = inputs[unique_indices]
        for layer in self._layers:
            inputs, index = (
                layer.forward(inputs, np.arange(len(inputs)) if index is None else index, lengths, None),
                None,
            )
        return LevelArrays(*self._pool_states(inputs, lengths), inputs if keep_states else inputs[:0].copy())

    def compute_pooled(self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray) -> np.ndarray:
        return self.forward(inputs, index, lengths).pooled

    def compute_input_gradient(self, inputs: np.ndarray, lengths: np.ndarray, d_pooled: np.ndarray) -> np.ndarray:
        states, layer_steps = inputs, [list[_Step]() for _ in self._layers]
        for layer, steps in zip(self._layers, layer_steps, strict=True):
            states = layer.forward(states, np.arange(len(states)), lengths, steps)
        (pooled, weights), d_pooled = self._pool_states(states, lengths), d_pooled.repeat(lengths, 0)
        shares = _compute_maximum_shares(states, pooled, lengths) if self._pooling == "max" else weights[:, None]
        gradient = d_pooled * shares
        if self._pooling == "attention":
            key_weight, _, context = self._attention
            d_scores = np.vecdot(gradient, states - pooled.repeat(lengths, 0))
            gradient += (d_scores[:, None] * context * (1 - self._compute_keys(states) ** 2)) @ key_weight
        for layer, steps in zip(reversed(self._layers), reversed(layer_steps), strict=True):
            gradient = layer.backward(steps, gradient)
        return gradient

    def _compute_keys(self, states: np.ndarray) -> np.ndarray:
        return np.tanh(states @ self._attention[0].T + self._attention[1])

    def _pool_states(self, states: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = compute_start_offsets(lengths)
        if self._pooling == "max":
            maxima = np.maximum.reduceat(states, starts)
            return maxima, _compute_maximum_shares(states, maxima, lengths).mean(1)
        weights = np.ones(len(states), np.float32)
        if self._pooling == "attention":
            scores = self._compute_keys(states) @ self._attention[2]
            weights = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(lengths))
        weights /= np.add.reduceat(weights, starts, dtype=np.float64).repeat(lengths)
        return np.add.reduceat(weights[:, None] * states, starts), weights


@dataclass(frozen=True)
class NumpyHead:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray, applies_softmax: bool) -> np.ndarray:
        logits = vectors @ self.weight.T + self.bias
        return softmax(logits) if applies_softmax else logits
