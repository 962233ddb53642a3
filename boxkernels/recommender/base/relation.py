"""Which users had which items, or which attributes tag them."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.ids import Ids
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.storage import Contents


@dataclass(frozen=True, eq=False)
class Relation:
    ids: Ids
    sets: ItemSets

    @classmethod
    def from_columns(cls, kind: str, owners: IdColumn, owned: IdColumn, items: Ids) -> "Relation":
        ids = Ids.collect(kind, owners.distinct)
        shape = len(ids), len(items)
        return cls(ids, ItemSets.from_pairs(owners.positions(ids), owned.positions(items), shape))

    @functools.cached_property
    def popularity(self) -> NDArray[np.float64]:
        """The share of the sets that each item is in."""
        return self.sets.counts() / len(self.sets)

    def store(self, contents: Contents) -> None:
        contents.put_ids(self.ids)
        contents.put_sets(self.ids.kind, self.sets)

    @classmethod
    def restore(cls, contents: Contents, kind: str, items: Ids) -> "Relation":
        ids = contents.ids(kind)
        sets = contents.sets(kind, len(ids), len(items))
        # An item may be no higher than the one before only at the start of a row.
        if not np.isin(np.flatnonzero(np.diff(sets.items) <= 0) + 1, sets.starts).all():
            raise ValueError(f"{kind}_items is out of order")
        return cls(ids, sets)
