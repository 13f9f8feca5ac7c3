"""Split cells such as "a|b" into labels, where the column shows that they are lists and not names."""

import re
from collections.abc import Collection

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import normalize_label
from hf_han.core.task import Task
from hf_han.data.label_cells import Cell
from hf_han.data.label_columns import LabelColumn

# By precedence. doccano's "#" counts only between two labels, since "C#" and "issue #1" are names.
_SEPARATORS = {"|": r"\|", ";": ";", ",": ",", "#": r"(?<=\S)#(?=[^\s#])"}
_WEAK_SEPARATORS = {"\n": "\n", "/": "/", "+": r"\+", " ": " "}  # More common inside a name than between two.
_PATTERNS = _SEPARATORS | _WEAK_SEPARATORS


def split_delimited_cells(
    column: LabelColumn, cells: list[Cell], task: Task | None, class_keys: set[str]
) -> list[Cell]:
    """Return `cells`, with tuples for the strings if they are lists. A name in `class_keys` is never split."""
    strings = {code: cell for code, cell in enumerate(cells) if isinstance(cell, str)}
    standalone = class_keys | set(map(normalize_label, strings.values()))
    texts = {code: text for code, text in strings.items() if normalize_label(text) not in class_keys}
    separator = _detect_separator(column, texts, task, standalone)
    return [_split(texts[code], separator) if separator and code in texts else cell for code, cell in enumerate(cells)]


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(_PATTERNS[separator], text))))


def _build_ambiguity_error(column: LabelColumn, code: int, text: str) -> DataError:
    return DataError(
        f"{column.format_location(code)}: {text!r} could be one class or several labels. Pass "
        f"{format_option('task', 'single')} to keep it whole, or {format_option('task', 'multi')} to split it."
    )


def _detect_weak_separator(
    column: LabelColumn, texts: dict[int, str], task: Task | None, standalone: set[str]
) -> str | None:
    """Find a separator by which most cells that have it split into labels that also occur alone."""
    for separator in _WEAK_SEPARATORS:
        lists = {code: items for code, text in texts.items() if len(items := _split(text, separator)) > 1}
        codes = [code for code, items in lists.items() if standalone.issuperset(map(normalize_label, items))]
        if 2 * len(codes) <= len(lists):
            continue
        if task is Task.MULTI:
            return separator
        if len(codes) > 1:  # A single one, such as "positive/negative", is a class of its own.
            raise _build_ambiguity_error(column, codes[0], texts[codes[0]])
    return None


def _detect_separator(
    column: LabelColumn, texts: dict[int, str], task: Task | None, standalone: set[str]
) -> str | None:
    candidates: dict[str, dict[int, list[str]]] = {}  # By separator and code: the cell's normalized items.
    for separator, pattern in _SEPARATORS.items():
        codes = (code for code, text in texts.items() if re.search(pattern, text))
        lists = {code: list(map(normalize_label, _split(texts[code], separator))) for code in codes}
        if any(len(items) > 1 for items in lists.values()):
            candidates[separator] = lists
    if not candidates:
        return _detect_weak_separator(column, texts, task, standalone)
    for separator, lists in candidates.items():
        if _measure_item_reuse(lists.values(), standalone) > 0.5:
            return separator
    if task is Task.MULTI:
        return next(iter(candidates), None)
    if column.is_typed:  # The format has a list type, so weaker evidence does not make a string a list.
        return None
    for separator, lists in candidates.items():
        is_spaced = any(f"{separator} " in texts[code] for code in lists)  # As punctuation in a name is.
        has_standalone = not all(map(standalone.isdisjoint, lists.values()))
        if has_standalone and separator != "#" and not is_spaced:
            return separator
        is_prose = separator == "," and is_spaced and not _has_item_at_two_indices(lists.values())
        if (has_standalone and not is_prose) or _measure_item_reuse(lists.values(), standalone):
            code = next(iter(lists))
            raise _build_ambiguity_error(column, code, texts[code])
    return None


def _has_item_at_two_indices(lists: Collection[list[str]]) -> bool:
    indexed_items = {pair for items in lists for pair in enumerate(items)}
    return len({item for _, item in indexed_items}) < len(indexed_items)


def _measure_item_reuse(lists: Collection[list[str]], standalone: set[str]) -> float:
    """Return the fraction of later items that also begin a cell. Labels do; the end of "Yes, with changes" does not."""
    first_items = standalone.union(*(items[:1] for items in lists))
    later_items = [item for items in lists for item in items[1:]]
    return sum(item in first_items for item in later_items) / len(later_items)
