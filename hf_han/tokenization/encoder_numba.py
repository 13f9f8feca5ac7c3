"""Encode texts with the Numba kernels. The results equal those of `TokenizersEncoder`."""

import functools
import unicodedata
from collections.abc import Iterable

import numpy as np
from tokenizers import Tokenizer, normalizers

from hf_han.core.ragged import Ragged, compute_start_offsets, concatenate_ranges
from hf_han.core.texts import measure_lengths, replace_surrogates
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder, is_combining, splits_words
from hf_han.tokenization.engine import compile_normalizers, compile_regex
from hf_han.tokenization.formats import TokenizerFormat
from hf_han.tokenization.lookup_kernels import (
    CODE_BITS,
    CODE_MASK,
    MULTIPLE_TEXTS,
    SLOT_SHIFT,
    WHOLE_WORDS,
    count_keys,
    look_up_tokens,
)
from hf_han.tokenization.rules import ABBREVIATIONS, CONTINUATION_PREFIX
from hf_han.tokenization.scan_kernels import CLEANUP_TRIGGER, HAS_TRIGGER, MARK, scan_texts
from hf_han.tokenization.word_hash import ASCII_RUN_LENGTH, hash_words, to_code_points

# Consecutive code points are loaded together once a script is in use. A page takes 10 ms, too long for a stray symbol.
_PAGE_SIZE, _MIN_CODES_FOR_PAGE = 1024, 16
# Alphabets (and NUL, which separates texts), symbols and emoji. Loading a code point later repeats a chunk's scan.
_PRELOADED_RANGES = (0, 0x1000), (0x2000, 0x3400), (0xFC00, 0x10000), (0x1F000, 0x1FC00)
PADDING = "\0" * ASCII_RUN_LENGTH
_NO_SPANS, _NO_FLAGS = np.zeros((0, 2), np.int64), np.zeros(0, np.int64)


def _from_code_points(codes: np.ndarray) -> str:
    return codes.astype(np.uint32).tobytes().decode("utf-32-le", "surrogatepass")


