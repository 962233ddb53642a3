"""Add rows to a model's tables or remove some, and say what that leaves out of date."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Ids, Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.tables import Tables

Mask = NDArray[np.bool_]

# An item is fitted again once this share of its likes have changed. The rest would barely move.
_STALE_SHARE = 0.25


class Rows(NamedTuple):
    """The users, the items or the attributes after a change."""

    origins: Positions  # Where each was before, or -1.
    stale: Mask  # Whether it must be fitted again.


class Removal(NamedTuple):
    users: Positions
    items: Positions
    attributes: Positions
    likes: ItemSets
    tags: ItemSets


@dataclass(frozen=True, eq=False)
class Change:
    tables: Tables  # As they now are.
    users: Rows
    items: Rows
    attributes: Rows
    first_liked: Mask  # The items that had no likes before, and now have some.

    @classmethod
    def adding(cls, before: Tables, added: Tables) -> "Change":
        items = _joined(before.items, added.items)
        moves = items.find(before.items.tolist()), items.find(added.items.tolist())
        users, user_rows, news = _merged(before.users, added.users, moves, len(items))
        attributes, attribute_rows, _ = _merged(
            before.attributes, added.attributes, moves, len(items)
        )
        origins, counts = before.items.find(items.tolist()), users.sets.counts()
        drift = np.append(before.drift, 0)[origins] + news.counts()
        stale = (drift > _STALE_SHARE * counts) | (origins < 0)
        first_liked = (counts > 0) & (np.append(before.users.sets.counts(), 0)[origins] == 0)
        tables = Tables(items, users, attributes, before.weight_column, drift * ~stale)
        return cls(tables, user_rows, Rows(origins, stale), attribute_rows, first_liked)

    @classmethod
    def removing(cls, before: Tables, removal: Removal) -> "Change":
        """Every item that loses a like is stale, so that its neighbours no longer tell of it."""
        has_item = ~_mask(removal.items, len(before.items))
        origins = np.flatnonzero(has_item)
        items = before.items.take(origins)
        users, user_rows = _reduced(before.users, removal.users, removal.likes, has_item)
        if not users.sets.items.size:
            raise ValueError("that would remove every interaction; fit a new model instead")
        # As in a fit, someone is a user only while they have an interaction.
        active = np.flatnonzero(users.sets.sizes())
        users = Relation(users.ids.take(active), users.sets.take(active))
        user_rows = Rows(user_rows.origins[active], user_rows.stale[active])
        attributes, attribute_rows = _reduced(
            before.attributes, removal.attributes, removal.tags, has_item
        )
        stale = users.sets.counts() < before.users.sets.counts()[origins]
        drift = before.drift[origins] * ~stale
        tables = Tables(items, users, attributes, before.weight_column, drift)
        return cls(tables, user_rows, Rows(origins, stale), attribute_rows, np.zeros_like(stale))


def _joined(known: Ids, added: Ids) -> Ids:
    is_new = known.find_strictly(added.tolist()) < 0
    return Ids.collect(known.kind, known.tolist() + added.tolist()) if is_new.any() else known


def _merged(
    before: Relation, added: Relation, item_moves: tuple[Positions, Positions], num_items: int
) -> tuple[Relation, Rows, ItemSets]:
    """Also returns the pairs that are new, or have a new weight in place of their old one."""
    ids = _joined(before.ids, added.ids)
    old, new = (
        part.sets.renumbered(ids.find(part.ids.tolist()), moves, (len(ids), num_items))
        for part, moves in zip((before, added), item_moves, strict=True)
    )
    places = old.find(new.rows(), new.items)
    differs = places < 0
    if old.values is not None and new.values is not None:
        differs |= old.values[places] != new.values
    news, origins = new.only(differs), before.ids.find(ids.tolist())
    sets = old.only(~_mask(places[differs], len(old.items))).union(news)
    return Relation(ids, sets), Rows(origins, news.sizes() > 0), news


def _reduced(
    before: Relation, owners: Positions, pairs: ItemSets, has_item: Mask
) -> tuple[Relation, Rows]:
    origins = np.flatnonzero(~_mask(owners, len(before.ids)))
    sets = before.sets.without(pairs).take(origins).among(has_item)
    stale = sets.sizes() < before.sets.sizes()[origins]
    return Relation(before.ids.take(origins), sets), Rows(origins, stale)


def _mask(positions: Positions, count: int) -> Mask:
    """A position of -1 marks nothing."""
    mask = np.zeros(count + 1, bool)
    mask[positions] = True
    return mask[:-1]
