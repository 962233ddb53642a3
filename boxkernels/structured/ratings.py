"""Take the ratings from a DataFrame."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Positions, abridge
from boxkernels.recommender.base.item_sets import ItemSets

# Their products then stay well within float32.
LARGEST_RATING = 1e15


def read_ratings(column: "pd.Series[float]") -> NDArray[np.float64]:
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_complex_dtype(column):
        raise TypeError(f"ratings must be numbers, but {column.name!r} is {column.dtype}")
    values = np.asarray(column.astype(np.float64), np.float64)
    wrong = ~((values >= 0) & (values <= LARGEST_RATING))
    if wrong.any():
        raise ValueError(
            f"ratings are weights, from 0 to {LARGEST_RATING:g}, but {column.name!r} has "
            f"{abridge(values[wrong].tolist())} at index {abridge(column.index[wrong].tolist())}"
        )
    return values


def may_be_ratings(series: "pd.Series[float]") -> bool:
    """Whether it looks like ratings by item, rather than a column of items."""
    if not pd.api.types.is_numeric_dtype(series) or series.name == "item":
        return False
    unnamed_by_id = series.name is None and not series.index.equals(pd.RangeIndex(len(series)))
    return unnamed_by_id or series.name == "rating" or series.index.name == "item"


def mean_by_pair(
    sets: ItemSets, rows: Positions, items: Positions, values: NDArray[np.float64]
) -> NDArray[np.float32]:
    """A rating for each entry of `sets.items`. A pair that is repeated gets its mean."""
    entries = sets.find(rows, items)
    return (np.bincount(entries, values) / np.bincount(entries)).astype(np.float32)
