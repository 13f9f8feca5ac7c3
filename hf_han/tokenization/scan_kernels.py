"""A Numba kernel: `rules.py` as one pass over code points. `lookup_kernels.py` describes the arrays."""

import numpy as np

from hf_han.kernels.jit import Pointer, disable_loop_optimizations, get_pointer, jit_helper, jit_kernel
from hf_han.tokenization.cleanup import EXCLAMATION_FOLLOWERS
from hf_han.tokenization.lookup_kernels import CODE_BITS, CODE_MASK, find_slot, weigh_code
from hf_han.tokenization.rules import MAX_CLOSERS, MAX_REPEAT, CharacterClasses
from hf_han.tokenization.word_hash import ONE, hash_ascii_letters, to_code_points

(
    _SEPARATOR,
    _LETTER,
    MARK,
    _LOWERCASE_LETTER,
    _IDEOGRAPH,
    _SYMBOL,
    _REGIONAL_INDICATOR,
    _TERMINATOR,
    _FULLWIDTH_TERMINATOR,
    _CLOSER,
    CLEANUP_TRIGGER,
) = (1 << (CODE_BITS + index) for index in range(len(CharacterClasses._fields) + 1))
HAS_MARKS, HAS_TRIGGER = 1, 2  # The cleanup flags of a text.
_TAB, _NEWLINE, _RETURN, _SPACE, _PARAGRAPH, _JOINER, _AMPERSAND = map(ord, "\t\n\r \u2029\u200d&")
_APOSTROPHE, _COMMA, _DOT, _SLASH, _LESS_THAN, _GREATER_THAN, _ZERO, _NINE, _B, _I, _R, _S = map(ord, "',./<>09birs")
_FULLWIDTH_EXCLAMATION, _FULLWIDTH_QUESTION = map(ord, "！？")
_EXCLAMATION_FOLLOWERS = to_code_points(EXCLAMATION_FOLLOWERS)


@jit_helper
def _contains_code(codes: np.ndarray, code: int) -> bool:
    disable_loop_optimizations()
    is_found = False
    for i in range(len(codes)):
        is_found |= get_pointer(codes)[i] == code
    return is_found


@jit_helper
def _find_tag_end(codes: Pointer, table: Pointer, i: int) -> int:
    """Return the end offset of the marker or <br> whose name starts at `i`, or 0."""
    disable_loop_optimizations()
    start = i
    if table[codes[i]] & CODE_MASK == _B and table[codes[i + 1]] & CODE_MASK == _R:
        i += 2
        i += table[codes[i]] & CODE_MASK == _SPACE
        i += table[codes[i]] & CODE_MASK == _SLASH
    else:
        while i < start + 5 and table[codes[i]] & CODE_MASK == _S:
            i += 1
        if i < start + 5:
            return 0
    return i + 1 if table[codes[i]] & CODE_MASK == _GREATER_THAN else 0


@jit_helper
def _find_sentence_end(codes: Pointer, table: Pointer, i: int, non_starters: np.ndarray) -> int:
    """Return the end offset of the sentence that the terminator before `i` ends, or 0."""
    disable_loop_optimizations()
    end = i
    while end < i + MAX_CLOSERS and table[codes[end]] & _CLOSER:
        end += 1
    entry = table[codes[end]]
    if not table[codes[i - 1]] & _TERMINATOR:
        return 0 if entry & (_TERMINATOR | _FULLWIDTH_TERMINATOR | MARK) else end
    is_fullwidth = codes[i - 1] == _FULLWIDTH_EXCLAMATION or codes[i - 1] == _FULLWIDTH_QUESTION
    if is_fullwidth and not _contains_code(_EXCLAMATION_FOLLOWERS, codes[i]):  # The cleanup would insert a space.
        return 0 if _contains_code(non_starters, table[codes[i]] & CODE_MASK) else i
    if entry & CODE_MASK == _SPACE and _contains_code(non_starters, table[codes[end + 1]] & CODE_MASK):
        return 0
    return end if entry & (_SEPARATOR | _IDEOGRAPH) else 0


