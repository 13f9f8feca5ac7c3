"""Count the independent sources of each word.

Two texts are one source of a word if they are near-duplicates, or if the word is in a passage that they share: five
consecutive words, the last three or four words of a sentence, or a whole sentence of two. Punctuation is ignored.
Sources are the connected components of that relation, so they do not depend on which text quotes which.
"""

from collections.abc import Iterator

import numpy as np

from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.tokenization.duplicates import Clusters, label_components
from hf_han.tokenization.identifiers import IdentifierDetector

_PASSAGE_LENGTH = 5
_RADIUS = _PASSAGE_LENGTH - 1
# A word in a tenth of the texts, clipped to this range, is common even if it always has the same context.
_COMMON_TEXT_COUNTS = 10, 20
_MAX_RECORDED_TEXTS = 200  # Per word. It bounds the memory for large clusters.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_OCCURRENCE = np.dtype(
    [
        ("word_id", np.int32),
        ("text_index", np.int32),
        ("context", np.int32, 2 * _RADIUS + 1),  # Centred on the word; UNK_ID, which matches nothing, beyond its text.
        ("words_after", np.int8),  # In its sentence, up to _RADIUS.
        ("is_in_two_word_sentence", bool),
    ]
)


def _iter_passages(occurrences: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each passage length and position of the word in it, yield indices into `occurrences` and passage hashes."""
    for length in range(2, _PASSAGE_LENGTH + 1):
        for words_after in range(length):
            indices = np.flatnonzero((occurrences["words_after"] == words_after) | (length == _PASSAGE_LENGTH))
            end = _RADIUS + words_after + 1
            hashes, is_valid = np.zeros(len(indices), np.uint64), np.ones(len(indices), bool)
            for column in occurrences["context"][indices, end - length : end].T:
                hashes = (hashes + column.astype(np.uint64)) * _HASH_MULTIPLIER
                is_valid &= column != UNK_ID
            if length == 2:
                is_valid &= np.isin(hashes, hashes[is_valid & occurrences["is_in_two_word_sentence"][indices]])
            yield indices[is_valid], hashes[is_valid]


def _link_equal_keys(nodes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return edges, as (2, edges), that connect the `nodes` whose `keys` are equal."""
    order = keys.argsort()
    positions = np.flatnonzero(np.diff(keys[order]) == 0)
    return nodes[order[np.stack([positions, positions + 1])]]


class SourceCounter:
    """Counts over the texts of `clusters`, encoded with the vocabulary `words`. Identifiers are never counted."""

    def __init__(self, words: list[str], clusters: Clusters) -> None:
        self._clusters, self._detector = clusters, IdentifierDetector(words)
        self._is_word = np.array([word[:1].isalnum() for word in words])
        self._is_word[UNK_ID] = True
        self._min_common_texts = np.clip(len(clusters.ids) // 10, *_COMMON_TEXT_COUNTS)
        # A root is the first text of a strong cluster.
        self._text_counts, self._root_counts, self._counts_in_roots = np.zeros((3, len(words)), np.int64)
        self._occurrences = [np.empty(0, _OCCURRENCE)]  # Of the words that are not yet common.

    def add_batch(self, batch: Ragged, text_indices: np.ndarray) -> None:
        """Count `batch`, whose documents are the texts at the ascending `text_indices`."""
        ids, vocab_size = batch.ids, len(self._is_word)
        text_indices = np.repeat(text_indices, batch.words_per_document)
        is_counted = ~self._detector.find_identifiers(ids, text_indices) & (ids != UNK_ID)
        is_recorded = is_counted & (self._text_counts[ids] < _MAX_RECORDED_TEXTS)

        pairs, counts = np.unique((text_indices * vocab_size + ids)[is_counted], return_counts=True)
        pair_texts, pair_words = np.divmod(pairs, vocab_size)
        is_root = self._clusters.strong_ids[pair_texts] == pair_texts
        np.add.at(self._text_counts, pair_words, 1)
        np.add.at(self._root_counts, pair_words[is_root], 1)
        np.add.at(self._counts_in_roots, pair_words[is_root], counts[is_root])

        positions = np.flatnonzero(is_recorded & (self._root_counts[ids] < self._min_common_texts))
        self._occurrences.append(self._describe_occurrences(batch, text_indices, positions))

    def _describe_occurrences(self, batch: Ragged, text_indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        occurrences = np.zeros(len(positions), _OCCURRENCE)
        occurrences["word_id"], occurrences["text_index"] = batch.ids[positions], text_indices[positions]
        occurrences["context"] = UNK_ID
        word_positions = np.flatnonzero(self._is_word[batch.ids])
        is_word = self._is_word[batch.ids[positions]]
        positions = positions[is_word]

        word_indices = word_positions.searchsorted(positions)
        neighbours = word_indices[:, None] + np.arange(-_RADIUS, _RADIUS + 1)
        neighbour_positions = word_positions.take(neighbours, mode="clip")
        is_valid = (neighbours >= 0) & (neighbours < len(word_positions))
        is_valid &= text_indices[neighbour_positions] == text_indices[positions, None]
        occurrences["context"][is_word] = np.where(is_valid, batch.ids[neighbour_positions], UNK_ID)

        sentence_ends = word_positions.searchsorted(batch.sentence_lengths.cumsum())
        sentence_indices = sentence_ends.searchsorted(word_indices, side="right")
        occurrences["words_after"][is_word] = np.minimum(sentence_ends[sentence_indices] - word_indices - 1, _RADIUS)
        occurrences["is_in_two_word_sentence"][is_word] = np.diff(sentence_ends, prepend=0)[sentence_indices] == 2
        return occurrences

    def compute_counts(self) -> np.ndarray:
        """Return each word's occurrence count, with one text per source, or 0 if it has fewer than two sources."""
        is_common, vocab_size = self._root_counts >= self._min_common_texts, len(self._is_word)
        occurrences = np.concatenate([chunk[~is_common[chunk["word_id"]]] for chunk in self._occurrences])

        # A node is a word in one text.
        pairs = occurrences["text_index"].astype(np.int64) * vocab_size + occurrences["word_id"]
        pairs, nodes, node_counts = np.unique(pairs, return_inverse=True, return_counts=True)
        node_texts, node_words = np.divmod(pairs, vocab_size)
        edges = [_link_equal_keys(np.arange(len(pairs)), self._clusters.ids[node_texts] * vocab_size + node_words)]
        edges += [_link_equal_keys(nodes[indices], hashes) for indices, hashes in _iter_passages(occurrences)]
        sources = label_components(len(pairs), *np.concatenate(edges, axis=1))

        source_counts = np.zeros(len(pairs), np.int64)
        np.maximum.at(source_counts, sources, node_counts)
        counts = np.bincount(node_words, source_counts, vocab_size).astype(np.int64)
        has_two_sources = np.bincount(node_words[source_counts > 0], minlength=vocab_size) >= 2
        is_keyword = self._find_keywords(node_texts, node_words)
        return np.select([is_common, is_keyword, has_two_sources], [self._counts_in_roots, self._text_counts, counts])

    def _find_keywords(self, text_indices: np.ndarray, word_ids: np.ndarray) -> np.ndarray:
        """Return a mask of the frequent words that distinguish templated texts, which form few strong clusters.

        Such a word is in several clusters, or varies within clusters that contain a quarter of all the texts.
        """
        strong_ids, vocab_size = self._clusters.strong_ids, len(self._is_word)
        sizes = np.bincount(strong_ids[np.unique(self._clusters.copy_ids)])
        cluster_ids, word_ids = np.divmod(np.unique(strong_ids[text_indices] * vocab_size + word_ids), vocab_size)
        is_in_several = 2 * np.bincount(word_ids, minlength=vocab_size) >= self._min_common_texts
        member_counts = np.bincount(word_ids, sizes[cluster_ids], vocab_size)
        is_variable = (4 * member_counts >= sizes.sum()) & (3 * self._text_counts <= 2 * member_counts)
        return (self._text_counts >= self._min_common_texts) & (is_in_several | is_variable)
