"""Which users had which items, or which attributes tag them."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxkernels._recommending.columns import IdColumn
from boxkernels._recommending.ids import Ids
from boxkernels._recommending.item_sets import ItemSets
from boxkernels._recommending.storage import Contents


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
        return np.bincount(self.sets.items, minlength=self.sets.num_items) / len(self.sets)

    def store(self, contents: Contents) -> None:
        kind = self.ids.kind
        contents.put_ids(self.ids)
        contents.arrays[f"{kind}_starts"] = self.sets.starts
        contents.arrays[f"{kind}_items"] = self.sets.items.astype(np.int32)

    @classmethod
    def restore(cls, contents: Contents, kind: str, items: Ids) -> "Relation":
        ids = contents.ids(kind)
        starts = contents.array(f"{kind}_starts", np.int64, (len(ids) + 1,))
        if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"{kind}_starts does not rise from 0")
        members = contents.array(f"{kind}_items", np.int32, (int(starts[-1]),))
        if ((members < 0) | (members >= len(items))).any():
            raise ValueError(f"{kind}_items is out of range")
        return cls(ids, ItemSets(starts, members.astype(np.int64), len(items)))
