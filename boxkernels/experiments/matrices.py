"""The two binary matrices that every model in the box paper's experiment learns from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.tables import Layout, Tables
from boxkernels.recommender.base.tag_lists import Split


@dataclass(frozen=True, eq=False)
class Matrices:
    """The items of each user and of each attribute."""

    users: ItemSets
    attributes: ItemSets

    @classmethod
    def from_tables(
        cls, interactions: pd.DataFrame, attributes: pd.DataFrame, split: Split = None
    ) -> "Matrices":
        """From the DataFrames that `Recommender.fit` takes, with its `split`."""
        tables = Tables.read(interactions, attributes, Layout(split=split))
        users, tags = tables.users, tables.attributes
        if not len(tags.sets):
            raise ValueError("attributes has no rows")
        return cls(users.sets, tags.sets)

    @property
    def num_items(self) -> int:
        return self.users.num_items

    def core(self, users: int, attributes: int, items: int) -> "Matrices":
        """At most so many of each: the most liked items, tagged ones first, the commonest
        attributes, and users at random."""
        counts = self.users.counts()
        order = np.lexsort((-counts, (counts == 0) | (self.attributes.counts() == 0)))
        kept = np.isin(np.arange(self.num_items), order[:items])
        likes, tags = self.users.among(kept), self.attributes.among(kept)
        active = np.random.default_rng(0).permutation(np.flatnonzero(likes.sizes()))[:users]
        common = np.argsort(-tags.sizes(), kind="stable")[
            : min(attributes, tags.sizes().astype(bool).sum())
        ]
        return Matrices(likes.take(np.sort(active)), tags.take(np.sort(common)))

    def without(self, other: "Matrices") -> "Matrices":
        return Matrices(self.users.without(other.users), self.attributes.without(other.attributes))

    def stacked(self, attribute_weight: float) -> tuple[Tensor, Tensor, Tensor]:
        """Every pair's row, item and weight, in one matrix where attributes follow users."""
        rows = np.concatenate([self.users.rows(), self.attributes.rows() + len(self.users)])
        items = np.concatenate([self.users.items, self.attributes.items])
        weights = np.where(rows < len(self.users), 1, attribute_weight).astype(np.float32)
        return torch.from_numpy(rows), torch.from_numpy(items), torch.from_numpy(weights)
