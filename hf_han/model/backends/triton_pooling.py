"""Pooling on a GPU, from scores to pooled vectors in one launch.

A program takes one sequence, in tiles of `_ITEMS_PER_TILE` items, and makes two passes: a reduction, then the per-item
outputs. It never reads what it wrote, so its threads cannot race. The widths W and A are padded to the powers of two
BLOCK_W and BLOCK_A.

    states      (N, W)
    keys        (N, A)     the key layer's output, before its bias and tanh; None selects mean pooling
    bias        (A,)
    context     (A,)
    pooled      (S, W)
    weights     (N,)
    tie_counts  (S, W)     the number of items that attain each maximum
    d_vectors   (S, 2, A)  each sequence's partial gradients of `bias` and `context`
"""

try:  # The `try` tells transformers that remote code can load without Triton.
    import triton
    import triton.language as tl
except ImportError:
    raise

from hf_han.model.backends.triton_recurrence import tanh

_ITEMS_PER_TILE = tl.constexpr(16)
_NEGATIVE_INFINITY = tl.constexpr(float("-inf"))
_UNSPECIALIZED_ARGUMENTS = ["starts", "lengths"]


@triton.jit
def _load_sequence(starts: tl.tensor, lengths: tl.tensor) -> tuple:
    """Return this program's sequence index, the item indices of its first tile, and its length."""
    sequence = tl.program_id(0).to(tl.int64)
    return (
        sequence,
        tl.load(starts + sequence) + tl.arange(0, _ITEMS_PER_TILE),
        tl.load(lengths + sequence).to(tl.int32),
    )


