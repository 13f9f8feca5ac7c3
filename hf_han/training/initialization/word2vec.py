"""Skip-gram with negative sampling (Mikolov et al., 2013), on one thread, so that it is deterministic."""

import numpy as np

from hf_han.core.ragged import compute_offsets, segment_sum
from hf_han.kernels.jit import disable_loop_optimizations, get_pointer, jit_kernel, prefetch
from hf_han.kernels.simd import LANES, accumulate, load, reduce_add, sigmoid, store, zero_vector
from hf_han.kernels.weight_layout import allocate_aligned, round_up_to_lanes
from hf_han.training.dataset import TokenizedDataset

_MAX_WINDOW_RADIUS, _NEGATIVE_COUNT = 5, 5
_SUBSAMPLING_THRESHOLD = 1e-4  # Words with a higher relative frequency are subsampled.
_INITIAL_LEARNING_RATE, _FINAL_LEARNING_RATE = 0.025, 0.0001
_TOTAL_WORD_BUDGET, _WORDS_PER_CHUNK = 100_000_000, 20_000
_NOISE_TABLE_SIZE = 2**22


@jit_kernel
def _update_vectors(
    ids: np.ndarray,
    start: int,
    windows: np.ndarray,
    noise: np.ndarray,
    vectors: np.ndarray,
    outputs: np.ndarray,
    step_sizes: np.ndarray,
    learning_rate: float,
) -> None:
    """Train each word in a window [start, end) to discriminate the window's center from a row of `noise`."""
    disable_loop_optimizations()
    width, pair_index = vectors.shape[1], 0
    for center in range(start, start + len(windows)):
        for position in range(windows[center - start, 0], windows[center - start, 1]):
            if position == center:
                continue
            vector, samples = get_pointer(vectors) + ids[position] * width, noise[pair_index]
            pair_index += 1
            samples[0] = ids[center]
            for k in range(len(samples)):
                output, next_offset, score = (
                    get_pointer(outputs) + samples[k] * width,
                    noise[pair_index, k] * width,
                    zero_vector(),
                )
                for j in range(0, width, LANES):
                    prefetch(get_pointer(outputs) + (next_offset + j))
                    score = score + load(vector + j) * load(output + j)
                step_sizes[k] = reduce_add(score)
            store(get_pointer(step_sizes), sigmoid(load(get_pointer(step_sizes))) * -learning_rate)
            step_sizes[0] += learning_rate
            for j in range(0, width, LANES):
                original = updated = load(vector + j)
                for k in range(len(samples)):
                    if k == 0 or samples[k] != samples[0]:
                        output = get_pointer(outputs) + (samples[k] * width + j)
                        updated = updated + load(output) * step_sizes[k]
                        accumulate(output, original * step_sizes[k])
                store(vector + j, updated)


def _sample_windows(lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each word's [start, end) within its document. Random widths give nearer words more weight."""
    offsets, positions = compute_offsets(lengths), np.arange(lengths.sum())
    radii = rng.integers(1, _MAX_WINDOW_RADIUS + 1, len(positions))
    starts = np.maximum(positions - radii, offsets[:-1].repeat(lengths))
    return np.stack([starts, np.minimum(positions + radii + 1, offsets[1:].repeat(lengths))], axis=1)


def train_skip_gram(
    datasets: list[TokenizedDataset], vocab_size: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a mean-centered vector for each word that occurs in `datasets`, and zeros for the others."""
    counts = np.zeros(vocab_size, np.int64)
    for dataset in datasets:
        np.add.at(counts, dataset.ids, 1)
    ratios = _SUBSAMPLING_THRESHOLD * counts.sum() / np.maximum(counts, 1)
    keep_probabilities, cumulative_weights = np.sqrt(ratios) + ratios, (counts**0.75).cumsum()
    noise_table = cumulative_weights.searchsorted(
        (np.arange(_NOISE_TABLE_SIZE) + 0.5) * cumulative_weights[-1] / _NOISE_TABLE_SIZE
    ).astype(np.int32)
    vectors, outputs = allocate_aligned(2, vocab_size, round_up_to_lanes(size))
    vectors[:, :size] = rng.uniform(-1, 1, (vocab_size, size)) / size

    epoch_count = int(np.clip(_TOTAL_WORD_BUDGET // counts.sum(), 1, 5))
    chunks = [
        (dataset, row_indices) for dataset in datasets for row_indices in dataset.iter_row_chunks(_WORDS_PER_CHUNK)
    ] * epoch_count
    for (dataset, row_indices), learning_rate in zip(
        chunks, np.linspace(_INITIAL_LEARNING_RATE, _FINAL_LEARNING_RATE, len(chunks)), strict=True
    ):
        batch = dataset.select_documents(row_indices)
        is_kept = rng.random(len(batch.ids)) < keep_probabilities[batch.ids]
        windows = _sample_windows(segment_sum(is_kept.astype(np.int64), batch.words_per_document), rng)
        ids = batch.ids[is_kept]
        for start in range(0, len(ids), 2 * _WORDS_PER_CHUNK):  # Only a huge document iterates.
            chunk_windows = windows[start : start + 2 * _WORDS_PER_CHUNK]
            # One extra column for the center word, and one extra row for the prefetch.
            noise = noise_table[
                rng.integers(len(noise_table), size=((np.diff(chunk_windows) - 1).sum() + 1, 1 + _NEGATIVE_COUNT))
            ]
            _update_vectors(ids, start, chunk_windows, noise, vectors, outputs, allocate_aligned(LANES), learning_rate)
    return np.where(counts[:, None] > 0, vectors - vectors[counts > 0].mean(0), 0)[:, :size]
