"""Convert a layer's weights to the kernels' layouts (see `gru_forward`), and their gradients back to PyTorch's."""

import ctypes
import functools
import math
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from hf_han.kernels.jit import ALIGNMENT
from hf_han.kernels.simd import LANES

_buffer_pool: deque[np.ndarray] = deque(maxlen=2)
_POOLED_SIZES = range(2**22, 2**26)  # In floats. The allocator reuses smaller arrays itself.


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def get_address(array: np.ndarray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # `array.ctypes` takes several times as long.


def allocate_aligned(*shape: int, zeroed: bool = True) -> np.ndarray:
    """Return a cache-line-aligned float32 array, padded so that a kernel may load a vector past its end."""
    size = math.prod(shape)
    memory = (np.zeros if zeroed else np.empty)(size + ALIGNMENT, np.float32)
    start = -get_address(memory) % ALIGNMENT // 4
    return memory[start : start + size].reshape(shape)


def acquire_buffer(owner: object, row_count: int, column_count: int) -> np.ndarray:
    """Return an uninitialised array, valid while `owner` lives. Pooling avoids page faults: 5% of a training step."""
    size = row_count * column_count
    if size not in _POOLED_SIZES:
        return allocate_aligned(row_count, column_count, zeroed=False)
    try:
        memory = _buffer_pool.pop()
    except IndexError:
        memory = allocate_aligned(0)
    if len(memory) < size:
        memory = allocate_aligned(size + size // 4, zeroed=False)
    weakref.finalize(owner, _buffer_pool.append, memory)
    return memory[:size].reshape(row_count, column_count)


@dataclass(frozen=True)
class PackedWeights:
    """A layer's weights, or their gradients. `attention` has no columns in a layer without attention pooling."""

    projection: np.ndarray
    recurrent: np.ndarray
    attention: np.ndarray
    attention_size: int

    @property
    def hidden_size(self) -> int:
        return self.recurrent.shape[1] - 1

    @classmethod
    def from_weights(cls, weights: list[np.ndarray]) -> "PackedWeights":
        """Pack a layer's eight GRU weights, followed by its attention's three if it has them."""
        input_size, hidden_size = weights[0].shape[1], weights[1].shape[1]
        gate_width, attention_size = round_up_to_lanes(3 * hidden_size), len(weights[-1]) if len(weights) > 8 else 0
        shapes = (
            (input_size + 1, 2 * gate_width),
            (2, hidden_size + 1, gate_width),
            (2 * hidden_size + 2, round_up_to_lanes(attention_size)),
        )
        packed = cls(
            allocate_aligned(*shapes[0]), allocate_aligned(*shapes[1]), allocate_aligned(*shapes[2]), attention_size
        )
        for view, weight in zip(packed.get_parameter_views(), weights, strict=True):
            view[...] = weight
        return packed

    @functools.cached_property
    def panelled(self) -> "PackedWeights":
        """The weights packed in panels, for the forward kernels."""
        depths = len(self.projection) - 1, self.hidden_size, 2 * self.hidden_size
        projection, recurrent, attention = map(pack_panels, (self.projection, self.recurrent, self.attention), depths)
        return PackedWeights(projection, recurrent, attention, self.attention_size)

    def allocate_gradients(self) -> "PackedWeights":
        shapes = self.projection.shape, self.recurrent.shape, self.attention.shape
        return PackedWeights(
            allocate_aligned(*shapes[0]),
            allocate_aligned(*shapes[1]),
            allocate_aligned(*shapes[2]),
            self.attention_size,
        )

    def get_parameter_views(self) -> list[np.ndarray]:
        """Return views with the order and shapes that `from_weights` takes."""
        gate_size, views = 3 * self.hidden_size, []
        for projection, recurrent in zip(np.hsplit(self.projection, 2), self.recurrent, strict=True):
            views += [
                projection[:-1, :gate_size].T,
                recurrent[:-1, :gate_size].T,
                projection[-1, :gate_size],
                recurrent[-1, :gate_size],
            ]
        attention = self.attention[:, : self.attention_size]
        return [*views, attention[:-2].T, attention[-2], attention[-1]] if self.attention_size else views


def pack_panels(matrices: np.ndarray, depth: int) -> np.ndarray:
    """Return a copy with the first `depth` rows of each matrix in panels, for `matmul.make_panel_operand`."""
    *batch_shape, row_count, column_count = matrices.shape
    result, vector_count = allocate_aligned(*matrices.shape, zeroed=False), column_count // LANES
    panels = result.reshape(*batch_shape, row_count * column_count)[..., : depth * column_count].reshape(
        *batch_shape, vector_count, depth, LANES
    )
    panels[...] = matrices[..., :depth, :].reshape(*batch_shape, depth, vector_count, LANES).swapaxes(-2, -3)
    result[..., depth:, :] = matrices[..., depth:, :]
    return result


def pack_transposed(matrices: np.ndarray) -> np.ndarray:
    """Return a copy with the last two axes swapped, packed in panels."""
    *batch_shape, row_count, column_count = matrices.shape
    result = allocate_aligned(*batch_shape, column_count, round_up_to_lanes(row_count))
    result[..., :row_count] = matrices.swapaxes(-1, -2)
    return pack_panels(result, column_count)
