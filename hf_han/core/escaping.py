"""Format users' values for terminals and messages."""

from collections.abc import Iterable
from typing import Any

# One character replaces one, so offsets stay valid. Bidirectional overrides would reorder the surrounding text.
_REPLACEMENTS = {
    **{code: 0x2400 + code for code in range(0x20)},
    **dict.fromkeys(
        [*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)], 0xFFFD
    ),
    **dict.fromkeys(map(ord, "\t\n\v\f\r\x85\u2028\u2029"), ord(" ")),
}
_MAX_ITEM_LENGTH = 80


def escape_control_characters(value: Any) -> str:
    """Return `value` as one line of text, with a printable replacement for each control character."""
    return str(value).translate(_REPLACEMENTS)


def format_list(items: Iterable[Any], max_count: int = 10) -> str:
    """Join the first `max_count` items with commas, and count the others."""
    names = [name if name.isprintable() else repr(name) for name in (str(item)[:_MAX_ITEM_LENGTH] for item in items)]
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
