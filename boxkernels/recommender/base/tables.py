"""Turn the two tables that a recommender is fitted on into numbered sets."""

import pandas as pd

from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.ids import Ids
from boxkernels.recommender.base.relation import Relation


def read_relations(
    interactions: pd.DataFrame,
    attributes: pd.DataFrame | None,
    user_column: str = "user",
    item_column: str = "item",
    attribute_column: str = "attribute",
    *,
    name: str = "interactions",
) -> tuple[Ids, Relation, Relation]:
    """The items of both tables, the users and the attributes. Messages call the first `name`."""
    if attributes is None:
        attributes = pd.DataFrame(columns=[attribute_column, item_column])
    users = IdColumn.read(interactions, name, user_column, "user")
    liked = IdColumn.read(interactions, name, item_column, "item")
    names = IdColumn.read(attributes, "attributes", attribute_column, "attribute")
    tagged = IdColumn.read(attributes, "attributes", item_column, "item")
    if not liked.distinct:
        raise ValueError(f"{name} has no rows")
    if tagged.distinct and set(liked.distinct).isdisjoint(tagged.distinct):
        raise ValueError(
            f"{name} and attributes have no item in common: one has ids such as "
            f"{liked.distinct[0]!r}, the other such as {tagged.distinct[0]!r}"
        )
    items = Ids.collect("item", liked.distinct + tagged.distinct)
    return (
        items,
        Relation.from_columns("user", users, liked, items),
        Relation.from_columns("attribute", names, tagged, items),
    )
