"""Infer from a sample of its cells what a column contains."""

import re
from collections import Counter

import pyarrow as pa

from hf_han.data.shards import serialize_value

# The cells of a column per class, after `strip().casefold()`.
INDICATOR_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", ""), False),
}
_MISSING_INDICATORS = {"-1", "-1.0", "nan"}
_SAMPLE_ROWS = 200
_MIN_ROWS_FOR_UNIQUENESS = 10
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
_DIGIT = re.compile(r"\d")
_DELIMITER_CANDIDATE = re.compile(r"""[^\w .,!?'"()\-\x80-\U0010ffff\r\n]+|[§¦¬]""")


def _sample_cells(column: pa.ChunkedArray) -> list[str]:
    """Return the non-empty cells of the first rows, as strings."""
    return [serialize_value(value).strip() for value in column[:_SAMPLE_ROWS].to_pylist() if value not in (None, "")]


def is_prose(column: pa.ChunkedArray) -> bool:
    cells = [] if pa.types.is_nested(column.type) else _sample_cells(column)
    # Chinese and Japanese have no spaces, so they are detected by their multi-byte characters.
    prose_count = sum(cell.count(" ") >= 2 or len(cell.encode()) >= len(cell) + 16 for cell in cells)
    return 2 * prose_count > len(cells)


def is_timestamp(column: pa.ChunkedArray) -> bool:
    """Return whether most cells are a few words, many with digits, as "Tue Mar 10 00:10:40 2020" in any language."""
    rows = [cell.split(maxsplit=10) for cell in _sample_cells(column)]
    match_count = sum(len(words) <= 10 and sum(map(_has_digit, words)) >= max(2, 0.4 * len(words)) for words in rows)
    return 2 * match_count > len(rows)


def is_sparse(column: pa.ChunkedArray) -> bool:
    return 3 * len(_sample_cells(column)) <= min(len(column), _SAMPLE_ROWS)


def is_class_index(column: pa.ChunkedArray, max_digits: int) -> bool:
    cells = _sample_cells(column)
    return all(cell.isdecimal() and len(cell) <= max_digits for cell in cells) and not is_identifier(column)


def is_fractional(column: pa.ChunkedArray) -> bool:
    """Return whether most cells are numbers with a fractional part."""
    cells = _sample_cells(column)
    return 2 * sum(_FRACTION.fullmatch(cell) is not None for cell in cells) > len(cells)


def is_identifier(column: pa.ChunkedArray) -> bool:
    """Return whether the cells are all distinct and are no measurements, or are all empty."""
    cells = _sample_cells(column)
    return not cells or (len(set(cells)) == len(cells) >= _MIN_ROWS_FOR_UNIQUENESS and not is_fractional(column))


def is_label_like(column: pa.ChunkedArray) -> bool:
    """Return whether the column has measurements, or several values that repeat (if it is long enough to show it)."""
    value_count = len(column.unique())
    is_categorical = value_count > 1 and (len(column) < _MIN_ROWS_FOR_UNIQUENESS or 2 * value_count <= len(column))
    return is_fractional(column) or (is_categorical and not is_timestamp(column))


def get_indicator_values(column: pa.ChunkedArray) -> set[str] | None:
    """Return the distinct normalized cells if they mark a class as present or absent, and else None.

    A few invalid cells are tolerated, so that the label parser reports their rows.
    """
    if pa.types.is_nested(column.type):
        return None
    counts = Counter("" if value is None else str(value).strip().casefold() for value in column.to_pylist())
    valid_count = sum(counts[value] for value in (*INDICATOR_VALUES, *_MISSING_INDICATORS) if value)
    invalid_count = len(column) - counts[""] - valid_count
    return set(counts) if 10 * invalid_count <= valid_count else None


def find_delimiter(column: pa.ChunkedArray) -> str | None:
    """Return a run of symbols that occurs in nearly every cell, and so may separate columns."""
    cells = _sample_cells(column)
    counts = Counter(run for cell in cells for run in dict.fromkeys(_DELIMITER_CANDIDATE.findall(cell)))
    return next((run for run, count in counts.most_common(1) if count >= 0.9 * len(cells)), None)


def _has_digit(word: str) -> bool:
    return _DIGIT.search(word) is not None