@triton.jit
def _compute_tile_offsets(item: tl.tensor, item_mask: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tuple:
    """Return the offsets of the rows `item` in an (N, WIDTH) array, and their bounds mask."""
    lane = tl.arange(0, BLOCK)[None, :]
    return item[:, None] * WIDTH + lane, item_mask[:, None] & (lane < WIDTH)


@triton.jit
def _load_row(vector: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    lane = tl.arange(0, BLOCK)[None, :]
    return tl.load(vector + lane, lane < WIDTH, 0.0)


@triton.jit
def _compute_scores(
    keys: tl.tensor,
    key_bias: tl.tensor,
    query: tl.tensor,
    item: tl.tensor,
    item_mask: tl.tensor,
    A: tl.constexpr,
    BLOCK_A: tl.constexpr,
) -> tl.tensor:
    offsets, mask = _compute_tile_offsets(item, item_mask, A, BLOCK_A)
    return tl.where(
        item_mask, tl.sum(tanh(tl.load(keys + offsets, mask, 0.0) + key_bias) * query, 1), _NEGATIVE_INFINITY
    )


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def average_pool_forward_kernel(
    states: tl.tensor,
    keys: tl.tensor,
    bias: tl.tensor,
    context: tl.tensor,
    pooled: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    W: tl.constexpr,
    BLOCK_W: tl.constexpr,
    A: tl.constexpr,
    BLOCK_A: tl.constexpr,
) -> None:
    sequence, first_tile, length = _load_sequence(starts, lengths)
    if keys is not None:
        key_bias, query = _load_row(bias, A, BLOCK_A), _load_row(context, A, BLOCK_A)
        max_score, normalizer = tl.full((), _NEGATIVE_INFINITY, tl.float32), tl.full((), 0, tl.float32)
        for tile_start in range(0, length, _ITEMS_PER_TILE):
            scores = _compute_scores(
                keys,
                key_bias,
                query,
                first_tile + tile_start,
                tile_start + tl.arange(0, _ITEMS_PER_TILE) < length,
                A,
                BLOCK_A,
            )
            new_max = tl.maximum(max_score, tl.max(scores))
            normalizer = normalizer * tl.exp(max_score - new_max) + tl.sum(tl.exp(scores - new_max))
            max_score = new_max

    sums = tl.full((_ITEMS_PER_TILE, BLOCK_W), 0, tl.float32)
    for tile_start in range(0, length, _ITEMS_PER_TILE):
        item, item_mask = first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length
        if keys is not None:
            weight = (
                tl.exp(_compute_scores(keys, key_bias, query, item, item_mask, A, BLOCK_A) - max_score) / normalizer
            )
        else:
            weight = tl.full((_ITEMS_PER_TILE,), 1, tl.float32) / length
        tl.store(weights + item, weight, item_mask)
        offsets, mask = _compute_tile_offsets(item, item_mask, W, BLOCK_W)
        sums += weight[:, None] * tl.load(states + offsets, mask, 0.0)
    lane = tl.arange(0, BLOCK_W)
    tl.store(pooled + sequence * W + lane, tl.sum(sums, 0), lane < W)


@triton.jit
def _compute_weight_gradient(
    states: tl.tensor,
    d_vector: tl.tensor,
    d_weights: tl.tensor,
    item: tl.tensor,
    item_mask: tl.tensor,
    W: tl.constexpr,
    BLOCK_W: tl.constexpr,
) -> tl.tensor:
    """Return the total gradient of the items' weights: `d_weights`, plus the term through the pooled vector."""
    offsets, mask = _compute_tile_offsets(item, item_mask, W, BLOCK_W)
    return tl.load(d_weights + item, item_mask, 0.0) + tl.sum(tl.load(states + offsets, mask, 0.0) * d_vector, 1)


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def average_pool_backward_kernel(
    states: tl.tensor,
    keys: tl.tensor,
    bias: tl.tensor,
    context: tl.tensor,
    weights: tl.tensor,
    d_pooled: tl.tensor,
    d_weights: tl.tensor,
    d_states: tl.tensor,
    d_keys: tl.tensor,
    d_vectors: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    W: tl.constexpr,
    BLOCK_W: tl.constexpr,
    A: tl.constexpr,
    BLOCK_A: tl.constexpr,
) -> None:
    sequence, first_tile, length = _load_sequence(starts, lengths)
    d_vector = _load_row(d_pooled + sequence * W, W, BLOCK_W)
    weighted_gradients = tl.full((_ITEMS_PER_TILE,), 0, tl.float32)
    for tile_start in range(0, length, _ITEMS_PER_TILE):
        item, item_mask = first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length
        weight = tl.load(weights + item, item_mask, 0.0)
        offsets, mask = _compute_tile_offsets(item, item_mask, W, BLOCK_W)
        tl.store(d_states + offsets, weight[:, None] * d_vector, mask)
        if keys is not None:
            weighted_gradients += weight * _compute_weight_gradient(
                states, d_vector, d_weights, item, item_mask, W, BLOCK_W
            )

    if keys is not None:
        mean_d_weight = tl.sum(weighted_gradients)
        key_bias = _load_row(bias, A, BLOCK_A)
        query = _load_row(context, A, BLOCK_A)
        d_key_bias = tl.full((_ITEMS_PER_TILE, BLOCK_A), 0, tl.float32)
        d_query = tl.full((_ITEMS_PER_TILE, BLOCK_A), 0, tl.float32)
        for tile_start in range(0, length, _ITEMS_PER_TILE):
            item, item_mask = first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length
            d_weight = _compute_weight_gradient(states, d_vector, d_weights, item, item_mask, W, BLOCK_W)
            d_score = (tl.load(weights + item, item_mask, 0.0) * (d_weight - mean_d_weight))[:, None]
            key_offsets, key_mask = _compute_tile_offsets(item, item_mask, A, BLOCK_A)
            key = tanh(tl.load(keys + key_offsets, key_mask, 0.0) + key_bias)
            d_key = d_score * query * (1 - key * key)
            tl.store(d_keys + key_offsets, d_key, key_mask)
            d_key_bias, d_query = d_key_bias + d_key, d_query + d_score * key
        feature = tl.arange(0, BLOCK_A)
        tl.store(d_vectors + 2 * sequence * A + feature, tl.sum(d_key_bias, 0), feature < A)
        tl.store(d_vectors + (2 * sequence + 1) * A + feature, tl.sum(d_query, 0), feature < A)


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def max_pool_forward_kernel(
    states: tl.tensor,
    pooled: tl.tensor,
    weights: tl.tensor,
    tie_counts: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    W: tl.constexpr,
    BLOCK_W: tl.constexpr,
) -> None:
    sequence, first_tile, length = _load_sequence(starts, lengths)
    max_state, tie_count = tl.full((BLOCK_W,), _NEGATIVE_INFINITY, tl.float32), tl.full((BLOCK_W,), 0, tl.float32)
    for tile_start in range(0, length, _ITEMS_PER_TILE):
        offsets, mask = _compute_tile_offsets(
            first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length, W, BLOCK_W
        )
        values = tl.load(states + offsets, mask, _NEGATIVE_INFINITY)
        new_max = tl.maximum(max_state, tl.max(values, 0))
        tie_count = tl.where(new_max == max_state, tie_count, 0.0) + tl.sum(
            (values == new_max[None, :]).to(tl.float32), 0
        )
        max_state = new_max
    lane = tl.arange(0, BLOCK_W)
    tl.store(pooled + sequence * W + lane, max_state, lane < W)
    tl.store(tie_counts + sequence * W + lane, tie_count, lane < W)

    for tile_start in range(0, length, _ITEMS_PER_TILE):
        item, item_mask = first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length
        offsets, mask = _compute_tile_offsets(item, item_mask, W, BLOCK_W)
        is_max = mask & (tl.load(states + offsets, mask, _NEGATIVE_INFINITY) == max_state[None, :])
        tl.store(weights + item, tl.sum(tl.where(is_max, 1 / tie_count[None, :], 0.0), 1) / W, item_mask)


@triton.jit(do_not_specialize=_UNSPECIALIZED_ARGUMENTS)
def max_pool_backward_kernel(
    states: tl.tensor,
    pooled: tl.tensor,
    tie_counts: tl.tensor,
    d_pooled: tl.tensor,
    d_states: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    W: tl.constexpr,
    BLOCK_W: tl.constexpr,
) -> None:
    sequence, first_tile, length = _load_sequence(starts, lengths)
    lane = tl.arange(0, BLOCK_W)[None, :]
    pooled_offsets = sequence * W + lane
    max_state = tl.load(pooled + pooled_offsets, lane < W, 0.0)
    d_max = tl.load(d_pooled + pooled_offsets, lane < W, 0.0) / tl.load(tie_counts + pooled_offsets, lane < W, 1.0)
    for tile_start in range(0, length, _ITEMS_PER_TILE):
        offsets, mask = _compute_tile_offsets(
            first_tile + tile_start, tile_start + tl.arange(0, _ITEMS_PER_TILE) < length, W, BLOCK_W
        )
        tl.store(d_states + offsets, tl.where(tl.load(states + offsets, mask, 0.0) == max_state, d_max, 0.0), mask)
