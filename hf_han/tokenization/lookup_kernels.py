"""Numba kernels for the hash tables that map words to ids and counts, and for WordPiece.

codes    uint32  the texts, with a NUL before and after each and more at the end, so that no read needs a bounds check
table    uint32  per code point: its normalized lower case, and a bit for each character class. Zero until loaded
words    uint64  (words, 2): each word's key (see `word_hash`), then its [start, end) in `codes` as two 32-bit halves
slots    uint64  (a power of two, columns): open addressing with linear probing. Column 0 is the key, or zero
"""

import numpy as np

from hf_han.core.ragged import UNK_ID
from hf_han.kernels.jit import Pointer, disable_loop_optimizations, get_pointer, jit_helper, jit_kernel, prefetch
from hf_han.tokenization.rules import CONTINUATION_PREFIX
from hf_han.tokenization.word_hash import ONE, POSITION_WEIGHTS, to_code_points

CODE_BITS = 21
CODE_MASK = 2**CODE_BITS - 1
SLOT_SHIFT, MULTIPLE_TEXTS = np.uint64(32), np.uint64(2**63)
WHOLE_WORDS = -1  # As `max_continuation_length`: the tokenizer splits no word.
_PREFIX_LENGTH = len(CONTINUATION_PREFIX)
_PREFIX_KEY = (to_code_points(CONTINUATION_PREFIX) * POSITION_WEIGHTS[:_PREFIX_LENGTH]).sum()
_PREFETCH_DISTANCE = 16  # In words.


@jit_helper
def weigh_code(entry: int, position: int) -> np.uint64:
    """Return the term of a word's key for the character at `position` that has this `entry` in `table`."""
    return np.uint64(entry & CODE_MASK) * get_pointer(POSITION_WEIGHTS)[position]


@jit_helper
def find_slot(key: np.uint64, slots: Pointer, row_count: int, column_count: int) -> Pointer:
    """Return the row of `slots` that contains `key`, or the empty row at which to insert it."""
    row = np.intp(key >> SLOT_SHIFT) & (row_count - 1)
    while slots[row * column_count] != key and slots[row * column_count]:
        row = (row + 1) & (row_count - 1)
    return slots + row * column_count


@jit_helper
def _match_longest_piece(
    codes: Pointer, table: Pointer, start: int, end: int, is_continuation: bool, slots: np.ndarray
) -> tuple[int, int]:
    """Return the id and end offset of the longest token that is a prefix of `codes[start:end]`, or an end of 0."""
    disable_loop_optimizations()
    key, origin = (_PREFIX_KEY, start - _PREFIX_LENGTH) if is_continuation else (np.uint64(0), start)
    for i in range(start, end):
        key += weigh_code(table[codes[i]], i - origin)
        prefetch(get_pointer(slots) + 2 * (np.intp(key >> SLOT_SHIFT) & (len(slots) - 1)))
    while end > start:
        slot = find_slot(key | ONE, get_pointer(slots), len(slots), np.intp(2))
        if slot[0]:
            return int(np.intp(slot[1])), end
        end -= 1
        key -= weigh_code(table[codes[end]], end - origin)
    return UNK_ID, 0


@jit_kernel
def look_up_tokens(
    word_array: np.ndarray,
    code_array: np.ndarray,
    table_array: np.ndarray,
    slots: np.ndarray,
    max_continuation_length: int,
    sentence_lengths: np.ndarray,
    id_array: np.ndarray,
    span_array: np.ndarray,
) -> int:
    """Fill `id_array` from `slots` of (key, id), splitting each missing word by WordPiece. Return the number of ids.

    Update `sentence_lengths`, and fill `span_array` unless it is empty.
    """
    disable_loop_optimizations()
    codes, table, words = get_pointer(code_array), get_pointer(table_array), get_pointer(word_array)
    ids, lengths, spans = get_pointer(id_array), get_pointer(sentence_lengths), get_pointer(span_array)
    word_count, count, sentence, sentence_end = len(word_array), 0, 0, lengths[0]
    for word in range(word_count):
        next_key = words[2 * min(word + _PREFETCH_DISTANCE, word_count - 1)]
        prefetch(get_pointer(slots) + 2 * (np.intp(next_key >> SLOT_SHIFT) & (len(slots) - 1)))
        slot = find_slot(words[2 * word], get_pointer(slots), len(slots), np.intp(2))
        word_start, word_end = int(np.intp(words[2 * word + 1]) & 0xFFFFFFFF), int(np.intp(words[2 * word + 1]) >> 32)
        if not slot[0] and max_continuation_length != WHOLE_WORDS:
            first_index, start, limit = count, word_start, word_end - 1
            while start < word_end:
                token_id, end = _match_longest_piece(codes, table, start, limit, start > word_start, slots)
                if not end:
                    count = first_index
                    break
                ids[count] = token_id
                if len(span_array):
                    spans[2 * count], spans[2 * count + 1] = start, end
                count, start, limit = count + 1, end, min(word_end, end + max_continuation_length)
            if count > first_index:
                while sentence_end <= word:
                    sentence += 1
                    sentence_end += lengths[sentence]
                lengths[sentence] += count - first_index - 1
                continue
        ids[count] = np.intp(slot[1]) if slot[0] else UNK_ID
        if len(span_array):
            spans[2 * count], spans[2 * count + 1] = word_start, word_end
        count += 1
    return count


@jit_kernel
def count_keys(
    keys: np.ndarray, text_indices: np.ndarray, slots: np.ndarray, shared_indices: np.ndarray
) -> tuple[int, int]:
    """Count `keys` in `slots` of (key, count, text index or MULTIPLE_TEXTS), which must have enough capacity.

    Fill `shared_indices` with each key's first occurrence in a second text. Return their count, and that of new keys.
    """
    disable_loop_optimizations()
    shared_count = inserted_count = 0
    for i in range(len(keys)):
        slot = find_slot(keys[i], get_pointer(slots), len(slots), np.intp(3))
        if not slot[0]:
            slot[0], slot[2] = keys[i], text_indices[i]
            inserted_count += 1
        elif slot[2] != MULTIPLE_TEXTS and slot[2] != text_indices[i]:
            slot[2], shared_indices[shared_count] = MULTIPLE_TEXTS, i
            shared_count += 1
        slot[1] += ONE
    return shared_count, inserted_count
