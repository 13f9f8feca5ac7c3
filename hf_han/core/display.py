"""The notebook view of a record. Views import records, so the package registers the view when it is imported."""

from collections.abc import Callable
from typing import Any

html_renderers: dict[str, Callable[[Any], str]] = {}  # By the record's class name.
