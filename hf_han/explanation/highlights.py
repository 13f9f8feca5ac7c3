"""What the terminal and HTML views share: a document's heading, and its sentences as highlighted segments."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hf_han.core.escaping import escape_control_characters
from hf_han.explanation.text_direction import DIRECTION_CONTROLS, find_rtl_sentences, move_ends_before_openers
from hf_han.inference.explanation import Explanation
from hf_han.inference.unknown_words import has_many_unknown_words

MAX_INTENSITY = 5
BLANK_TITLE = "(blank)"
_ROWS_PER_CHUNK = 4096
_DIRECTION_CONTROL = re.compile(f"([{DIRECTION_CONTROLS}])")
_LINE_BREAK_TAG = re.compile("<br ?/?>", re.IGNORECASE)


class Segment(NamedTuple):
    """A highlighted or unknown word, or the text between two of them."""

    text: str
    intensity: int = 0  # Of its contribution, from -MAX_INTENSITY to MAX_INTENSITY.
    attention_intensity: int = 0
    is_unknown: bool = False
    contribution: float = 0.0
    attention: float = 0.0


class HighlightedSentence(NamedTuple):
    """The two widths, from 0 to 1, are relative to the document's largest contribution and attention."""

    segments: list[Segment]
    is_rtl: bool
    contribution: float
    attention: float
    contribution_width: float
    attention_width: float


class TextLayout(NamedTuple):
    """A document as it is displayed. Offsets in `text` equal those in the user's text."""

    text: str
    spans: np.ndarray  # Of the words. They do not overlap, and may be empty.
    sentence_ends: np.ndarray  # The sentences partition `text`.
    is_rtl: np.ndarray


def format_label(label: Any) -> str:
    """Return a label, a list of labels or a regression value as text."""
    if isinstance(label, list):
        return ", ".join(map(format_label, label)) or "no label"
    return f"{label:.6g}" if isinstance(label, float) else escape_control_characters(label)


def format_heading(explanation: Explanation) -> tuple[str, str]:
    """Return the title, which is the explained label or value, and the subtitle."""
    if explanation.is_blank:
        return BLANK_TITLE, "no prediction"
    if explanation.score is None:
        return format_label(explanation.value), "predicted value"
    subtitle = f"score {explanation.score:.3f}"
    if explanation.versus is not None:
        subtitle += f" against {format_label(explanation.versus)} alone"
    if explanation.predicted not in (explanation.label, [explanation.label], None):
        subtitle += f", predicted: {format_label(explanation.predicted)}"
    if explanation.is_abstained:
        subtitle += ", abstained"
    return format_label(explanation.label), subtitle


def get_legend(explanation: Explanation, names_labels: bool = True) -> tuple[str, str]:
    """Return the meaning of a positive contribution and of a negative one."""
    if explanation.score is None:
        return "raises the value", "lowers it"
    if names_labels and explanation.versus is not None:
        return f"for {format_label(explanation.label)}", f"for {format_label(explanation.versus)}"
    return "supports the label", "speaks against it"


def format_equation(explanation: Explanation) -> str:
    base, logit = explanation.base, explanation.logit
    total_name = "value" if explanation.score is None else "logit"
    return f"base {base:+.2f}, sentences {logit - base:+.2f}, {total_name} {logit:+.2f}"


def format_warning(explanation: Explanation) -> str:
    """Return a warning if too many of the document's words are unknown, and else ""."""
    is_unknown = explanation.arrays.is_unknown
    unknown_count = int(np.count_nonzero(is_unknown))
    if explanation.is_blank or not has_many_unknown_words(unknown_count, len(is_unknown)):
        return ""
    return f"Unreliable: {unknown_count:,} of {len(is_unknown):,} words are unknown to the model."


def compute_layout(explanation: Explanation) -> TextLayout:
    """Escape control characters, except those of direction, and blank out each `<br>`, where a line ends anyway."""
    parts = _DIRECTION_CONTROL.split(explanation.text)
    parts[::2] = map(escape_control_characters, parts[::2])
    text = _LINE_BREAK_TAG.sub(lambda match: " " * len(match[0]), "".join(parts))
    # A character such as "½" may normalize to several words with one span.
    spans = np.maximum.accumulate(explanation.arrays.spans.ravel()).reshape(-1, 2)
    first_words = explanation.arrays.sentence_lengths.cumsum()[:-1]
    ends = np.append(move_ends_before_openers(text, spans[first_words, 0], spans[first_words - 1, 1]), len(text))
    return TextLayout(text, spans, ends, find_rtl_sentences(text, ends))


def highlight_sentences(explanation: Explanation) -> Iterator[HighlightedSentence]:
    """Yield the sentences. Their segments cover the whole text, including what lies between its words."""
    (text, spans, sentence_ends, is_rtl), arrays = compute_layout(explanation), explanation.arrays
    contributions, attentions = arrays.sentence_contributions, arrays.sentence_attentions
    marks = compute_intensities(arrays.word_contributions), compute_intensities(arrays.emphasis), arrays.is_unknown
    words = iter_rows(*spans.T, np.any(marks, 0), *marks, arrays.word_contributions, arrays.word_attentions)
    widths = abs(normalize_by_max(contributions)), normalize_by_max(attentions)
    sentences, cursor = iter_rows(arrays.sentence_lengths, sentence_ends, is_rtl, contributions, attentions, *widths), 0
    for length, sentence_end, *sentence_fields in sentences:
        segments = []
        for start, end, is_marked, *word_fields in islice(words, length):
            if is_marked and start < end:
                segments += [Segment(text[cursor:start]), Segment(text[start:end], *word_fields)]
                cursor = end
        yield HighlightedSentence([*segments, Segment(text[cursor:sentence_end])], *sentence_fields)
        cursor = sentence_end


def iter_rows(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Zip `columns` as Python values, which are created one chunk at a time to bound their memory."""
    for start in range(0, len(columns[0]), _ROWS_PER_CHUNK):
        yield from zip(*(column[start : start + _ROWS_PER_CHUNK].tolist() for column in columns), strict=True)


def compute_intensities(values: np.ndarray) -> np.ndarray:
    return np.rint(MAX_INTENSITY * normalize_by_max(values)).astype(np.int8)


def normalize_by_max(values: np.ndarray) -> np.ndarray:
    return values / (abs(values).max() or 1)
