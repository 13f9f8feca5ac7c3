"""One-permutation MinHash signatures (Li, Owen and Zhang, 2012) of normalised texts, without their boilerplate.

shingle    SHINGLE_LENGTH consecutive bytes of a normalised text, hashed to 32 bits
signature  (SLOT_COUNT,) uint16: the hash range is divided into slots; each holds its least shingle, or EMPTY
digest     uint64: equal for texts that differ only in case, spacing or punctuation
"""

import hashlib
import re
import string
import unicodedata

import numpy as np

from hf_han.core.parallel import parallel_map
from hf_han.core.ragged import compute_start_offsets, segment_sum
from hf_han.core.texts import Texts, read_chunk, split_into_chunks

SLOT_COUNT = 64
SHINGLE_LENGTH = 7
EMPTY = np.float16(np.inf).view(np.uint16)
_VALUE_BITS = 26  # Of a shingle. The bits above them select the slot.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15 << 8 * (8 - SHINGLE_LENGTH) & 2**64 - 1)  # The shift discards further bytes.
_MAX_CHARACTERS = 2**20  # Of one text. The remainder is ignored.
_CHARACTERS_PER_CHUNK = 200_000

# A shingle is frequent if it occurs in _MIN_FREQUENT_TEXTS texts of a sample; a run of them is boilerplate.
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS, _MIN_FREQUENT_TEXTS = 2_000, 3_000_000, 24
_TABLE_SHIFT = 12  # The table of frequent shingles is indexed by the bits above these.
_MIN_RUN_SHINGLES = 12
_MIN_BOILERPLATE_SHINGLES = 64  # In one text.
_MIN_NOVEL_SHINGLES = 16  # In one text. Replacing one word changes fewer.
_MIN_OUTER_BODY_SHINGLES, _MIN_INNER_BODY_SHINGLES, _CERTAIN_BODY_SHINGLES = 20, 40, 128

# Dropping the UTF-8 bytes that only identify a script leaves one byte per letter and two per ideograph.
_IGNORED_SEQUENCES = re.compile(rb"[\xe0\xe1].|\xe2\x80.|\xe3\x80.|\xcc\x87|\xc2[\x80-\xbf]")
_IGNORED_BYTES = string.punctuation.encode() + bytes([*range(33), *range(0xC0, 0x100)])
_LOWERCASE = bytes(range(256)).lower()


def _normalize_text(text: str) -> bytes:
    """Return `text` without case, whitespace or punctuation, padded to at least one shingle."""
    text = text[:_MAX_CHARACTERS]
    if text.isascii():
        encoded = content = text.encode()
    else:
        encoded = unicodedata.normalize("NFKC", text).casefold().replace("\u0131", "i").encode("utf-8", "replace")
        content = _IGNORED_SEQUENCES.sub(b"", encoded)
    content = content.translate(_LOWERCASE, _IGNORED_BYTES) or b"".join(encoded.split())
    return content.ljust(SHINGLE_LENGTH)


