"""Select the whole words of a vocabulary. It is published with the model, so a word needs two independent sources."""

import re
import string
from collections.abc import Iterable, Iterator
from unicodedata import normalize

import numpy as np
from tokenizers import Tokenizer, models

from hf_han.core.texts import Texts, measure_lengths, read_chunk, split_into_chunks
from hf_han.tokenization.duplicates import Clusters
from hf_han.tokenization.encoder import CHARACTERS_PER_CHUNK, TextEncoder
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.tokenization.rules import UNK, build_wordpiece_model
from hf_han.tokenization.word_sources import SourceCounter

_QUOTED_LINE = re.compile(r"\n[ \t]*>.*")


def select_words(encoder: TextEncoder, texts: Texts, min_count: int, clusters: Clusters | None) -> list[str]:
    """Return the words of `texts` that may be published, by descending count. `clusters` are those of `texts`.

    Without `clusters`, every word of two distinct texts is kept. Checkpoints of format 1 store no tokenizer, so they
    resume only with that vocabulary.
    """
    character_count = measure_lengths(texts).sum()
    counts = encoder.select_implementation(character_count).count_words(_iter_unique_texts(texts))
    if clusters is not None:
        counts = _count_by_source(encoder, texts, counts, clusters, character_count)
    words = sorted(word for word, count in counts.items() if count >= min_count)
    words.sort(key=counts.__getitem__, reverse=True)
    return words


def list_tokens(backend: Tokenizer) -> list[str]:
    vocabulary = backend.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def append_tokens(backend: Tokenizer, tokens: Iterable[str], max_size: int = 2**31, *, splits_words: bool) -> Tokenizer:
    """Return a copy of `backend` with those of `tokens` that it lacks, up to `max_size` ids."""
    vocabulary = backend.get_vocab()
    new_tokens = [token for token in dict.fromkeys(tokens) if token not in vocabulary]
    vocabulary |= zip(new_tokens, range(len(vocabulary), max_size), strict=False)
    backend = Tokenizer.from_str(backend.to_str())
    backend.model = build_wordpiece_model(vocabulary) if splits_words else models.WordLevel(vocabulary, UNK)
    return backend


def build_word_encoder(encoder: TextEncoder, words: Iterable[str], character_count: int) -> TokenizersEncoder:
    """Return an implementation with the rules and tokens of `encoder` and with `words`, which splits no word."""
    backend = append_tokens(encoder.backend, words, splits_words=False)
    word_encoder = TextEncoder(backend, encoder.max_sentence_length, encoder.backend.encode_special_tokens)
    return word_encoder.select_implementation(character_count)


def _count_by_source(
    encoder: TextEncoder, texts: Texts, candidates: Iterable[str], clusters: Clusters, character_count: int
) -> dict[str, int]:
    """Return the count of each of the `candidates` that has two independent sources and is not an identifier."""
    # Punctuation needs ids, because `<unk>` would interrupt a passage or a number.
    implementation = build_word_encoder(encoder, [*candidates, *string.punctuation], character_count)
    words = list_tokens(implementation.backend)
    counter = SourceCounter(words, clusters)
    for chunk in split_into_chunks(texts, CHARACTERS_PER_CHUNK):
        indices = np.flatnonzero(clusters.copy_ids[chunk] == np.arange(chunk.start, chunk.stop))
        if len(indices):
            chunk_texts = read_chunk(texts, chunk)
            unquoted_texts = [_QUOTED_LINE.sub("\n>", "\n" + chunk_texts[index]) for index in indices.tolist()]
            counter.add_batch(implementation.encode(unquoted_texts, spans=False), indices + chunk.start)
    return {word: count for word, count in zip(words, counter.compute_counts().tolist(), strict=True) if count}


def _iter_unique_texts(texts: Texts) -> Iterator[list[str]]:
    """Yield the texts in chunks, without duplicates. Case and whitespace are ignored."""
    seen: set[int] = set()
    for chunk in split_into_chunks(texts, CHARACTERS_PER_CHUNK):
        by_hash = {hash("".join(normalize("NFC", text).casefold().split())): text for text in read_chunk(texts, chunk)}
        unseen = {text_hash: text for text_hash, text in by_hash.items() if text_hash not in seen}
        seen.update(unseen)
        yield list(unseen.values())
