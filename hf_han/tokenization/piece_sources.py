"""Score the substrings of a corpus's words, so that the pieces of a vocabulary reveal no word of a single source.

A published word counts as two sources of its substrings. Rare words count as one each, but only if they have no digit,
share no text or near-duplicate with each other, and are at least two. So one rare word has no effect, however often it
is quoted, and neither have the similar words of one document.
"""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from hf_han.core.ragged import UNK_ID
from hf_han.core.texts import Texts, measure_lengths, read_chunk
from hf_han.tokenization.duplicates import Clusters
from hf_han.tokenization.encoder import TextEncoder
from hf_han.tokenization.identifiers import IdentifierDetector
from hf_han.tokenization.vocabulary import build_word_encoder, list_tokens

# Rare words come from a sample of this size. The published words of a larger corpus contain enough pieces.
_MAX_SAMPLE_CHARACTERS = 3_000_000
_MAX_RARE_SOURCES = 20  # Per substring. Further ones are not counted.


def is_alphabetic(word: str) -> bool:
    return word.isalpha() or all(unicodedata.category(character)[0] in "LM" or character == "'" for character in word)


def find_rare_words(
    encoder: TextEncoder, texts: Texts, clusters: Clusters, published_words: Iterable[str]
) -> dict[str, set[int]]:
    """Return the other alphabetic words of `texts`, each with the clusters that contain it outside an identifier."""
    lengths = measure_lengths(texts)
    indices = np.arange(0, len(lengths), 1 + lengths.sum() // _MAX_SAMPLE_CHARACTERS)
    sample = [read_chunk(texts, slice(index, index + 1))[0] for index in indices.tolist()]
    if not sample:
        return {}
    character_count = lengths[indices].sum()
    all_words = encoder.select_implementation(character_count).count_words([sample, sample])
    implementation = build_word_encoder(encoder, sorted(all_words), character_count)
    words, batch = list_tokens(implementation.backend), implementation.encode(sample, spans=False)

    excluded_words = set(published_words)
    is_rare = np.array([word not in excluded_words and is_alphabetic(word) for word in words])
    text_indices = indices.repeat(batch.words_per_document)
    mask = is_rare[batch.ids] & (batch.ids != UNK_ID)
    mask &= ~IdentifierDetector(words).find_identifiers(batch.ids, text_indices)
    rare_words: dict[str, set[int]] = {}
    for word_id, cluster_id in zip(batch.ids[mask].tolist(), clusters.ids[text_indices[mask]].tolist(), strict=True):
        rare_words.setdefault(words[word_id], set()).add(cluster_id)
    return rare_words


def count_sources(
    list_substrings: Callable[[str], set[str]], published_words: Iterable[str], rare_words: dict[str, set[int]]
) -> Counter[str]:
    """Return the number of sources of each result of `list_substrings`. It is never 1."""
    word_counts = Counter(itertools.chain.from_iterable(map(list_substrings, rare_words)))
    candidates = {substring for substring, count in word_counts.items() if count > 1}
    sources: dict[str, list[set[int]]] = {substring: [] for substring in candidates}
    for word, cluster_ids in rare_words.items():
        for substring in list_substrings(word) & candidates:
            if len(known := sources[substring]) < _MAX_RARE_SOURCES and all(map(cluster_ids.isdisjoint, known)):
                known.append(cluster_ids)

    published_counts = Counter(itertools.chain.from_iterable(map(list_substrings, published_words)))
    rare_counts = Counter({substring: len(known) for substring, known in sources.items() if len(known) > 1})
    return published_counts + published_counts + rare_counts
