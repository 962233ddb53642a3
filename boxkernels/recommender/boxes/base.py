"""A model's boxes, and the search that turns them into lists."""

import abc
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import Self

import boxkernels as bk
from boxkernels._ops.options import check_amount
from boxkernels.recommender.base.changes import Rows
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets, sparse_tensor
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.base.storage import Contents

_TABLES = {"users": "user_boxes", "attributes": "attribute_boxes", "items": "item_boxes"}


class Temperatures(TypedDict):
    intersection_temp: float
    volume_temp: float


class Liking(NamedTuple):
    """For some users: log liking = sharpness × (log P(user | item) - ceiling) + evidence ≤ 0."""

    rows: slice
    sharpness: float = 1.0
    ceiling: Tensor | float = 0.0  # [users, 1]
    evidence: Tensor | None = None  # [items] or [users, items]


@dataclass(frozen=True, eq=False)
class Boxes(abc.ABC):
    users: Tensor
    attributes: Tensor
    items: Tensor
    temperatures: Temperatures
    likes: ItemSets  # Each user's, with their strengths.

    @abc.abstractmethod
    def new_user(self, liked: ItemSets) -> Tensor:
        """A box `[1, 2, D]` for someone who was not in the data."""

    @abc.abstractmethod
    def similarities(self, item: int) -> NDArray[np.float64]:
        """From 0 to 1, for every item."""

    @abc.abstractmethod
    def likings(self, users: Tensor, likes: ItemSets) -> Iterator[Liking]:
        """For these users' boxes and items, in as many batches as memory needs."""

    def best(
        self,
        users: Tensor,
        likes: ItemSets,
        k: int,
        exclusions: Exclusions,
        probabilities: NDArray[np.float32] | None = None,
    ) -> Ranking:
        """By each user's liking, times each item's probability."""
        items, scores = np.full((len(users), k), -1), np.zeros((len(users), k))
        prior = None if probabilities is None else self.tensor(probabilities).log()
        for rows, sharpness, ceiling, evidence in self.likings(users, likes):
            terms = [term for term in (evidence, prior) if term is not None]
            log_scores, found = bk.topk(
                users[rows],
                self.catalogue,
                k,
                exclude=self.excluded(exclusions, rows),
                bias=functools.reduce(torch.add, terms) / sharpness if terms else None,
            )
            items[rows] = found.numpy(force=True)
            scores[rows] = probability(sharpness * (log_scores.double() - ceiling))
        return Ranking.from_padded(items, scores)

    def ranks(self, users: Positions, targets: Positions) -> Tensor:
        """Where each user's target comes among the items that they have not seen."""
        boxes, seen = self.users[self.tensor(users)], self.likes.take(users)
        exclusions = Exclusions(np.zeros(len(self.items), bool), seen)
        places = [
            bk.rank(
                boxes[rows],
                self.catalogue,
                self.tensor(targets[rows]),
                exclude=self.excluded(exclusions, rows),
                bias=None if evidence is None else evidence / sharpness,
            )
            for rows, sharpness, _, evidence in self.likings(boxes, seen)
        ]
        return torch.cat(places)

    @functools.cached_property
    def catalogue(self) -> bk.Catalogue:
        return bk.Catalogue(self.items, **self.temperatures)

    def excluded(self, exclusions: Exclusions, rows: slice = slice(None)) -> list[Tensor]:
        """As the search takes them."""
        masks = [self.tensor(exclusions.everywhere)]
        if exclusions.candidates is not None:
            masks.append(self.tensor(~exclusions.candidates.between(rows).dense()))
        if exclusions.per_list is None:
            return masks
        sets = exclusions.per_list.between(rows)
        items = self.tensor(sets.items)
        if len(sets) == 1:
            return [*masks, items]
        present = items.new_ones(len(items), dtype=torch.bool)
        return [*masks, sparse_tensor(self.tensor(sets.starts), items, present, sets.shape)]

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.as_tensor(array, device=self.items.device)

    def to(self, device: torch.device) -> Self:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        moved: dict[str, Any] = {
            n: t.to(device) for n, t in fields.items() if isinstance(t, Tensor)
        }
        return dataclasses.replace(self, **moved)

    def store(self, contents: Contents) -> None:
        contents.settings["temperatures"] = self.temperatures
        contents.put_tensors(**{name: getattr(self, field) for field, name in _TABLES.items()})

    @staticmethod
    def stored_fields(
        contents: Contents, likes: ItemSets, attributes: int, dim: int
    ) -> dict[str, Any]:
        """The fields that all kinds of boxes have, from what `store` wrote."""
        counts = {"users": len(likes), "attributes": attributes, "items": likes.num_items}
        tables = {
            field: contents.tensor(name, (counts[field], 2, dim)) for field, name in _TABLES.items()
        }
        stored = contents.settings["temperatures"]
        temperatures = {
            name: check_amount(name, stored[name]) for name in Temperatures.__annotations__
        }
        return {**tables, "temperatures": temperatures, "likes": likes}


def probability(log_scores: Tensor) -> NDArray[np.float64]:
    """In float64, where a small score does not round to 0."""
    return np.exp(log_scores.clamp(max=0).numpy(force=True).astype(np.float64))


def carried(table: Tensor, rows: Rows) -> Tensor:
    """A copy in the order after a change, with zeros for the new rows."""
    origins = torch.as_tensor(rows.origins, device=table.device)
    if not len(table):
        return table.new_zeros(len(origins), *table.shape[1:])
    return table[origins].masked_fill_((origins < 0)[:, None, None], 0)
