"""Attribute a score that is linear in the document vector to the document's words.

Attention times state would be exact but misleading: a GRU state also encodes its neighbours, so a neutral sentence
beside a decisive one would look decisive too. Instead, a sentence's attribution is its vector's difference from a
baseline vector, times the score's gradient. That takes one backward pass through the sentence level, which has few
items. The vector is a weighted sum of word states, so its attribution decomposes exactly over them.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from hf_han.core.level_arrays import LevelArrays
from hf_han.core.ragged import UNK_ID, Ragged, compute_offsets, segment_sum, split_segments
from hf_han.inference.network import Network
from hf_han.tokenization.rules import MARKER_ID

MAX_KEPT_STATES = 200_000  # Words. The states of a longer batch are computed again, this many at a time.
_MAX_GRADIENT_SENTENCES = 20_000  # The backward pass allocates about 3 kB for each.
# The baseline is the mean vector of sentences of random words. Ids are sorted by frequency, so these follow Zipf's law.
_BASELINE_SENTENCE_COUNT, _BASELINE_SENTENCE_LENGTH = 32, 24
# Where the gradient is taken, from the baseline (0) to the real document (1), at which a confident model saturates.
_INTERPOLATION_WEIGHT = np.float32(0.75)
# A state encodes a phrase, so its attribution is smoothed over the neighbouring words.
_SMOOTHING_RADIUS = 10
_SMOOTHING_KERNEL = 0.5 ** abs(np.arange(-_SMOOTHING_RADIUS, _SMOOTHING_RADIUS + 1))


def attribute_to_words(
    network: Network,
    pooling: str,
    batch: Ragged,
    words: LevelArrays,
    sentences: LevelArrays,
    directions: np.ndarray,
) -> np.ndarray:
    """Return each word's share of `(document vector - baseline document's vector) @ direction`."""
    baseline = _compute_baseline_vector(network)
    baseline_documents = network.encode_documents(np.tile(baseline, (len(words.pooled), 1)), batch).pooled
    expected_totals = ((sentences.pooled - baseline_documents) * directions).sum(1)
    gradients = _compute_gradients(network, batch, words.pooled, baseline, sentences.attention_weights, directions)

    lengths, word_counts = batch.sentence_lengths, batch.words_per_document
    slices = _iter_word_states(network, batch, words)
    attributions = np.concatenate(
        [_decompose_pooling(part, lengths[sentences], gradients[sentences], pooling) for sentences, part in slices]
    )
    attributions -= np.repeat(np.vecdot(gradients, baseline), lengths) * words.attention_weights
    # The residual of the linear approximation is distributed by magnitude, so that the sum is exact.
    magnitudes, residuals = abs(attributions) + 1e-30, expected_totals - segment_sum(attributions, word_counts)
    attributions += magnitudes * np.repeat(residuals / segment_sum(magnitudes, word_counts), word_counts)
    return smooth_attributions(attributions, lengths)


def _compute_gradients(
    network: Network,
    batch: Ragged,
    vectors: np.ndarray,
    baseline: np.ndarray,
    attention_weights: np.ndarray,
    directions: np.ndarray,
) -> np.ndarray:
    """Return the score's gradient for each of the sentence `vectors`.

    A very long document is treated as windows, each of which contributes by its share of the attention.
    """

    def backpropagate(rows: slice, lengths: np.ndarray, d_pooled: np.ndarray) -> np.ndarray:
        interpolated = baseline + _INTERPOLATION_WEIGHT * (vectors[rows] - baseline)
        return network.sentence_level.compute_input_gradient(interpolated, lengths, d_pooled)

    if batch.document_lengths.max() <= _MAX_GRADIENT_SENTENCES:
        return backpropagate(slice(None), batch.document_lengths, directions)
    lengths, window_counts = split_segments(batch.document_lengths, _MAX_GRADIENT_SENTENCES)
    directions = np.repeat(directions, window_counts, 0) * segment_sum(attention_weights, lengths)[:, None]
    gradients = np.empty_like(vectors)
    for index, (start, end) in enumerate(itertools.pairwise(compute_offsets(lengths))):
        gradients[start:end] = backpropagate(
            slice(start, end), lengths[index : index + 1], directions[index : index + 1]
        )
    return gradients


@functools.cache
def _draw_baseline_ids() -> np.ndarray:
    """Not a constant, because importing `np.random` would delay every prediction's start."""
    ranks = np.geomspace(1, 50_000, _BASELINE_SENTENCE_COUNT * _BASELINE_SENTENCE_LENGTH, dtype=int)
    return MARKER_ID + np.random.default_rng(0).permutation(ranks)


def _compute_baseline_vector(network: Network) -> np.ndarray:
    ids = np.where(len(network.embeddings) > _draw_baseline_ids(), _draw_baseline_ids(), UNK_ID)
    lengths = np.full(_BASELINE_SENTENCE_COUNT, _BASELINE_SENTENCE_LENGTH)
    return network.encode_sentences(Ragged(ids, lengths, np.array([len(lengths)]))).pooled.mean(0)


def _iter_word_states(network: Network, batch: Ragged, words: LevelArrays) -> Iterator[tuple[slice, LevelArrays]]:
    """Yield slices of the sentences with their word states. States that `words` did not keep are recomputed."""
    if len(words.hidden_states):
        yield slice(None), words
        return
    offsets = compute_offsets(batch.sentence_lengths)
    starts = offsets[:-1].searchsorted(np.arange(0, offsets[-1], MAX_KEPT_STATES))
    for start, end in itertools.pairwise(np.unique([*starts, len(batch.sentence_lengths)])):
        ids, lengths = batch.ids[offsets[start] : offsets[end]], batch.sentence_lengths[start:end]
        yield (
            slice(start, end),
            network.encode_sentences(Ragged(ids, lengths, np.array([len(lengths)])), keep_states=True),
        )


def _decompose_pooling(words: LevelArrays, lengths: np.ndarray, gradients: np.ndarray, pooling: str) -> np.ndarray:
    """Return each word's term in the dot product of its sentence's vector and gradient."""
    states, gradients = words.hidden_states, np.repeat(gradients, lengths, 0)
    if pooling != "max":
        return np.einsum("ij,ij->i", states, gradients) * words.attention_weights.astype(np.float64)
    is_maximum = (states == np.repeat(words.pooled, lengths, 0)).astype(np.float32)
    return (states * gradients * is_maximum / np.repeat(segment_sum(is_maximum, lengths), lengths, 0)).sum(
        1, np.float64
    )


def smooth_attributions(attributions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Smooth the attributions within each sentence, preserving its total."""
    # A gap of one radius keeps sentences apart.
    positions = np.arange(len(attributions)) + np.repeat(np.arange(len(lengths)) * _SMOOTHING_RADIUS, lengths)

    def convolve_values(values: np.ndarray) -> np.ndarray:
        return np.convolve(np.bincount(positions, values), _SMOOTHING_KERNEL)[positions + _SMOOTHING_RADIUS]

    return convolve_values(attributions / convolve_values(np.ones_like(attributions)))
