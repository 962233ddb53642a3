"""The two tables that a recommender is fitted on, as numbered sets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from boxkernels.recommender.base.columns import IdColumn, select
from boxkernels.recommender.base.frames import Table, as_frame, is_matrix
from boxkernels.recommender.base.ids import Ids, Positions
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.base.tag_lists import Split, one_tag_per_row, refuse_lists
from boxkernels.recommender.base.weights import read_weights


class Layout(NamedTuple):
    """Where a caller's tables keep what. `Recommender.fit` describes these."""

    user: str = "user"
    item: str = "item"
    attribute: str = "attribute"
    weight: str | None = None
    split: Split = None


@dataclass(frozen=True, eq=False)
class Tables:
    items: Ids
    users: Relation
    attributes: Relation
    weight_column: str | None
    drift: Positions  # [items]: how many of each one's likes have changed since it was fitted

    @classmethod
    def read(
        cls,
        interactions: Table,
        attributes: Table | None,
        layout: Layout,
        name: str = "interactions",
    ) -> "Tables":
        """All that a fit needs. Messages call the first table `name`."""
        tables = cls.read_part(interactions, attributes, layout, name)
        likes, tags, items = tables.users.sets, tables.attributes.sets, tables.items.tolist()
        if not len(likes):
            raise ValueError(f"{name} has no rows")
        if len(tags) and not likes.counts()[tags.items].any():
            raise ValueError(
                f"{name} and attributes have no item in common: one has ids such as "
                f"{items[likes.items[0]]!r}, the other such as {items[tags.items[0]]!r}"
            )
        if layout.split is None:
            refuse_lists(tables.attributes.ids.tolist())
        return tables

    @classmethod
    def read_part(
        cls,
        interactions: Table | None,
        attributes: Table | None,
        layout: Layout,
        name: str = "interactions",
    ) -> "Tables":
        """Rows to add or remove. Either table may be empty or absent."""
        user, item, attribute, weight, split = layout
        weight = weight or ("weight" if is_matrix(interactions) else None)
        likes = as_frame(interactions, name, [user, item, weight or "weight"])
        tags = as_frame(attributes, "attributes", [item, attribute])
        users = IdColumn.read(likes, name, user, "user")
        liked = IdColumn.read(likes, name, item, "item")
        weights = None
        if weight is not None and len(likes):
            weights = read_weights(select(likes, name, weight, "weight"))
            if layout.weight is None and (weights == 1).all():
                weight = weights = None
        tags = one_tag_per_row(tags, attribute, split)
        names = IdColumn.read(tags, "attributes", attribute, "attribute")
        tagged = IdColumn.read(tags, "attributes", item, "item")
        items = Ids.collect("item", liked.distinct + tagged.distinct)
        return cls(
            items,
            Relation.from_columns("user", users, liked, items, weights),
            Relation.from_columns("attribute", names, tagged, items),
            weight,
            np.zeros(len(items), np.int64),
        )

    def summary(self) -> str:
        counts = {
            "users": len(self.users.ids),
            "items": len(self.items),
            "interactions": len(self.users.sets.items),
            "attributes": len(self.attributes.ids),
        }
        return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())

    def store(self, contents: Contents) -> None:
        contents.put_ids(self.items)
        self.users.store(contents)
        self.attributes.store(contents)
        if self.users.sets.values is not None:
            contents.settings["weight_column"] = self.weight_column
            contents.arrays["ratings"] = self.users.sets.values
        if self.drift.any():
            contents.arrays["item_drift"] = self.drift

    @classmethod
    def restore(cls, contents: Contents) -> "Tables":
        items = contents.ids("item")
        users = Relation.restore(contents, "user", items)
        if not (len(users.ids) and users.sets.sizes().all()):
            raise ValueError("a user has no items")
        weight_column = contents.settings.get("weight_column")
        if "ratings" in contents.arrays:
            ratings = contents.array("ratings", np.float32, users.sets.items.shape)
            # In format 1, a structured model has ratings of 1 where it was given none.
            if weight_column or (ratings != 1).any():
                weight_column = weight_column or "rating"
                weights = read_weights(pd.Series(ratings, name="ratings"))
                users = Relation(users.ids, users.sets.with_values(weights))
        attributes = Relation.empty("attribute", items)
        if "attribute_ids" in contents.arrays:
            attributes = Relation.restore(contents, "attribute", items)
        drift = np.zeros(len(items), np.int64)
        if "item_drift" in contents.arrays:
            drift = contents.array("item_drift", np.int64, drift.shape)
        return cls(items, users, attributes, weight_column, drift)


def likes_among(table: Table, name: str, layout: Layout, weight: str | None) -> pd.DataFrame:
    """Held-out rows, without those that the model's column of weights says are not likes."""
    frame = as_frame(table, name, [layout.user, layout.item, weight or "weight"])
    if weight is None or weight not in frame or frame.empty:
        return frame
    return frame[read_weights(select(frame, name, weight, "weight")) > 0]
