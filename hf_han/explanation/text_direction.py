"""The writing direction of each sentence. `dir="auto"` takes that of the first word, which may be a Latin name."""

import re

import numpy as np

# Embeddings, overrides and isolates. In HTML their effect ends with the paragraph.
DIRECTION_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_RTL_OPENERS = "\u061c\u200f\u202b\u2067"
_OPENERS = _RTL_OPENERS + "\u200e\u202a\u202d\u202e\u2066\u2068"
_RTL_LETTERS = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # Hebrew to Arabic, and their presentation forms.
_RTL_WORD, _LTR_WORD = re.compile(f"[{_RTL_LETTERS}]+"), re.compile(rf"[^\W\d_{_RTL_LETTERS}]+")
_OPENER, _RTL_START = re.compile(f"[{_OPENERS}]"), re.compile(rf"\s*[{_RTL_OPENERS}]")
_MIN_RTL_FRACTION = 0.4  # Below a half, since right-to-left text quotes Latin words more often than the reverse.


def move_ends_before_openers(text: str, ends: np.ndarray, min_ends: np.ndarray) -> np.ndarray:
    """Return the sentence `ends`, moved so that an opening direction mark belongs to the sentence that follows it."""
    if text.isascii() or not _OPENER.search(text):
        return ends
    gaps = map(slice, min_ends.tolist(), ends.tolist())
    return min_ends + np.array([len(text[gap].rstrip(_OPENERS)) for gap in gaps], np.int64)


def find_rtl_sentences(text: str, ends: np.ndarray) -> np.ndarray:
    """Return for each sentence whether it is laid out from right to left."""
    if text.isascii() or not _RTL_WORD.search(text):
        return np.zeros(len(ends), bool)
    spans = list(zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True))
    rtl_counts, ltr_counts = (
        np.array([len(pattern.findall(text, *span)) for span in spans]) for pattern in (_RTL_WORD, _LTR_WORD)
    )
    has_rtl_mark = np.array([_RTL_START.match(text, *span) is not None for span in spans])
    if rtl_counts.sum() >= _MIN_RTL_FRACTION * (rtl_counts + ltr_counts).sum():
        return has_rtl_mark | (rtl_counts > 0) | (ltr_counts == 0)
    return has_rtl_mark | (rtl_counts >= np.maximum(ltr_counts, 1))
