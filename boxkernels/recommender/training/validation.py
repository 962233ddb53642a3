"""Held-out pairs that tell a fit when to stop."""

import warnings
from dataclasses import dataclass

import numpy as np

from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.frames import Table
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.tables import Layout, Tables, likes_among
from boxkernels.recommender.boxes.base import Boxes

MAX_PAIRS = 5_000  # Enough to see a trend, and quicker than an epoch.


@dataclass(frozen=True, eq=False)
class Validation:
    users: Positions
    targets: Positions
    patience: int

    @classmethod
    def read(cls, table: Table, layout: Layout, known: Tables, patience: int) -> "Validation":
        users, items = known.users, known.items
        frame = likes_among(table, "validation", layout, known.weight_column)
        rows = IdColumn.read(frame, "validation", layout.user, "user").positions(users.ids)
        targets = IdColumn.read(frame, "validation", layout.item, "item").positions(items)
        usable = (rows >= 0) & (targets >= 0) & ~users.sets.contains(rows, targets)
        reason = "have an unknown user or item, or are also in the interactions"
        if not usable.any():
            raise ValueError(f"validation is empty, or all of its rows {reason}")
        if not usable.all():
            message = (
                f"ignoring {(~usable).sum():,} of {len(usable):,} validation rows that {reason}"
            )
            warnings.warn(message, stacklevel=4)
        pairs = ItemSets.from_pairs(rows[usable], targets[usable], (len(users.ids), len(items)))
        sample = np.random.default_rng(0).permutation(len(pairs.items))[:MAX_PAIRS]
        return cls(pairs.rows()[sample], pairs.items[sample], patience)

    def ndcg(self, boxes: Boxes) -> float:
        ranks = boxes.ranks(self.users, self.targets)
        return float((ranks + 1.0).log2().reciprocal().mean())
