"""Cluster near-duplicate texts. The result depends only on the texts and their order.

Candidate pairs are neighbours in sort orders of the signatures (LSH forest; Bawa, Condie and Ganesan, 2005), so their
number is linear in the number of texts. Verified pairs are merged in order of descending similarity.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hf_han.core.texts import Texts
from hf_han.tokenization.minhash import EMPTY, SLOT_COUNT, compute_signatures

# (minimum shared slots, minimum Jaccard similarity). Short texts share few slots, and are often similar by chance.
_STRONG_MATCHES = (24, 0.4), (20, 0.7)
_WEAK_MATCH = 14, 0.4
_CONTAINMENT_MATCH = 10, 0.2  # One text is the other plus a prefix or a suffix. It is a weak match too.
_MIN_ROOT_SIMILARITY = 0.2  # Between the first texts of two clusters that merge. It prevents chaining.
_WEAK_CLUSTER_SIZES = 8, 32  # Weak matches grow a cluster to a tenth of the texts, clipped to this range.
_PAIRS_PER_CHUNK = 8_192
_STRONG_SCORE = 256  # Above the score of every weak match.


@dataclass(frozen=True)
class Clusters:
    """Three nested partitions of the texts. An id is the index of the first text of its cluster."""

    copy_ids: np.ndarray  # Texts that differ only in case, spacing or punctuation.
    strong_ids: np.ndarray  # Also texts that share too much for a coincidence.
    ids: np.ndarray  # Also short similar texts, and texts that contain another.


def _count_slots(mask: np.ndarray) -> np.ndarray:
    return np.bitwise_count(np.packbits(mask).view(np.uint64)).astype(np.int64)


def _score_pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a score for each pair of signatures that increases with similarity, or 0 if they do not match."""
    shared = _count_slots((left == right) & (left != EMPTY))
    left_only, right_only = _count_slots(left < right), _count_slots(right < left)
    similarity = shared / (shared + left_only + right_only)

    def is_match(min_shared: int, min_similarity: float) -> np.ndarray:
        return (shared >= min_shared) & (similarity >= min_similarity)

    is_contained = is_match(*_CONTAINMENT_MATCH) & (np.minimum(left_only, right_only) <= shared // 16)
    is_strong = np.any([is_match(*match) for match in _STRONG_MATCHES], axis=0)
    scores = (similarity * (_STRONG_SCORE - 1)).astype(np.int64) + _STRONG_SCORE * is_strong
    return scores * (is_strong | is_contained | is_match(*_WEAK_MATCH))


def _iter_candidate_pairs(signatures: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of pairs of `rows`, as (earlier, later), that are adjacent in a sort order and share a slot."""
    keys = np.zeros(len(rows), np.uint64)  # The last four non-empty values, the latest in the highest bits.
    for step in range(-SLOT_COUNT // 8, SLOT_COUNT):  # The negative steps only fill the keys.
        values = signatures[:, step][rows]
        keys = np.where(values == EMPTY, keys, keys >> 16 | values.astype(np.uint64) << 48)
        if step < 0 or step % 2:
            continue
        # With the row in the lowest bits, no keys are tied, so every sorting algorithm gives the same order.
        row_mask = np.uint64(2 ** len(signatures).bit_length() - 1)
        sorted_keys = np.sort(keys & ~row_mask | rows.astype(np.uint64))
        sorted_rows = (sorted_keys & row_mask).astype(np.int64)
        positions = np.flatnonzero((sorted_keys[1:] ^ sorted_keys[:-1]) >> 48 == 0)
        for start in range(0, len(positions), _PAIRS_PER_CHUNK):
            chunk = positions[start : start + _PAIRS_PER_CHUNK]
            left, right = sorted_rows[chunk], sorted_rows[chunk + 1]
            yield np.minimum(left, right), np.maximum(left, right)


def _find_matches(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each row's best earlier and best later match as (score, row, other row), by descending score."""
    best = np.zeros((2, len(signatures)), np.int64)  # score << 32 | other row
    for earlier, later in _iter_candidate_pairs(signatures, rows):
        scores = _score_pairs(signatures.take(earlier, axis=0), signatures.take(later, axis=0))
        is_match = scores > 0
        scores, earlier, later = scores[is_match] << 32, earlier[is_match], later[is_match]
        np.maximum.at(best[0], later, scores | earlier)
        np.maximum.at(best[1], earlier, scores | later)
    scores, other_rows = np.divmod(best[best > 0], 2**32)
    return np.stack([scores, best.nonzero()[1], other_rows], axis=1)[np.argsort(-scores, kind="stable")]


def _resolve_roots(parents: np.ndarray) -> np.ndarray:
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents


def _merge_clusters(signatures: np.ndarray, ids: np.ndarray, pairs: np.ndarray, max_size: int) -> np.ndarray:
    """Return `ids` with the clusters of each pair of rows merged, up to `max_size` rows, if their roots are similar."""
    parents, sizes = ids.tolist(), np.bincount(ids).tolist()

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for pair in zip(*pairs.T.tolist(), strict=True):
        root, other_root = sorted(map(find_root, pair))
        if root == other_root or sizes[root] + sizes[other_root] > max_size:
            continue
        if root not in pair or other_root not in pair:
            minima = np.minimum(signatures[root], signatures[other_root])
            slot_count = np.count_nonzero(minima != EMPTY)
            if np.count_nonzero(signatures[root] != signatures[other_root]) > (1 - _MIN_ROOT_SIMILARITY) * slot_count:
                continue
        parents[other_root] = root
        sizes[root] += sizes[other_root]
    return _resolve_roots(np.array(parents, np.int64))


def cluster_duplicates(texts: Texts) -> Clusters:
    """Return the clusters of `texts`. Boilerplate that many texts share, such as a disclaimer, does not match."""
    signatures, digests = compute_signatures(texts)
    _, first_rows, inverse = np.unique(digests, return_index=True, return_inverse=True)
    matches = _find_matches(signatures, np.sort(first_rows))
    is_strong, pairs = matches[:, 0] >= _STRONG_SCORE, matches[:, 1:]
    strong_ids = _merge_clusters(signatures, np.arange(len(texts)), pairs[is_strong], len(texts))
    ids = _merge_clusters(signatures, strong_ids, pairs[~is_strong], np.clip(len(texts) // 10, *_WEAK_CLUSTER_SIZES))
    copy_ids = first_rows[inverse]
    return Clusters(copy_ids, strong_ids[copy_ids], ids[copy_ids])


def label_components(node_count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the lowest node of each node's connected component, for undirected edges from `left` to `right`."""
    labels = np.arange(node_count)
    while (is_open := labels[left] != labels[right]).any():
        left, right = labels[left[is_open]], labels[right[is_open]]
        np.minimum.at(labels, np.maximum(left, right), np.minimum(left, right))
        labels = _resolve_roots(labels)
    return labels
