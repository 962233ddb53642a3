"""Ratings or counts, where a negative one is a dislike."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import abridge

# Their products then stay well within float32.
LARGEST_WEIGHT = 1e15
# The standard deviation of star ratings' logs. Counts spread far wider, and are drawn in to this.
_MOST_SPREAD = 0.45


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


class Scale(NamedTuple):
    """From weights to the strengths that boxes are trained on, where a typical one is 1."""

    typical: float  # The mean log size.
    power: float

    @classmethod
    def of(cls, weights: NDArray[np.float32]) -> "Scale":
        logs = np.log(np.abs(weights[weights != 0]), dtype=np.float64)
        return cls(float(logs.mean()), _MOST_SPREAD / max(float(logs.std()), _MOST_SPREAD))

    def strengths(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Above 1 they grow less and less, so that no one count can take over."""
        logs = (np.log(np.abs(weights).clip(min=1e-37)) - self.typical) * self.power
        sizes = np.where(logs > 0, 1 + np.log1p(np.abs(logs)), np.exp(logs.clip(max=0)))
        return np.asarray(np.sign(weights) * sizes, np.float32)
