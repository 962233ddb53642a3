"""A query, bound to a model's attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.queries.diagram import TRUE, Diagram, diagram_of
from boxkernels.recommender.queries.where import Where, parse

# The probability that an item has an attribute which it is not tagged with: one number for all, or
# a function from attributes and items to a new array [attributes, items].
Untagged = float | Callable[[Positions, Positions | slice], NDArray[np.float32]]

_BATCH_CELLS = 2**21  # Nodes × items that are worked out at a time.


@dataclass(frozen=True, eq=False)
class Constraint:
    where: Where
    diagram: Diagram
    attributes: Positions  # Of `where.names`.
    tags: ItemSets  # Likewise.

    @classmethod
    def bind(cls, text: str, attributes: Relation) -> "Constraint":
        where = parse(text)
        positions = attributes.ids.positions(attributes.ids.from_text(where.names))
        return cls(where, diagram_of(where), positions, attributes.sets.take(positions))

    @property
    def always_holds(self) -> bool:
        return self.diagram.root == TRUE

    def probabilities(self, untagged: Untagged) -> NDArray[np.float32]:
        """That each item satisfies the query."""
        width = len(self.diagram.nodes) + len(self.attributes)
        size, items = max(_BATCH_CELLS // width, 1), self.tags.num_items
        batches = (slice(first, min(first + size, items)) for first in range(0, items, size))
        return np.concatenate(
            [self.diagram.probability(self._by_name(batch, untagged)) for batch in batches]
        )

    def explain(self, items: Positions, untagged: Untagged) -> dict[str, NDArray[Any]]:
        """The columns `source(a)` and `P(a)` of each attribute `a`."""
        distinct, rows = np.unique(items, return_inverse=True)
        chances = self._chances(distinct, len(distinct), untagged)
        columns: dict[str, NDArray[Any]] = {}
        for number, name in enumerate(self.where.names):
            tagged = np.isin(items, self.tags[number])
            columns[f"source({name})"] = np.where(tagged | (untagged == 0), "known", "inferred")
            columns[f"P({name})"] = np.where(tagged, 1.0, chances[number, rows].astype(np.float64))
        return columns

    def _by_name(self, items: slice, untagged: Untagged) -> NDArray[np.float32]:
        chances = self._chances(items, items.stop - items.start, untagged)
        inside = self.tags.only((self.tags.items >= items.start) & (self.tags.items < items.stop))
        chances[inside.rows(), inside.items - items.start] = 1
        return chances

    def _chances(
        self, items: Positions | slice, count: int, untagged: Untagged
    ) -> NDArray[np.float32]:
        if callable(untagged):
            return untagged(self.attributes, items)
        return np.full((len(self.attributes), count), untagged, np.float32)
