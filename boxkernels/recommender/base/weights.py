"""Ratings or counts, where a negative one is a dislike."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import abridge

# Their products then stay well within float32.
LARGEST_WEIGHT = 1e15


def read_weights(column: "pd.Series[Any]", least: float = -LARGEST_WEIGHT) -> NDArray[np.float64]:
    is_decimal = pd.api.types.infer_dtype(column) == "decimal"
    is_real = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column)
    if not (is_real or is_decimal):
        raise TypeError(f"weights must be numbers, but {column.name!r} is {column.dtype}")
    values = np.asarray(column.astype(np.float64), np.float64)
    wrong = ~((values >= least) & (values <= LARGEST_WEIGHT))
    if wrong.any():
        advice = "; for dislikes, name it as the weight column" if least == 0 > values.min() else ""
        raise ValueError(
            f"weights are from {least:g} to {LARGEST_WEIGHT:g}, but {column.name!r} has "
            f"{abridge(values[wrong].tolist())} at index {abridge(column.index[wrong].tolist())}"
            f"{advice}"
        )
    return values


def may_be_weights(series: "pd.Series[Any]", weight_column: str | None) -> bool:
    """Whether it looks like weights by item, rather than a column of items."""
    if not pd.api.types.is_numeric_dtype(series) or series.name == "item":
        return False
    if series.name is None and not series.index.equals(pd.RangeIndex(len(series))):
        return True
    return series.name in ("rating", weight_column or "weight") or series.index.name == "item"


def typical_weight(weights: NDArray[np.float32]) -> float:
    """The geometric mean, which a few huge counts hardly move."""
    return float(np.exp(np.log(np.abs(weights[weights != 0]), dtype=np.float64).mean()))


def strengths(weights: NDArray[np.float32], typical: float) -> NDArray[np.float32]:
    """1 for a typical weight. Smaller ones count in proportion, and larger ones less and less."""
    ratios = np.abs(weights, dtype=np.float64) / typical
    sizes = np.where(ratios > 1, 1 + np.log1p(np.log(ratios.clip(min=1))), ratios)
    return np.asarray(np.copysign(sizes, weights), np.float32)
