"""Numeric labels: whether they are quantities or classes, and which decimal mark they use."""

import re

import numpy as np

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import parse_number
from hf_han.data.label_cells import Cell
from hf_han.data.label_columns import LabelColumn

_MAX_FLOAT32 = np.finfo(np.float32).max.item()
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}
_SPACED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?")
# Fullwidth forms, the minus sign, and the thousands separators that cannot be a decimal mark.
_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－\u2212\xa0\u2009\u202f'\u2019", "0123456789.,+--     ")
_SECTION_NUMBER = re.compile(r"\d+\.([1-9]\d*)")
_UNITS = "%$€£¥₹"
_MIN_VALUES_OF_TOTAL = 10  # Among fewer, one may be the sum of the others by chance.


def parse_values(column: LabelColumn, cells: list[Cell]) -> list[Cell]:
    """Return each cell as a regression target."""
    cells = _strip_unit(cells) or cells
    mark = column.decimal or _detect_decimal_mark(column, cells)
    values: list[Cell] = []
    for code, cell in enumerate(cells):
        value = _parse_value(cell, mark)
        if value is None and not column.decimal:
            value = _parse_value(cell, _OTHER_MARK[mark])
        if value is None or not abs(value) <= _MAX_FLOAT32:
            raise DataError(
                f"{column.format_location(code)}: label {cell!r} is not a plain finite number, which regression needs. "
                f"Correct or empty the cell, or train with {format_option('task', 'single')}."
            )
        values.append(value)
    _check_no_total_row(column, np.array(values, float))
    return values


def _check_no_total_row(column: LabelColumn, values: np.ndarray) -> None:
    """Refuse a spreadsheet whose last value is the sum of the others: that outlier would dominate the loss."""
    if column.is_typed or len(values) < _MIN_VALUES_OF_TOTAL or column.row_counts[-1] > 1:
        return
    if values[-1] and np.isclose(values[:-1] @ column.row_counts[:-1], values[-1], rtol=1e-9, atol=0):
        raise DataError(
            f"{column.format_location(len(values) - 1)}: label {values[-1]:g} is the sum of the other rows' labels. "
            "Delete the total row."
        )


def check_unambiguous_numbers(column: LabelColumn, cells: list[Cell]) -> None:
    """Refuse a column of numbers with a comma, a thousands separator or a unit: they may be lists, codes or names."""
    amounts = _strip_unit(cells)
    if _are_numbers(amounts) and not all(str(amount).lstrip("+-").isdecimal() for amount in amounts):
        raise DataError(
            f"{column.format_location(0)}: label {cells[0]!r} could be a quantity or a class. Pass "
            f"{format_option('task', 'regression')} or {format_option('task', 'single')}."
        )
    if not _are_numbers(cells):
        return
    _detect_decimal_mark(column, cells)
    for code, cell in enumerate(cells):
        if isinstance(cell, str) and parse_number(cell.translate(_TO_ASCII)) is None:
            raise DataError(
                f"{column.format_location(code)}: label {cell!r} could be a number or two classes. Pass "
                f"{format_option('task', 'regression')} for a number, or else {format_option('task', 'single')} or "
                f"{format_option('task', 'multi')}."
            )


def is_continuous(column: LabelColumn, cells: list[Cell]) -> bool:
    """Return whether the cells are regression targets."""
    labels = (cell for cell in cells if not isinstance(cell, tuple) and not (column.is_typed and isinstance(cell, str)))
    values = (parse_number(label.translate(_TO_ASCII) if isinstance(label, str) else label) for label in labels)
    numbers = [value for value in values if value is not None]
    # A few words among numbers are errors to report, not a reason to make each value a class.
    has_fractions = 2 * len(numbers) > len(cells) and not all(number.is_integer() for number in numbers)
    return has_fractions and not _is_section_numbering(column, cells)


def _is_section_numbering(column: LabelColumn, cells: list[Cell]) -> bool:
    """Return whether the cells are codes such as 1.1, 1.2 and 1.10. No number format pads only some of its values."""
    fractions = {code: match[1] for code, cell in enumerate(cells) if (match := _SECTION_NUMBER.fullmatch(str(cell)))}
    padded = [code for code, fraction in fractions.items() if fraction.endswith("0")]
    if not padded or len(set(map(len, fractions.values()))) == 1:
        return False
    spellings = {str(cells[code]) for code in fractions}
    has_equal_values = len(set(map(float, spellings))) < len(spellings)
    has_only_codes, repeats_every_value = len(fractions) == len(cells), min(column.row_counts) > 1
    evidence = [has_equal_values, has_only_codes, repeats_every_value]
    if evidence.count(False) == 1:
        raise DataError(
            f"{column.format_location(padded[0])}: label {cells[padded[0]]!r} could be a category code or a number. "
            f"Pass {format_option('task', 'single')} or {format_option('task', 'regression')}."
        )
    return all(evidence)


def _are_numbers(cells: list[Cell]) -> bool:
    return all(any(_parse_value(cell, mark) is not None for mark in _OTHER_MARK) for cell in cells)


def _strip_unit(cells: list[Cell]) -> list[Cell]:
    """Return the cells without the percent or currency sign that all of them have, or [] if there is none."""
    unit = next((unit for unit in _UNITS if all(isinstance(cell, str) and unit in cell for cell in cells)), None)
    return [str(cell).replace(unit, "").strip() for cell in cells] if unit else []


def _parse_value(cell: Cell, mark: str) -> float | None:
    if not isinstance(cell, str):
        return None if isinstance(cell, tuple) else float(cell)
    cell = cell.translate(_TO_ASCII)
    if _SPACED_NUMBER.fullmatch(cell):
        cell = cell.replace(" ", "")
    digits = cell.replace(_OTHER_MARK[mark], "") if _GROUPED_NUMBER[mark].fullmatch(cell) else cell
    return None if _OTHER_MARK[mark] in digits else parse_number(digits.replace(",", "."))


def _detect_decimal_mark(column: LabelColumn, cells: list[Cell]) -> str:
    """Return the mark for cells such as "1.250" and "1,250", which are valid with both."""
    ambiguous: list[int] = []
    proven_marks: set[str] = set()
    for code, cell in enumerate(cells):
        if isinstance(cell, str) and not cell.isdecimal():
            values = {mark: value for mark in _OTHER_MARK if (value := _parse_value(cell, mark)) is not None}
            if len(values) == 1:
                proven_marks.update(values)
            elif len(set(values.values())) > 1:
                ambiguous.append(code)
    if not ambiguous or len(proven_marks) == 1:
        return proven_marks.pop() if len(proven_marks) == 1 else "."
    # "%.3f" gives every value three decimals. Locales that group digits with a point delimit CSV with ";".
    is_fixed_precision = len(ambiguous) == len(cells) and column.delimiter != ";"
    if (is_fixed_precision or column.is_typed) and not any("," in str(cell) for cell in cells):
        return "."
    cell = cells[ambiguous[0]]
    fixes = (f"{format_option('decimal', mark)} for {_parse_value(cell, mark):g}" for mark in _OTHER_MARK)
    fix = "Store the labels as numbers" if column.is_typed else f"Pass {' or '.join(fixes)}"
    raise DataError(
        f"{column.format_location(ambiguous[0])}: the mark in label {cell!r} could be a decimal mark or a thousands "
        f"separator. {fix}. For classes, pass {format_option('task', 'single')} or {format_option('task', 'multi')}."
    )
