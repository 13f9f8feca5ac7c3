"""Encode texts with the `tokenizers` library. It supports any `tokenizer.json`, and does not need Numba."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
from tokenizers import Tokenizer, models

from hf_han.core.parallel import parallel_map
from hf_han.core.ragged import UNK_ID, Ragged, compute_start_offsets, segment_sum
from hf_han.core.texts import replace_surrogates
from hf_han.tokenization.cleanup import ENTITY, MAX_ENTITY_LENGTH
from hf_han.tokenization.rules import MARKER, MARKER_ID


def splits_words(backend: Tokenizer) -> bool:
    """Return whether `backend` splits unknown words into pieces, as format 2 does."""
    return isinstance(backend.model, models.WordPiece)


def is_combining(character: str) -> bool:
    character = unicodedata.normalize("NFKC", character)[0]
    return unicodedata.category(character)[0] == "M" or "\u1161" <= character <= "\u11c2"


def _extend_spans(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Extend `spans` over the characters that the backend omits when a normalizer maps several to one.

    Those are all of a leading entity but its `;`, and trailing combining marks and Hangul jamo.
    """
    if text.isascii() and "&" not in text:
        return spans
    extended_spans, entity_starts, previous_end = [], {}, 0
    for (start, end), (next_start, _) in itertools.pairwise([*spans, (len(text), 0)]):
        if text[start : start + 1] == ";":
            entity_start = text.rfind("&", max(previous_end, start - MAX_ENTITY_LENGTH), start)
            if entity_start >= 0 and ENTITY.fullmatch(text, entity_start, start + 1):
                entity_starts[start] = entity_start  # One entity can become several tokens.
        while end < next_start and text[end] > "\x7f" and is_combining(text[end]):
            end += 1
        extended_spans.append((entity_starts.get(start, start), end))
        previous_end = end
    return extended_spans


class TokenizersEncoder:
    def __init__(self, backend: Tokenizer) -> None:
        self.backend = backend

    def encode(self, texts: list[str], spans: bool) -> Ragged:
        backend = self.backend
        if backend.truncation or backend.padding:  # transformers' `encode` does not restore these settings.
            backend.no_truncation()
            backend.no_padding()
        encode = backend.encode_batch if spans else backend.encode_batch_fast
        # A batch of one releases the GIL and stays on this thread. The backend's own pool would contend with torch's.
        encodings = parallel_map(lambda text: encode([replace_surrogates(text)], add_special_tokens=False)[0], texts)
        # Prepend `UNK_ID` to each document; only an empty document keeps it.
        lengths = np.array([len(encoding) + 1 for encoding in encodings])
        start_offsets = compute_start_offsets(lengths)
        ids = np.fromiter(
            itertools.chain.from_iterable([UNK_ID, *item.ids] for item in encodings), np.int64, lengths.sum()
        )
        keep_mask = ids != MARKER_ID
        keep_mask[start_offsets] = segment_sum(keep_mask.astype(np.int64), lengths) == 1
        starts_sentence = keep_mask & ~np.roll(keep_mask, 1)
        starts_sentence[start_offsets] = keep_mask[start_offsets]
        offsets = None
        if spans:
            document_spans = (
                _extend_spans(text, encoding.offsets) for text, encoding in zip(texts, encodings, strict=True)
            )
            bounds = itertools.chain.from_iterable(span for document in document_spans for span in ((0, 0), *document))
            offsets = np.fromiter(bounds, np.int64, 2 * len(ids)).reshape(-1, 2)[keep_mask]
        sentence_lengths = np.diff(np.flatnonzero(starts_sentence[keep_mask]), append=keep_mask.sum())
        return Ragged(ids[keep_mask], sentence_lengths, segment_sum(starts_sentence.astype(np.int64), lengths), offsets)

    def count_words(self, chunks: Iterable[list[str]]) -> dict[str, int]:
        """Return the occurrence count of each word that occurs in at least two texts."""
        normalize, split = self.backend.normalizer.normalize_str, self.backend.pre_tokenizer.pre_tokenize_str
        counts: Counter[str] = Counter()
        text_counts: Counter[str] = Counter()
        for text in itertools.chain.from_iterable(chunks):
            words = [word for word, _ in split(normalize(replace_surrogates(text)))]
            counts.update(words)
            text_counts.update(set(words))
        return {word: count for word, count in counts.items() if text_counts[word] > 1 and word != MARKER}