class _CharacterTable:
    """The kernels' `table` and `non_starters` for one format. Cases and classes are loaded lazily from `tokenizers`.

    It holds the cleanup of each character that becomes one other in any context, such as a full-width comma.
    """

    def __init__(self, tokenizer_format: TokenizerFormat) -> None:
        self.entries = np.zeros(0x110000, np.uint32)
        self.non_starters = to_code_points(tokenizer_format.non_starters)
        self._format, self._normalize = (
            tokenizer_format,
            compile_normalizers(*tokenizer_format.build_character_normalizers()),
        )
        patterns = *tokenizer_format.classes, tokenizer_format.cleanup_trigger
        self._class_removers = [compile_normalizers(normalizers.Replace(compile_regex(item), "")) for item in patterns]
        self.load_codes(np.concatenate([np.arange(*bounds) for bounds in _PRELOADED_RANGES]))

    def _clean_character(self, character: str) -> str | None:
        """Return the one character that the cleanup makes of `character`, or None."""
        if unicodedata.is_normalized(self._format.normal_form, character):
            return character
        cleaned = self._format.clean_text(character)
        cleaned = cleaned.rstrip() if character in "！？" else cleaned  # `scan_texts` accounts for their space.
        return cleaned if len(cleaned) == 1 else None

    def load_codes(self, codes: np.ndarray) -> None:
        codes = np.unique(codes[self.entries[codes] == 0]).astype(np.int64)
        if not len(codes):  # Another thread has loaded them since the caller's scan.
            return
        pages, counts = np.unique(codes // _PAGE_SIZE, return_counts=True)
        pages = pages[counts + np.count_nonzero(self.entries.reshape(-1, _PAGE_SIZE)[pages], 1) >= _MIN_CODES_FOR_PAGE]
        codes = np.union1d(codes, pages[:, None] * _PAGE_SIZE + np.arange(_PAGE_SIZE))
        characters = replace_surrogates(_from_code_points(codes))
        cleaned_characters = [*map(self._clean_character, characters)]
        text = self._normalize("".join(new or old for old, new in zip(characters, cleaned_characters, strict=True)))
        lowercase_codes = to_code_points(text)
        entries = lowercase_codes.copy()
        for bit, remover in enumerate(self._class_removers, CODE_BITS):
            entries[np.isin(lowercase_codes, to_code_points(remover(text)), invert=True)] |= 1 << bit
        may_compose = np.fromiter(map(is_combining, text), bool, len(text)) & (entries & MARK == 0)
        entries[may_compose | [character is None for character in cleaned_characters]] |= CLEANUP_TRIGGER
        self.entries[codes] = entries


_get_character_table = functools.cache(_CharacterTable)


def _build_hash_table(rows: np.ndarray, capacity: int) -> np.ndarray:
    """Return slots that contain `rows` of (key, *values), with a load factor of at most 0.5 at `capacity` rows."""
    slots = np.zeros((2 ** (2 * capacity).bit_length(), rows.shape[1]), np.uint64)
    slot_indices = (rows[:, 0] >> SLOT_SHIFT).astype(np.int64) % len(slots)
    while len(rows):
        candidates = np.flatnonzero(slots[slot_indices, 0] == 0)
        filled_indices, first_indices = np.unique(slot_indices[candidates], return_index=True)
        slots[filled_indices] = rows[candidates[first_indices]]
        is_pending = slots[slot_indices, 0] != rows[:, 0]
        rows, slot_indices = rows[is_pending], (slot_indices[is_pending] + 1) % len(slots)
    return slots


def _build_word_table(vocabulary: dict[str, int]) -> np.ndarray:
    ids = np.fromiter(vocabulary.values(), np.uint64, len(vocabulary))
    rows = np.stack([hash_words(list(vocabulary)), ids], axis=1)
    return _build_hash_table(rows[ids.argsort()], len(vocabulary))  # Frequent words come first, and need one probe.


_abbreviation_table = _build_word_table(dict.fromkeys(ABBREVIATIONS, 0))


def _scan_chunk(texts: list[str], table: _CharacterTable) -> tuple[np.ndarray, ...]:
    """Return the kernels' codes and words, the sentence and document lengths, and each text's flags if any is set."""
    codes = to_code_points("\0".join(["", *texts, PADDING]))
    words, sentence_lengths = np.empty((len(codes), 2), np.uint64), np.empty(len(codes), np.int64)
    document_lengths = np.empty(len(texts), np.int64)
    while True:
        flags = np.fromiter(map(len, texts), np.int64, len(texts))
        word_count, sentence_count, has_flags = scan_texts(
            codes,
            flags,
            table.entries,
            _abbreviation_table,
            table.non_starters,
            words,
            sentence_lengths,
            document_lengths,
        )
        if word_count:
            sentence_lengths = sentence_lengths[:sentence_count].copy()
            return codes, words[:word_count], sentence_lengths, document_lengths, flags if has_flags else _NO_FLAGS
        table.load_codes(codes)


class NumbaEncoder(TokenizersEncoder):
    """Scans each text as it is, and again after cleanup if that changes it. `backend` has the standard rules."""

    def __init__(self, backend: Tokenizer, tokenizer_format: TokenizerFormat) -> None:
        super().__init__(backend)
        vocabulary = backend.get_vocab(with_added_tokens=False)
        self._format, self._table = tokenizer_format, _get_character_table(tokenizer_format)
        self._slots, self.max_id = _build_word_table(vocabulary), max(vocabulary.values())
        lengths = (
            len(token) - len(CONTINUATION_PREFIX) for token in vocabulary if token.startswith(CONTINUATION_PREFIX)
        )
        self._max_continuation_length = max(lengths, default=0) if splits_words(backend) else WHOLE_WORDS

    @property
    def kernel_arguments(self) -> tuple:
        """The constant arguments of `scan_texts`, then those of `look_up_tokens`."""
        table = self._table
        return table.entries, _abbreviation_table, table.non_starters, self._slots, self._max_continuation_length

    def encode(self, texts: list[str], spans: bool) -> Ragged:
        batch, cleanup_flags = self._encode_clean_texts(texts, spans)
        if not len(cleanup_flags) or not (cleaned_texts := self.clean_texts(texts, cleanup_flags)):
            return batch
        if spans:  # Only the backend tracks offsets through the cleanup.
            replacements = super().encode([texts[index] for index in cleaned_texts], spans)
        else:
            replacements, _ = self._encode_clean_texts([*cleaned_texts.values()], spans)
        return batch.replace_documents([*cleaned_texts], replacements)

    def clean_texts(self, texts: list[str], cleanup_flags: np.ndarray) -> dict[int, str]:
        """Return those of the flagged texts that the cleanup changes, after it, by ascending index."""
        indices = (
            index
            for index in np.flatnonzero(cleanup_flags).tolist()
            if cleanup_flags[index] == HAS_TRIGGER
            or not unicodedata.is_normalized(self._format.normal_form, texts[index])
        )
        return {index: text for index in indices if (text := self._format.clean_text(texts[index])) != texts[index]}

    def _encode_clean_texts(self, texts: list[str], spans: bool) -> tuple[Ragged, np.ndarray]:
        """Return the batch, and the flags of the texts that may need cleanup after all."""
        codes, words, sentence_lengths, document_lengths, cleanup_flags = _scan_chunk(texts, self._table)
        ids, offsets = np.empty(len(codes), np.int64), np.empty((len(codes), 2), np.int64) if spans else _NO_SPANS
        count = look_up_tokens(
            words,
            codes,
            self._table.entries,
            self._slots,
            self._max_continuation_length,
            sentence_lengths,
            ids,
            offsets,
        )
        batch = Ragged(ids[:count].copy(), sentence_lengths, document_lengths)
        if spans:
            text_starts = np.repeat(compute_start_offsets(measure_lengths(texts) + 1) + 1, batch.words_per_document)
            batch = Ragged(batch.ids, sentence_lengths, document_lengths, offsets[:count] - text_starts[:, None])
        return batch, cleanup_flags

    def count_words(self, chunks: Iterable[list[str]]) -> dict[str, int]:
        slots, key_count, text_count = np.zeros((1, 3), np.uint64), 0, 0
        words_by_key: dict[int, str] = {}
        for texts in filter(None, chunks):
            codes, words, *lengths, cleanup_flags = _scan_chunk(texts, self._table)
            if cleaned_texts := self.clean_texts(texts, cleanup_flags):
                clean_chunk = [cleaned_texts.get(index, text) for index, text in enumerate(texts)]
                codes, words, *lengths, _ = _scan_chunk(clean_chunk, self._table)
            batch = Ragged(words[:, 0].copy(), *lengths)
            if 2 * (key_count + len(batch.ids)) > len(slots):
                slots = _build_hash_table(slots[slots[:, 0] != 0], key_count + len(batch.ids))
            text_indices = np.arange(text_count, text_count + len(texts), dtype=np.uint64)
            shared_indices = np.empty(len(batch.ids), np.int64)
            shared_count, inserted_count = count_keys(
                batch.ids, text_indices.repeat(batch.words_per_document), slots, shared_indices
            )
            key_count, text_count = key_count + inserted_count, text_count + len(texts)
            shared_indices = shared_indices[:shared_count]

            ends, starts = np.divmod(words[shared_indices, 1].astype(np.int64), 2**32)
            word_lengths = ends - starts
            characters = _from_code_points(
                self._table.entries[codes[concatenate_ranges(starts, word_lengths)]] & CODE_MASK
            )
            word_slices = zip(
                batch.ids[shared_indices].tolist(), word_lengths.cumsum().tolist(), word_lengths.tolist(), strict=True
            )
            words_by_key |= {key: characters[end - length : end] for key, end, length in word_slices}
        counts = slots[slots[:, 2] == MULTIPLE_TEXTS, :2].tolist()
        return {words_by_key[key]: count for key, count in counts if words_by_key[key]}
