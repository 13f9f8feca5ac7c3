"""Explanations in a terminal. Signed numbers and a list of the strongest words keep them readable without colour."""

import itertools
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from hf_han.core.escaping import escape_control_characters
from hf_han.explanation.highlights import (
    MAX_INTENSITY,
    HighlightedSentence,
    compute_intensities,
    format_equation,
    format_heading,
    format_label,
    format_warning,
    get_legend,
    highlight_sentences,
)
from hf_han.explanation.text_direction import DIRECTION_CONTROLS
from hf_han.explanation.word_statistics import TopWord
from hf_han.inference.explanation import Explanation

_STRONGEST_WORD_COUNT = 5
_SEGMENTS_PER_CHUNK = 4096
_COLUMN_HEADERS = "Contribution  Attention  "
_MIN_TEXT_WIDTH = 10
# A terminal does not confine a direction control to its sentence. An override, which can disguise text, stays visible.
_DIRECTION_REPLACEMENTS = {**dict.fromkeys(map(ord, DIRECTION_CONTROLS)), 0x202D: 0xFFFD, 0x202E: 0xFFFD}
# Blue and orange from the 256-colour palette, under black text, so that they suit light and dark terminals alike.
_POSITIVE_COLORS, _NEGATIVE_COLORS = (195, 153, 117, 75, 39), (230, 223, 222, 215, 208)
_STYLES_BY_INTENSITY = {
    **{
        intensity: Style(color="color(16)", bgcolor=f"color({code})")
        for intensity, code in enumerate(_POSITIVE_COLORS, 1)
    },
    **{
        -intensity: Style(color="color(16)", bgcolor=f"color({code})", underline=True)
        for intensity, code in enumerate(_NEGATIVE_COLORS, 1)
    },
}


def print_explanation(explanation: Explanation, console: Console | None = None) -> None:
    console = console or Console()
    title, subtitle = format_heading(explanation)
    heading = Text.assemble((title, "bold"), f"  {subtitle}")
    if explanation.is_blank:
        console.print(heading)
        return
    console.print(Text.assemble(heading, "  ", (f"({format_equation(explanation)})", "dim")))
    if warning := format_warning(explanation):
        console.print(Text(warning, "bold"))
    # A rich `Table` takes ten times as long to measure and wrap the same text.
    for segments in itertools.batched(_iter_table_segments(explanation, console.width), _SEGMENTS_PER_CHUNK):
        console.print(Segments(segments), crop=False)
    for meaning, sign in zip(get_legend(explanation), (1, -1), strict=True):
        if words := _format_strongest_words(explanation, sign):
            style = _STYLES_BY_INTENSITY[sign * (MAX_INTENSITY - 2)]
            console.print(Text.assemble((meaning[0].upper() + meaning[1:], style), ": ", ", ".join(words)))


def _iter_table_segments(explanation: Explanation, width: int) -> Iterator[Segment]:
    yield from (Segment(f"{_COLUMN_HEADERS}Sentence", Style(dim=True)), Segment.line())
    text_width = max(width - len(_COLUMN_HEADERS), _MIN_TEXT_WIDTH)
    for sentence in highlight_sentences(explanation):
        yield Segment(f"{sentence.contribution:+12.2f}  {sentence.attention:9.0%}  ")
        yield from _iter_sentence_segments(sentence, text_width)
        yield Segment.line()


def _iter_sentence_segments(sentence: HighlightedSentence, width: int) -> Iterator[Segment]:
    """Yield the styled text of `sentence`, with an indented line break wherever it would exceed `width`."""
    runs = [
        ("".join([segment.text for segment in segments]), _STYLES_BY_INTENSITY.get(intensity))
        for intensity, segments in itertools.groupby(sentence.segments, attrgetter("intensity"))
    ]
    runs = [(part if part.isascii() else part.translate(_DIRECTION_REPLACEMENTS), style) for part, style in runs]
    text = "".join([part for part, _ in runs]).rstrip()
    cursor, run_end, line_end = 0, 0, _find_line_end(text, 0, width)
    for part, style in runs:
        run_end = min(run_end + len(part), len(text))
        while line_end <= run_end and line_end < len(text):
            yield from (Segment(text[cursor:line_end].rstrip(), style), Segment("\n" + " " * len(_COLUMN_HEADERS)))
            cursor, line_end = line_end, _find_line_end(text, line_end, width)
        yield Segment(text[cursor:run_end], style)
        cursor = run_end


def _find_line_end(text: str, start: int, width: int) -> int:
    """Return the end of the line that begins at `start`: after its last space, or else at `width` cells."""
    end = min(start + width, len(text))
    while not (line := text[start:end]).isascii() and (excess := cell_len(line) - width) > 0:
        end -= -(-excess // 2)  # A character takes at most two cells.
    return end if end == len(text) else text.rfind(" ", start, end) + 1 or end


def _format_strongest_words(explanation: Explanation, sign: int) -> list[str]:
    """Return the largest local maxima of `sign` times the contributions, so that a phrase is listed only once."""
    spans, contributions = explanation.arrays.spans, explanation.arrays.word_contributions
    padded = np.pad(sign * contributions, 1)
    is_local_maximum = (padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])
    indices = np.flatnonzero(is_local_maximum & (sign * compute_intensities(contributions) > 0))
    return [
        f"{escape_control_characters(explanation.text[slice(*spans[index])])} {contributions[index]:+.2f}"
        for index in indices[np.argsort(-abs(contributions[indices]), kind="stable")[:_STRONGEST_WORD_COUNT]]
    ]


def print_top_words(words: dict[Any, list[TopWord]], console: Console | None = None) -> None:
    """Print the result of `top_words`."""
    table = create_table(
        Column("Label", style="bold", overflow="fold"),
        Column("Words (mean contribution × occurrences)", overflow="fold"),
    )
    for label, label_words in words.items():
        cells = (
            Text.assemble(
                escape_control_characters(word.word), (f" ({word.contribution:+.2f} × {word.count:,})", "dim")
            )
            for word in label_words
        )
        table.add_row(Text(format_label(label)), Text(", ").join(cells))
    (console or Console()).print(table)


def create_table(*columns: Column) -> Table:
    """Return an empty table in the style of all our terminal output."""
    return Table(*columns, box=None, pad_edge=False, header_style="dim")