def _hash_shingles(contents: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the shingles of all `contents`, concatenated, and the shingle count of each."""
    lengths = np.array([len(content) for content in contents], np.int64)
    windows = np.ndarray(lengths.sum(), "<u8", b"".join([*contents, bytes(8)]), strides=(1,))
    hashes = windows * _MULTIPLIER
    hashes >>= 32
    is_inside = np.ones(len(hashes), bool)
    is_inside[lengths.cumsum()[:, None] - np.arange(1, SHINGLE_LENGTH)] = False
    return hashes.astype(np.uint32)[is_inside], lengths - (SHINGLE_LENGTH - 1)


def _find_frequent_shingles(texts: Texts) -> np.ndarray:
    """Return a table that is true at `shingle >> _TABLE_SHIFT` for each frequent shingle."""
    sample: set[bytes] = set()
    character_count = 0
    for index in np.random.default_rng(0).permutation(len(texts))[:_SAMPLE_TEXTS].tolist():
        sample.add(content := _normalize_text(*read_chunk(texts, slice(index, index + 1))))
        if (character_count := character_count + len(content)) > _SAMPLE_CHARACTERS:
            break
    shingles, shingle_counts = _hash_shingles(list(sample))
    pairs = np.sort(np.repeat(np.arange(len(sample)) << 32, shingle_counts) | shingles)
    shingles, text_counts = np.unique(pairs[np.diff(pairs, prepend=-1) != 0].astype(np.uint32), return_counts=True)
    table = np.zeros(2 ** (32 - _TABLE_SHIFT), bool)
    table[shingles[text_counts >= _MIN_FREQUENT_TEXTS] >> _TABLE_SHIFT] = True
    return table


def _find_boilerplate(is_frequent: np.ndarray, shingle_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the boilerplate shingles of each text that also has a body of its own.

    A text without such a body is a variant of a frequent text, so all of it is compared.
    """
    text_starts = compute_start_offsets(shingle_counts)
    starts_run = np.append(True, is_frequent[1:] != is_frequent[:-1])
    starts_run[text_starts] = True
    run_starts = np.flatnonzero(starts_run)
    run_lengths, is_frequent_run = np.diff(run_starts, append=len(is_frequent)), is_frequent[run_starts]
    is_boilerplate = is_frequent_run & (run_lengths >= _MIN_RUN_SHINGLES)
    first_runs = run_starts.searchsorted(text_starts)

    run_counts = np.diff(first_runs, append=len(run_starts))

    # A segment is the text between two boilerplate runs. Edits leave short or scattered segments; a body does not.
    starts_segment = is_boilerplate.copy()
    starts_segment[first_runs] = True
    segment_starts = np.flatnonzero(starts_segment)
    segment_lengths = np.add.reduceat(run_lengths * ~is_boilerplate, segment_starts)
    first_segments = segment_starts.searchsorted(first_runs)
    last_segments = np.append(first_segments[1:], len(segment_starts)) - 1
    max_lengths = np.maximum.reduceat(segment_lengths, first_segments)
    is_outer = max_lengths == np.maximum(segment_lengths[first_segments], segment_lengths[last_segments])
    is_long = max_lengths >= np.where(is_outer, _MIN_OUTER_BODY_SHINGLES, _MIN_INNER_BODY_SHINGLES)
    is_dominant = 2 * max_lengths > np.add.reduceat(segment_lengths, first_segments)
    is_novel = segment_sum(run_lengths * ~is_frequent_run, run_counts) >= _MIN_NOVEL_SHINGLES
    has_body = (is_long & is_dominant & is_novel) | (max_lengths >= _CERTAIN_BODY_SHINGLES)
    has_boilerplate = segment_sum(run_lengths * is_boilerplate, run_counts) >= _MIN_BOILERPLATE_SHINGLES
    return np.repeat(is_boilerplate & np.repeat(has_body & has_boilerplate, run_counts), run_lengths)


def compute_signatures(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Return the signature and the digest of each text. Only one chunk of `texts` per thread is in memory."""
    chunks = split_into_chunks(texts, _CHARACTERS_PER_CHUNK)
    frequent_table = _find_frequent_shingles(texts)
    signatures, digests = np.empty((len(texts), SLOT_COUNT), np.float16), np.empty(len(texts), np.uint64)

    def hash_chunk(chunk: slice) -> None:
        contents = [_normalize_text(text) for text in read_chunk(texts, chunk)]
        digests[chunk] = np.frombuffer(b"".join(hashlib.sha256(content).digest() for content in contents), "<u8")[::4]
        shingles, shingle_counts = _hash_shingles(contents)
        flat_indices = np.repeat(np.arange(len(contents)) * SLOT_COUNT, shingle_counts) + (shingles >> _VALUE_BITS)
        values = (shingles & 2**_VALUE_BITS - 1).astype(np.float32)
        values[_find_boilerplate(frequent_table.take(shingles >> _TABLE_SHIFT), shingle_counts)] = np.inf
        minima = np.full(len(contents) * SLOT_COUNT, np.inf, np.float32)
        np.minimum.at(minima, flat_indices, values)
        # float16 preserves the order, and distinguishes the small minima of long texts. Its maximum is below 2**16.
        signatures[chunk] = minima.reshape(-1, SLOT_COUNT) * 2.0 ** (15 - _VALUE_BITS)

    parallel_map(hash_chunk, chunks)
    return signatures.view(np.uint16), digests
