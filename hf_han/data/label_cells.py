"""The syntax of one label cell: a name, a list as JSON, Python or NumPy print it, or an annotation tool's object."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hf_han.core.labels import Label

Cell = Label | tuple[Label, ...]

_FASTTEXT_PREFIX = "__label__"
_CONSTRUCTOR = re.compile(r"(np|numpy)\.\w+|array|tensor|list|set|frozenset")
_LITERAL_START = re.compile(rf"[\[{{]|\(\)|\(.*,|(np|numpy)\.|({_CONSTRUCTOR.pattern})\(", re.DOTALL)
_QUOTED_LITERAL_START = re.compile(r"[\[{]+\s*['\"]")
# An item, and the whitespace after it if another item follows: NumPy prints no commas.
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.+-]++)(\s++(?=['"\w.+-]))?""")
_NUMPY_CONSTANTS = {"np.True_": True, "np.False_": False, "nan": None}
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def list_labels(cell: Cell) -> tuple[Label, ...]:
    return cell if isinstance(cell, tuple) else (cell,)


def is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}")


def parse_cell(text: str, *, allow_unquoted: bool) -> Cell | None:
    """Return the label or labels of a stripped cell, or None if it is a structure that holds no labels."""
    if text.startswith(_FASTTEXT_PREFIX):
        return _unwrap_single([label.strip() for label in text.split(_FASTTEXT_PREFIX)[1:]])
    if not _LITERAL_START.match(text):
        return text
    with suppress(*_PARSE_ERRORS):
        return _extract_labels(_parse_literal(text))
    if _QUOTED_LITERAL_START.match(text):
        return None
    if allow_unquoted and is_bracketed(text):
        return tuple(filter(None, (item.strip().strip('"') for item in text[1:-1].split(","))))
    return text


class _ReprSimplifier(ast.NodeTransformer):
    """Reduce reprs such as `array([np.int64(1), np.True_], dtype=object)` to plain literals."""

    def visit_Call(self, node: ast.Call) -> Any:
        if not _CONSTRUCTOR.fullmatch(ast.unparse(node.func)):
            return node
        return self.visit(node.args[0]) if node.args else ast.List([])

    def visit_Set(self, node: ast.Set) -> Any:
        return self.generic_visit(ast.List(node.elts))  # Which keeps the order.

    def visit_Name(self, node: ast.Name | ast.Attribute) -> Any:
        name = ast.unparse(node)
        return ast.Constant(_NUMPY_CONSTANTS[name]) if name in _NUMPY_CONSTANTS else node

    visit_Attribute = visit_Name


def _parse_literal(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    source = _ITEM.sub(lambda match: match[1] + "," * bool(match[2]), text)
    return ast.literal_eval(_ReprSimplifier().visit(ast.parse(source, mode="eval")))


def _extract_labels(value: Any) -> Cell | None:
    if isinstance(value, Label):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, Label | None) for item in value):
        return tuple(item for item in value if item is not None and str(item).strip())
    # Arrow gives None for the keys that only other rows have.
    if isinstance(value, dict) and all(indicator in (0, 1, None) for indicator in value.values()):  # spaCy's `cats`.
        return _unwrap_single([label for label, indicator in value.items() if indicator])
    answers = list(_iter_choices(value))  # Label Studio has one per annotator and question.
    if not answers or not all(isinstance(label, Label) for answer in answers for label in answer):
        return None
    return _unwrap_single(answers[0]) if len(set(map(frozenset, answers))) == 1 else None


def _iter_choices(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, dict) and (choices := value.get("choices")) is not None:
        yield choices if isinstance(choices, list) else [choices]
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_choices(child)


def _unwrap_single(labels: list[Label]) -> Cell:
    """These formats write single-label data as lists too, so a list of one must not imply a multi-label task."""
    return labels[0] if len(labels) == 1 else tuple(labels)
