"""A model's boxes, and the searches over them."""

import functools
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import boxkernels as bk
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets, sparse_tensor
from boxkernels.recommender.base.ranking import Ranking


class Temperatures(TypedDict):
    intersection_temp: float
    volume_temp: float


@dataclass(frozen=True, eq=False)
class Boxes:
    users: Tensor
    attributes: Tensor
    items: Tensor
    temperatures: Temperatures

    def to(self, device: torch.device) -> "Boxes":
        users, attributes, items = (t.to(device) for t in (self.users, self.attributes, self.items))
        return replace(self, users=users, attributes=attributes, items=items)

    @functools.cached_property
    def catalogue(self) -> bk.Catalogue:
        return bk.Catalogue(self.items, **self.temperatures)

    def best(self, query: bk.Box, k: int, exclusions: Exclusions) -> Ranking:
        exclude = [self.tensor(exclusions.everywhere)]
        if exclusions.per_list is not None:
            exclude.append(self._as_exclusion(exclusions.per_list))
        log_scores, items = bk.topk(query, self.catalogue, k, exclude=exclude)
        scores = _exp(log_scores)
        return Ranking.from_padded(np.atleast_2d(items.numpy(force=True)), np.atleast_2d(scores))

    def ranks(self, users: Positions, targets: Positions, seen: ItemSets) -> Tensor:
        """Where each user's target comes among the items that they have not seen."""
        exclude = self._as_exclusion(seen.take(users))
        query = self.users[self.tensor(users)]
        return bk.rank(query, self.catalogue, self.tensor(targets), exclude=exclude)

    def membership(self, attribute: int, items: Positions) -> NDArray[np.float64]:
        """P(attribute | item)."""
        distinct, inverse = np.unique(items, return_inverse=True)
        boxes = self.items[self.tensor(distinct)]
        scores = bk.score(self.attributes[attribute], boxes, **self.temperatures)
        return scores.numpy(force=True).astype(np.float64)[inverse]

    def similarities(self, item: int) -> NDArray[np.float64]:
        """The geometric mean of P(item | other) and P(other | item), for every other item.

        Either alone would favour the smallest or the largest boxes, whatever the item.
        """
        inside = bk.log_score(self.items[item], self.items, **self.temperatures)
        log_means = inside + (self._log_volumes - self._log_volumes[item]) / 2
        return _exp(log_means)

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.as_tensor(array, device=self.items.device)

    @functools.cached_property
    def _log_volumes(self) -> Tensor:
        return bk.log_volume(self.items, **self.temperatures)

    def _as_exclusion(self, sets: ItemSets) -> Tensor:
        items = self.tensor(sets.items)
        if len(sets) == 1:
            return items
        present = items.new_ones(len(items), dtype=torch.bool)
        return sparse_tensor(self.tensor(sets.starts), items, present, sets.shape)


def _exp(log_scores: Tensor) -> NDArray[np.float64]:
    """In float64, where a small score does not round to 0."""
    return np.exp(log_scores.numpy(force=True).astype(np.float64))
