"""Run the kernels of one GRU layer on a batch: allocate their buffers, and divide the work among threads."""

from collections.abc import Callable

import numpy as np

from hf_han.core.parallel import get_thread_count, parallel_map
from hf_han.core.ragged import compute_start_offsets
from hf_han.kernels.gru_backward import backpropagate_projection, get_backward_scratch_size, run_backward
from hf_han.kernels.gru_forward import (
    ATTENTION,
    MAX,
    MEAN,
    NO_POOLING,
    SEQUENCES_PER_BLOCK,
    get_forward_scratch_size,
    get_saved_width,
    project_inputs,
    run_forward,
)
from hf_han.kernels.weight_layout import PackedWeights, acquire_buffer, allocate_aligned, pack_transposed

EMPTY_MATRIX = np.empty((0, 0), np.float32)
POOLING_CODES = {"attention": ATTENTION, "mean": MEAN, "max": MAX, None: NO_POOLING}
_MIN_PRODUCTS_PER_JOB = 3_000_000  # With fewer multiplications, waking a thread costs more than it saves.


def count_jobs(product_count: int) -> int:
    job_count = product_count // _MIN_PRODUCTS_PER_JOB
    return 1 if job_count < 2 else min(get_thread_count(), job_count)


def _map_row_ranges(function: Callable[[int, int, int], None], row_count: int, job_count: int) -> None:
    """Call `function(job, start, end)` on `job_count` equal ranges of rows."""
    parallel_map(
        lambda job: function(job, row_count * job // job_count, row_count * (job + 1) // job_count), range(job_count)
    )


def compute_projections(inputs: np.ndarray, packed: PackedWeights) -> np.ndarray:
    """Return the input projection of each row of `inputs`, for both directions."""
    table, weights = allocate_aligned(len(inputs), packed.projection.shape[1], zeroed=False), packed.panelled.projection
    if (job_count := count_jobs(table.size * inputs.shape[1])) == 1:
        project_inputs(inputs, weights, table, 0, len(inputs))
    else:
        _map_row_ranges(
            lambda _, start, end: project_inputs(inputs, weights, table, start, end), len(inputs), job_count
        )
    return table


class LayerPass:
    """One layer's forward and backward pass on one batch. Jobs take the sequences round-robin, longest first.

    `pooling` is None below a level's last layer.
    """

    def __init__(self, packed: PackedWeights, index: np.ndarray, lengths: np.ndarray, pooling: str | None) -> None:
        self._packed, self._item_count, self._sequence_count = packed, len(index), len(lengths)
        weights, starts = packed.panelled, compute_start_offsets(lengths)
        self._shared_arguments = index, starts, lengths, weights.recurrent, weights.attention, POOLING_CODES[pooling]
        job_count = min(len(lengths), count_jobs(len(index) * (packed.recurrent.size + packed.attention.size)))
        order = (-lengths).argsort(kind="stable")
        self._job_orders = [order] if job_count == 1 else [order[job::job_count].copy() for job in range(job_count)]
        first_block, sizes = (
            lengths[order[:SEQUENCES_PER_BLOCK]].tolist(),
            (packed.hidden_size, packed.attention.shape[1]),
        )
        self._scratch_dimensions, self._max_length = (*sizes, sum(first_block)), first_block[0]
        ends = np.cumsum([lengths[job_order].sum() for job_order in self._job_orders])
        self._activations = np.split(acquire_buffer(self, len(index), get_saved_width(*sizes)), ends[:-1])

    def _launch_jobs(self, kernel: Callable, get_scratch_size: Callable[..., int], job_arguments: list[tuple]) -> None:
        """Call `kernel` once per job. All buffers are allocated first, so that the threads hardly need the GIL."""
        scratch_size, offset_count = get_scratch_size(*self._scratch_dimensions), self._max_length + 1
        calls = [
            (
                *self._shared_arguments,
                order,
                activations,
                np.empty(scratch_size, np.float32),
                np.empty(offset_count, np.int64),
                *arguments,
            )
            for order, activations, arguments in zip(self._job_orders, self._activations, job_arguments, strict=True)
        ]
        parallel_map(lambda call: kernel(*call), calls)

    def forward(self, table: np.ndarray, keep_states: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pooled vectors, the attention weights and the hidden states, from a `table` of projections."""
        width = 2 * self._packed.hidden_size
        pooled, self._attention_weights = (
            np.empty((self._sequence_count, width), np.float32),
            np.zeros(self._item_count, np.float32),
        )
        states = np.empty((self._item_count, width), np.float32) if keep_states else EMPTY_MATRIX
        outputs = table, pooled, self._attention_weights, states
        self._launch_jobs(run_forward, get_forward_scratch_size, [outputs] * len(self._job_orders))
        return pooled, self._attention_weights, states

    def backward(
        self,
        has_shared_inputs: bool,
        inputs: np.ndarray,
        d_pooled: np.ndarray,
        d_attention: np.ndarray,
        d_states: np.ndarray,
    ) -> list[np.ndarray]:
        """Return the gradient of `inputs`, then those of the weights."""
        packed, job_count = self._packed, len(self._job_orders)
        recurrent = pack_transposed(packed.recurrent[:, :-1, : 3 * packed.hidden_size])
        attention = pack_transposed(packed.attention[:-2, : packed.attention_size])
        projection = pack_transposed(packed.projection[:-1])
        # Jobs that may read the same input row accumulate into separate tables.
        d_tables = allocate_aligned(
            job_count if has_shared_inputs else 1, len(inputs), packed.projection.shape[1], zeroed=False
        )
        parallel_map(lambda d_table: d_table.fill(0), list(d_tables))
        d_inputs = allocate_aligned(len(inputs), projection.shape[1])
        gradients = [packed.allocate_gradients() for _ in range(job_count)]
        shared = recurrent, attention, self._attention_weights, d_pooled, d_attention.copy(), d_states
        outputs = [
            (d_tables[job % len(d_tables)], gradients[job].recurrent, gradients[job].attention)
            for job in range(job_count)
        ]
        self._launch_jobs(run_backward, get_backward_scratch_size, [shared + job_outputs for job_outputs in outputs])

        def backpropagate_rows(job: int, start: int, end: int) -> None:
            backpropagate_projection(inputs, projection, d_tables, d_inputs, gradients[job].projection, start, end)

        _map_row_ranges(backpropagate_rows, len(inputs), job_count)
        for job_gradients in gradients[1:]:
            for name in "projection", "recurrent", "attention":
                getattr(gradients[0], name)[...] += getattr(job_gradients, name)
        return [d_inputs[:, : inputs.shape[1]], *map(np.ascontiguousarray, gradients[0].get_parameter_views())]
