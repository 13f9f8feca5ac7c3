"""Process-wide Arrow settings for a command that only streams local files. A library must not apply them."""

import sys

import pyarrow as pa


class _PandasBlocker:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def skip_pandas_import() -> None:
    """Keep Arrow from importing pandas, which takes longer than reading 50,000 reviews.

    Arrow attempts that import once, on its first conversion of any value, and again only in calls that need pandas.
    """
    sys.meta_path.insert(0, finder := _PandasBlocker())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def require_pandas(schema: pa.Schema) -> None:
    """Undo `skip_pandas_import` if `schema` has nanosecond times, for which Python has no type."""
    if any("[ns" in str(field.type) for field in schema):
        pa.nulls(0).to_pandas()
