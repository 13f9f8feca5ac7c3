"""Convert lists, arrays, Series and `Dataset` columns to Python values, without importing their libraries."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hf_han.core.errors import DataError


def to_list(values: Any, parameter: str, allow_matrix: bool = False) -> list[Any]:
    """Return one column of `values` as a list. Errors name `parameter`."""
    if isinstance(values, str | bytes):
        raise DataError(f"Expected a list of {parameter}, but got one string. Put it in a list: [text].")
    if isinstance(values, Mapping) or hasattr(values, "column_names") or not isinstance(values, Iterable):
        raise DataError(f"Expected a list, an array or one column of {parameter}, but got {type(values).__name__}.")
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    if not hasattr(values, "ndim"):
        if not hasattr(values, "to_numpy"):
            return list(values)
        if hasattr(values, "to_list"):  # A polars Series, whose iterator yields a Series for each list.
            return values.to_list()
        values = values.to_numpy()  # A polars DataFrame, whose iterator yields columns.
    array = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 and not (allow_matrix and array.ndim == 2):
        raise DataError(f"Expected one column of {parameter}, but got shape {array.shape}. Select the column.")
    return array.tolist()


def to_python(value: Any) -> Any:
    """Convert a NumPy or pandas value to a Python one, a collection to a list, bytes to text, and NA to None."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list | tuple | set | frozenset):
        return [to_python(item) for item in value]
    return None if type(value).__name__ == "NAType" or value != value else value
