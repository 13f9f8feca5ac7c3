"""Where each row of a batch comes from, so that a reader of a page can look it up."""

import re

from hf_han.data import Batch
from hf_han.explanation import RowSource

# In order of priority. A directory of documents has a "file" column.
_ID_NAMES = re.compile(r"(?i)id"), re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z](Id|ID)|file")
_MAX_ID_LENGTH = 200


def list_row_sources(batch: Batch) -> list[RowSource]:
    assert batch.row_numbers is not None
    ids = _read_ids(batch) or [""] * len(batch.texts)
    return [RowSource(batch.file, *fields) for fields in zip(batch.row_numbers.tolist(), ids, strict=True)]


def _read_ids(batch: Batch) -> list[str]:
    """Return the cells of the id column. Of several candidates, `user_id` and the like have fewer distinct values."""
    names = batch.table.column_names
    for pattern in _ID_NAMES:
        columns = [batch.table[index].to_pylist() for index, name in enumerate(names) if pattern.fullmatch(name)]
        candidates = [["" if cell is None else str(cell)[:_MAX_ID_LENGTH] for cell in column] for column in columns]
        if candidates:
            return max(candidates, key=lambda cells: len(set(cells)))
    return []
