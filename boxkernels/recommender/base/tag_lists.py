"""Cells that hold several tags, such as `Action|Comedy`."""

import collections
from collections.abc import Iterable
from typing import Literal

import pandas as pd

from boxkernels.recommender.base.columns import select
from boxkernels.recommender.base.ids import Id

# What separates a cell's tags; False if nothing does; None if the caller has not said.
Split = str | Literal[False] | None

_SEPARATORS = "|;,/"
# Among free-text tags, the odd one has a separator. Lists are far commoner than that.
_TELLING_SHARE = 0.05


def one_tag_per_row(table: pd.DataFrame, column: str, split: Split) -> pd.DataFrame:
    """A cell that is split, or is a list already, may also be empty."""
    if not (split is None or split is False or (isinstance(split, str) and split)):
        raise ValueError(f'split must be a separator such as "|", or False; got {split!r}')
    cells = select(table, "attributes", column, "attribute").astype(object)
    if split:
        cells = cells.map(lambda cell: _parts(cell, split) if isinstance(cell, str) else cell)
    elif not cells.dropna()[:1].map(pd.api.types.is_list_like).any():
        return table
    lists = table.copy(deep=False)
    lists[column] = cells
    return lists.explode(column).dropna(subset=[column])


def refuse_lists(names: list[Id], known: Iterable[Id] = ()) -> None:
    """Taken as one name, `Action|Romance` would satisfy `not Romance`."""
    texts, known = [name for name in names if isinstance(name, str)], list(known)
    for separator in _SEPARATORS:
        lists = {text: parts for text in texts if len(parts := _parts(text, separator)) > 1}
        uses = collections.Counter([*{*texts, *known}, *(p for ps in lists.values() for p in ps)])
        # Ordinary names have commas and slashes too, but their parts do not turn up elsewhere.
        telling = [
            text
            for text, parts in lists.items()
            if separator == "|" or sum(uses[part] > 1 for part in parts) > 1
        ]
        if len(telling) > _TELLING_SHARE * len(texts):
            raise ValueError(
                f"attributes such as {telling[0]!r} look like several in one cell. Split them with "
                f"--split {separator!r} (split={separator!r}), or keep them whole with --no-split "
                "(split=False)"
            )


def _parts(cell: str, separator: str) -> list[str]:
    return [tag for part in cell.split(separator) if (tag := part.strip())]
