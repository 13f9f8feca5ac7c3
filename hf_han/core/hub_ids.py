"""Distinguish a Hub id from a mistyped local path, which must not be sent to the Hub."""

import os
import re
from pathlib import Path

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def is_hub_id(name: str | os.PathLike[str]) -> bool:
    """Return whether `name` is a string of the form owner/name, and no local path is called `owner`."""
    return isinstance(name, str) and HUB_ID.fullmatch(name) is not None and not Path(name).parent.exists()
