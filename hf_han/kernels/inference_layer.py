"""Run `gru_inference` on one layer: interleave its weights, cache each word's projection, and divide the work."""

import itertools

import numpy as np

from hf_han.core.parallel import parallel_map
from hf_han.core.ragged import compute_offsets
from hf_han.kernels.digest import find_stale_rows
from hf_han.kernels.gru_inference import run_inference
from hf_han.kernels.inference_tiles import GATE_SCALE, TANH_SCALE
from hf_han.kernels.layer import EMPTY_MATRIX, POOLING_CODES, count_jobs
from hf_han.kernels.simd import LANES
from hf_han.kernels.weight_layout import allocate_aligned, get_address, round_up_to_lanes

_NO_INDEX, _NO_WEIGHTS = np.zeros(0, np.int64), np.zeros(0, np.float32)


def _pack_gates(weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Convert (2, 3H, depth) and (2, 3H) to the layout of `projection` and `recurrent`."""
    state_size, row_count = 2 * weights.shape[1] // 3, weights.shape[2] + 1
    gates = np.zeros((row_count, 3, round_up_to_lanes(state_size)), np.float32)
    gates[..., :state_size] = np.concatenate([weights, biases[..., None]], 2).T.reshape(row_count, 3, state_size)
    gates *= np.array([[GATE_SCALE], [GATE_SCALE], [TANH_SCALE]])
    packed = allocate_aligned(gates.shape[2] // LANES, row_count, 3 * LANES)
    packed[:] = gates.reshape(row_count, 3, -1, LANES).transpose(2, 0, 1, 3).reshape(packed.shape)
    return packed


def _pack_attention(weight: np.ndarray, bias: np.ndarray, context: np.ndarray) -> np.ndarray:
    key_size, state_size = weight.shape
    rows = np.zeros((state_size + state_size % 4 + 2, round_up_to_lanes(key_size)), np.float32)
    interleaved_weight = weight.T.reshape(2, -1, key_size).swapaxes(0, 1).reshape(state_size, key_size)
    rows[:state_size, :key_size], rows[-2:, :key_size] = interleaved_weight * TANH_SCALE, (bias * TANH_SCALE, context)
    packed = allocate_aligned(rows.shape[1] // LANES, len(rows), LANES)
    groups = np.hsplit(rows, range(3 * LANES, rows.shape[1], 3 * LANES))
    np.concatenate(groups, axis=None, out=packed.reshape(-1))
    return packed


class InferenceLayer:
    """`weights` are as `PackedWeights.from_weights` takes them. `pooling` is None below a level's last layer."""

    def __init__(self, weights: list[np.ndarray], pooling: str | None) -> None:
        input_weight, hidden_weight, input_bias, hidden_bias = (np.stack(weights[index:8:4]) for index in range(4))
        self._state_size = 2 * hidden_weight.shape[2]
        input_bias[:, : self._state_size] += hidden_bias[:, : self._state_size]  # The two gates'.
        hidden_weight = np.pad(hidden_weight, [(0, 0), (0, 0), (0, hidden_weight.shape[2] % 2)])
        projection, recurrent = _pack_gates(input_weight, input_bias), _pack_gates(hidden_weight, hidden_bias)
        attention = _pack_attention(*weights[8:]) if pooling == "attention" else allocate_aligned(0, 0, 0)
        max_score = float(abs(weights[-1]).sum()) if pooling == "attention" else 0.0
        self.kernel_arguments = projection, recurrent, attention, max_score, POOLING_CODES[pooling]
        self._products_per_item = recurrent.size + attention.size
        self._cache = EMPTY_MATRIX, np.zeros(0, np.uint8), _NO_INDEX  # The table, its valid rows, and their digests.

    def get_cache(self, vocab_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if len((cache := self._cache)[0]) != vocab_size:
            table = allocate_aligned(vocab_size, 3 * round_up_to_lanes(self._state_size), zeroed=False)
            cache = self._cache = table, np.zeros(vocab_size, np.uint8), np.zeros(vocab_size, np.int64)
        return cache

    def invalidate_changed_rows(self, embeddings: np.ndarray, ids: np.ndarray) -> None:
        """Discard the projections of those `ids` whose embeddings changed since the last call."""
        _, is_projected, row_digests = self.get_cache(len(embeddings))
        stale, seen = np.empty((min(len(embeddings), len(ids)) + 1, 2), np.int64), np.zeros(len(embeddings), np.uint8)
        if count := find_stale_rows(ids, get_address(embeddings), embeddings.strides[0], 1, row_digests, seen, stale):
            stale_ids, digests = stale[:count].T
            is_projected[stale_ids] = 0
            row_digests[stale_ids] = digests

    def forward(
        self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray, keep_weights: bool, keep_states: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fields of `LevelArrays`."""
        if index is None:
            item_count, index, (table, is_projected, _) = len(inputs), _NO_INDEX, self._cache
        else:
            item_count, (table, is_projected, _) = len(index), self.get_cache(len(inputs))
        pooled = np.empty((len(lengths), self._state_size), np.float32)
        weights = np.empty(item_count, np.float32) if keep_weights else _NO_WEIGHTS
        states = np.empty((item_count, self._state_size), np.float32) if keep_states else EMPTY_MATRIX
        shared = (*self.kernel_arguments, table, is_projected)
        jobs: list[tuple[np.ndarray, ...]] = [(inputs, index, lengths, pooled, weights, states)]
        if (job_count := count_jobs(item_count * self._products_per_item)) > 1:
            jobs = _split_arguments(job_count, *jobs[0])
        if not all(parallel_map(lambda job: run_inference(*shared, *job), jobs)):
            raise MemoryError(f"Cannot allocate the states of a sequence of {lengths.max():,} items.")
        return pooled, weights, states


def _split_arguments(
    job_count: int,
    inputs: np.ndarray,
    index: np.ndarray,
    lengths: np.ndarray,
    pooled: np.ndarray,
    *outputs: np.ndarray,
) -> list[tuple[np.ndarray, ...]]:
    """Return views of consecutive sequences with similar numbers of items. `outputs` have one row per item."""
    offsets, jobs = compute_offsets(lengths), []
    for start, end in itertools.pairwise(np.unique(offsets.searchsorted(np.linspace(0, offsets[-1], job_count + 1)))):
        items = slice(offsets[start], offsets[end])
        job_inputs = inputs if len(index) else inputs[items]
        jobs.append((job_inputs, index[items], lengths[start:end], pooled[start:end], *(out[items] for out in outputs)))
    return jobs
