"""What every loader returns."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class Dataset:
    """Three tables that share the publisher's item ids.

    Attributes:
        interactions: `user`, `item`, and `rating` (MovieLens) or `plays` (Last-FM).
        attributes: `attribute`, `item`, each pair once.
        items: `item`, and `title` (movies) or `name` (artists).
    """

    interactions: pd.DataFrame
    attributes: pd.DataFrame
    items: pd.DataFrame


def distinct_attributes(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[["attribute", "item"]].drop_duplicates(ignore_index=True)
