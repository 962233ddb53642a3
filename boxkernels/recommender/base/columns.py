"""Take a column of ids from a DataFrame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxkernels.recommender.base.ids import Id, Ids, Positions, abridge, as_id


def select(table: pd.DataFrame, table_name: str, name: str, kind: str | None) -> "pd.Series[Any]":
    """`kind` is given if the caller has an argument that renames the column."""
    columns = table.columns.tolist()
    if columns.count(name) != 1:
        advice = f"; pass {kind}_column= to use another name" if kind else ""
        raise ValueError(
            f"{table_name} needs exactly one column {name!r}, and has {abridge(columns)}{advice}"
        )
    return table[name]


@dataclass(frozen=True)
class IdColumn:
    distinct: list[Id]
    codes: Positions  # [rows], into `distinct`

    @classmethod
    def read(
        cls, table: pd.DataFrame, table_name: str, name: str, kind: str | None = None
    ) -> "IdColumn":
        codes, uniques = pd.factorize(select(table, table_name, name, kind))
        values = uniques.tolist()
        blank = [isinstance(value, str) and not value.strip() for value in values]
        missing = np.array([*blank, True])[codes]  # A null has the code -1.
        if missing.any():
            raise ValueError(
                f"{table_name} has no {name!r} at index {abridge(table.index[missing].tolist())}; "
                "fill in or drop those rows"
            )
        dtype = np.asarray(uniques[:1]).dtype  # Sees through nullable, Arrow and categorical types.
        if dtype in (np.float16, np.float32):
            raise TypeError(f"{table_name}[{name!r}] is {dtype}, which rounds large ids")
        ids = values if dtype.kind in "iu" else [as_id(value, kind or name) for value in values]
        return cls(ids, codes.astype(np.int64, copy=False))

    def positions(self, ids: Ids) -> Positions:
        """Each row's position among `ids`, or -1."""
        return ids.find(self.distinct)[self.codes]
