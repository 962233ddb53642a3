"""What each epoch of a fit trains on. docs/box-paper.md says how these numbers were chosen."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxkernels._recommending.item_sets import ItemSets
from boxkernels.recommender.boxes import Temperatures

TEMPERATURES = Temperatures(intersection_temp=1.75, volume_temp=100.0)
# Tags met much more often than this in a fit are memorised, and missing ones no longer inferred.
TAG_PASSES, MAX_TAG_REPEATS = 80, 4
# An item with far fewer interactions than this would be placed by its tags alone.
FEW_INTERACTIONS = 60
FINISHING_SHARE = 0.55
# The model is the mean of the boxes over this last share of the epochs, which evens out noise.
AVERAGED_SHARE = 0.75


class Phase(NamedTuple):
    loss: Literal["nce", "softmax"]
    negative_weight: float
    rate_factor: float
    tag_factor: float


# The contrastive loss makes scores behave as probabilities; the softmax sharpens their order.
CONTRASTING, FINISHING = Phase("nce", 3.0, 1.0, 1.0), Phase("softmax", 1.0, 0.57, 0.27)


def phases(epochs: int) -> list[Phase]:
    """Each epoch's."""
    finishing = int(epochs * FINISHING_SHARE)
    return [CONTRASTING] * (epochs - finishing) + [FINISHING] * finishing


class Pairs(NamedTuple):
    """An epoch's rows of the query table, where attributes follow users, with items and weights."""

    queries: Tensor
    items: Tensor
    weights: Tensor

    @classmethod
    def of(cls, users: ItemSets, attributes: ItemSets, epochs: int, tag_weight: float) -> "Pairs":
        repeats = min(max(round(TAG_PASSES / epochs), 1), MAX_TAG_REPEATS)
        queries = np.concatenate([users.rows(), *[attributes.rows() + len(users)] * repeats])
        items = np.concatenate([users.items, *[attributes.items] * repeats])
        weights = np.full(len(items), tag_weight, np.float32)
        weights[: len(users.items)] = _interaction_weights(users)
        return cls._make(map(torch.from_numpy, (queries, items, weights)))

    def to(self, device: torch.device) -> "Pairs":
        return Pairs._make(column.to(device) for column in self)

    def take(self, rows: Tensor) -> "Pairs":
        return Pairs._make(column[rows] for column in self)


def _interaction_weights(users: ItemSets) -> np.ndarray:
    """Every user counts the same, however much they like, and rare items count for more."""
    sizes = users.sizes()
    by_user = sizes[sizes > 0].mean() / sizes.clip(min=1)
    by_item = (1 + FEW_INTERACTIONS / (np.bincount(users.items) + 3)) ** 0.8
    weights: np.ndarray = np.repeat(by_user.astype(np.float32), sizes)
    weights *= by_item.astype(np.float32)[users.items]
    return weights
