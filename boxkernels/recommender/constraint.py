"""What the known tags already say about a query."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.where import Where, parse


@dataclass(frozen=True, eq=False)
class Constraint:
    """A query, bound to a model's attributes."""

    where: Where
    attributes: Positions  # Of `where.names`.
    strict: bool
    tags: NDArray[np.int32]  # [items]; bit n says that the item is known to have name n.

    @classmethod
    def bind(cls, text: str, attributes: Relation, strict: bool) -> "Constraint":
        where = parse(text)
        positions = attributes.ids.positions(attributes.ids.from_text(where.names))
        tags = np.zeros(attributes.sets.num_items, dtype=np.int32)
        for bit, position in enumerate(positions):
            tags[attributes.sets[position]] |= 1 << bit
        return cls(where, positions, strict, tags)

    @property
    def needs_inference(self) -> bool:
        return not self.strict and not _truth_table(self.where).all()

    def ruled_out(self) -> NDArray[np.bool_]:
        table = _truth_table if self.strict else _possibility_table
        return ~table(self.where)[self.tags]

    def tagged(self, name_number: int, items: Positions) -> NDArray[np.bool_]:
        return (self.tags[items] >> name_number & 1).astype(bool)


@functools.lru_cache(maxsize=256)
def _truth_table(where: Where) -> NDArray[np.bool_]:
    """Whether the query holds, for each bit set of attributes that an item might have."""
    cases = np.arange(1 << len(where.names))
    return where.apply([(cases >> bit & 1).astype(bool) for bit in range(len(where.names))])


@functools.lru_cache(maxsize=256)
def _possibility_table(where: Where) -> NDArray[np.bool_]:
    """Whether the query holds for a set of attributes, or could once missing ones are added.

    Going through the cases sees that `a and not a` is false when `a` is unknown, which passing
    "unknown" through the operators would not.
    """
    table = _truth_table(where).copy()
    for bit in range(len(where.names)):
        halves = table.reshape(-1, 2, 1 << bit)
        halves[:, 0] |= halves[:, 1]
    return table