@jit_kernel
def scan_texts(
    code_array: np.ndarray,
    text_lengths: np.ndarray,
    table_array: np.ndarray,
    abbreviations: np.ndarray,
    non_starters: np.ndarray,
    word_array: np.ndarray,
    sentence_lengths: np.ndarray,
    document_lengths: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the last three arrays, and replace `text_lengths` with each text's cleanup flags.

    Return the word count, the sentence count and the union of the flags. The counts are zero if a code point is missing
    from `table`. An empty text yields one out-of-vocabulary key. The words of a text with a flag may be wrong.
    """
    disable_loop_optimizations()
    codes, table, words = get_pointer(code_array), get_pointer(table_array), get_pointer(word_array)
    word_count = sentence_count = end = all_flags = 0
    for document in range(len(text_lengths)):
        i = text_start = end + 1
        end = text_start + get_pointer(text_lengths)[document]
        first_sentence, first_word, boundary, last_start, last_end = sentence_count, word_count, end, 0, 0
        seen_classes = 0
        while True:
            i += codes[i] == _SPACE
            if i >= boundary:
                if word_count > first_word:
                    get_pointer(sentence_lengths)[sentence_count] = word_count - first_word
                    sentence_count, first_word = sentence_count + 1, word_count
                if i >= end:
                    break
                boundary = end
            start, entry = i, table[codes[i]]
            code, key = entry & CODE_MASK, np.uint64(0)
            if entry & _LETTER:
                if code < 128:
                    length, key = hash_ascii_letters(codes + i)
                    i += length
                while i <= start + MAX_REPEAT:
                    entry = table[codes[i]]
                    code = entry & CODE_MASK
                    if not entry & (_LETTER | MARK):
                        if code == _APOSTROPHE:
                            if not table[codes[i + 1]] & _LETTER:
                                break
                        elif (code != _DOT and code != _COMMA) or not (
                            _ZERO <= table[codes[i - 1]] & CODE_MASK <= _NINE
                            and _ZERO <= table[codes[i + 1]] & CODE_MASK <= _NINE
                        ):
                            break
                    key += weigh_code(entry, i - start)
                    seen_classes |= entry
                    i += 1
            elif entry & _SEPARATOR:
                seen_classes, i = seen_classes | entry, i + 1
                while code == _NEWLINE and i <= start + MAX_REPEAT:
                    next_code = table[codes[i]] & CODE_MASK
                    if next_code != _SPACE and next_code != _TAB and next_code != _RETURN:
                        break
                    i += 1
                if code == _PARAGRAPH or (code == _NEWLINE and codes[i] == _NEWLINE):
                    boundary = i
                continue
            elif not entry:
                return 0, 0, 0
            elif code == _LESS_THAN and _find_tag_end(codes, table, i + 1):
                i = boundary = _find_tag_end(codes, table, i + 1)
                continue
            else:
                key, i = weigh_code(entry, i - start), i + 1
                if code != _AMPERSAND or codes[i] != _SPACE:
                    seen_classes |= entry
                if entry & (_TERMINATOR | _FULLWIDTH_TERMINATOR):
                    sentence_end = _find_sentence_end(codes, table, i, non_starters)
                    if code == _DOT and last_end == start:
                        previous_entry, first_entry = table[codes[last_start - 1]], table[codes[last_start]]
                        if not previous_entry & (_LETTER | MARK) and previous_entry & CODE_MASK != _APOSTROPHE:
                            is_initial = last_start + 1 == start and first_entry & _LOWERCASE_LETTER
                            last_key = words[2 * word_count - 2]
                            slot = find_slot(last_key, get_pointer(abbreviations), len(abbreviations), np.intp(2))
                            if (is_initial and first_entry & CODE_MASK != _I) or slot[0]:
                                sentence_end = 0
                    if sentence_end:
                        boundary = sentence_end
                if entry & table[codes[i]] & _REGIONAL_INDICATOR:
                    key, i = key + weigh_code(table[codes[i]], i - start), i + 1
                mark_count = 0
                while mark_count < MAX_REPEAT and table[codes[i]] & MARK:
                    seen_classes |= table[codes[i]]
                    if codes[i] == _JOINER and table[codes[i + 1]] & _SYMBOL:
                        key, i = key + weigh_code(table[codes[i]], i - start), i + 1
                    key, i, mark_count = key + weigh_code(table[codes[i]], i - start), i + 1, mark_count + 1
            words[2 * word_count], words[2 * word_count + 1] = key | ONE, np.uint64(start | i << 32)
            word_count, last_start, last_end = word_count + 1, start, i
        if sentence_count == first_sentence:
            words[2 * word_count], words[2 * word_count + 1] = ONE, np.uint64(text_start | text_start << 32)
            get_pointer(sentence_lengths)[sentence_count] = 1
            word_count, sentence_count = word_count + 1, sentence_count + 1
        get_pointer(document_lengths)[document] = sentence_count - first_sentence
        flags = HAS_TRIGGER if seen_classes & CLEANUP_TRIGGER else HAS_MARKS if seen_classes & MARK else 0
        get_pointer(text_lengths)[document], all_flags = flags, all_flags | flags
    return word_count, sentence_count, all_flags
