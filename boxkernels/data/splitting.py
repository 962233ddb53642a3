"""Hold some interactions out of a fit, to evaluate it on."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.columns import IdColumn, select
from boxkernels.recommender.base.frames import Table, as_frame
from boxkernels.recommender.base.ids import Ids, Positions
from boxkernels.recommender.settings import TEST_SHARE


def split_interactions(
    interactions: Table,
    share: float = TEST_SHARE,
    *,
    time_column: str | None = None,
    seed: int = 0,
    user_column: str = "user",
    item_column: str = "item",
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to fit on, and about `share` of them to hold out, as pandas DataFrames.

    At random, every row of one user and item goes the same way, whatever the order of the rows.
    With `time_column`, which has numbers, dates or ISO 8601 text, the latest rows are held out.
    """
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must be between 0 and 1, got {share}")
    table = as_frame(interactions, "interactions", [user_column, item_column, "weight"])
    if time_column is None:
        users, items = _numbered(table, user_column, "user"), _numbered(table, item_column, "item")
        pairs, rows = np.unique(users * (items.max(initial=0) + 1) + items, return_inverse=True)
        held = (np.random.default_rng(seed).permutation(len(pairs)) < share * len(pairs))[rows]
    else:
        held = _latest(select(table, "interactions", time_column, "time"), share)
    if held.all() or not held.any():
        raise ValueError(f"too few different {'times' if time_column else 'rows'} to split")
    return table[~held], table[held]


def _numbered(table: pd.DataFrame, name: str, kind: str) -> Positions:
    column = IdColumn.read(table, "interactions", name, kind)
    return column.positions(Ids.collect(kind, column.distinct))


def _latest(column: "pd.Series[Any]", share: float) -> NDArray[np.bool_]:
    """Rows of one time stay together."""
    times = pd.to_numeric(column, errors="coerce")
    if column.dtype.kind == "M" or times.isna().all():
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if times.isna().any():
        raise ValueError(
            f"{column.name!r} must hold numbers, or dates such as 2024-01-31, on every row; got "
            f"{column[times.isna()].iloc[0]!r}"
        )
    return np.asarray(times.rank() > (1 - share) * len(times))
