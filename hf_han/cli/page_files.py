"""Write the file of `--html`."""

import logging
from pathlib import Path

from hf_han.core.atomic_write import write_atomically

logger = logging.getLogger(__name__)


def write_page(name: str, page: str) -> None:
    path = Path(name).expanduser()
    with write_atomically(path.parent) as temporary_directory:
        (temporary_directory / path.name).write_text(page, "utf-8")
    logger.info("Wrote %s", path)
