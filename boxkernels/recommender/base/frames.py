"""Take any kind of table as a pandas DataFrame."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import pandas as pd

# A DataFrame of pandas or polars, an Arrow table, or a SciPy sparse matrix.
Table: TypeAlias = Any


def is_matrix(table: object) -> bool:
    return hasattr(type(table), "tocoo")


def is_table(table: object) -> bool:
    return hasattr(type(table), "columns") or is_matrix(table)


def as_frame(table: Table | None, name: str, columns: Sequence[str]) -> pd.DataFrame:
    """`columns` name a matrix's row numbers, its column numbers and, if wanted, its values."""
    if isinstance(table, pd.DataFrame):
        return table
    if table is None:
        return pd.DataFrame(columns=list(dict.fromkeys(columns)))
    if is_matrix(table):
        entries = table.tocsr().tocoo()  # This adds up repeated entries, as a matrix means them.
        parts = entries.row, entries.col, entries.data
        stored = entries.data != 0
        return pd.DataFrame({n: part[stored] for n, part in zip(columns, parts, strict=False)})
    import narwhals  # Only other libraries' tables need it.

    frame = narwhals.from_native(table, pass_through=True)
    if not isinstance(frame, (narwhals.DataFrame, narwhals.LazyFrame)):
        raise TypeError(
            f"{name} must be a DataFrame, an Arrow table or a sparse matrix, got "
            f"{type(table).__name__}"
        )
    return (frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame).to_pandas()
