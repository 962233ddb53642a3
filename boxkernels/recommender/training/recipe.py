"""What each epoch of a joint fit trains on. docs/box-paper.md gives the reasons."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.boxes.base import Temperatures

# Tags met much more often than this in a fit are memorised, and missing ones no longer inferred.
TAG_PASSES, MAX_TAG_REPEATS = 80, 4
# An item with far fewer interactions than this would be placed by its tags alone.
FEW_INTERACTIONS = 60
FINISHING_SHARE, LEAST_FINISHING_SHARE = 0.55, 0.2
# Boxes start on a plateau, where they rank by popularity, and only contrasting takes them off it.
CONTRASTING_STEPS = 1_800
# From this far into contrasting, the model is the mean of the epochs' boxes, which evens out noise.
AVERAGING_START = 0.56


def temperatures(dim: int) -> Temperatures:
    """Fewer dimensions must each cut deeper for the same score, which colder boxes do sooner."""
    scale = min(dim / 64, 1) ** 0.75
    return Temperatures(intersection_temp=1.75 * scale, volume_temp=100.0 * scale)


class Phase(NamedTuple):
    loss: Literal["nce", "softmax"]
    negative_weight: float
    rate_factor: float
    tag_factor: float
    is_averaged: bool = True


# The contrastive loss makes scores behave as probabilities; the softmax sharpens their order.
CONTRASTING = Phase("nce", negative_weight=3.0, rate_factor=1.0, tag_factor=1.0)
FINISHING = Phase("softmax", negative_weight=1.0, rate_factor=0.57, tag_factor=0.27)


def phases(epochs: int, steps_per_epoch: int) -> list[Phase]:
    """The phase that each epoch belongs to."""
    spare = epochs - math.ceil(CONTRASTING_STEPS / steps_per_epoch)
    finishing = int(max(min(epochs * FINISHING_SHARE, spare), epochs * LEAST_FINISHING_SHARE))
    plan = [CONTRASTING] * (epochs - finishing) + [FINISHING] * finishing
    start = int(AVERAGING_START * (epochs - finishing)) if epochs > 2 else epochs
    return [phase._replace(is_averaged=number >= start) for number, phase in enumerate(plan)]


class Pairs(NamedTuple):
    """An epoch's rows of the query table, where attributes follow users, with items and weights."""

    queries: Tensor
    items: Tensor
    weights: Tensor

    @classmethod
    def of(cls, users: ItemSets, attributes: ItemSets, epochs: int) -> "Pairs":
        repeats = min(max(round(TAG_PASSES / epochs), 1), MAX_TAG_REPEATS)
        queries = np.concatenate([users.rows(), *[attributes.rows() + len(users)] * repeats])
        items = np.concatenate([users.items, *[attributes.items] * repeats])
        weights = np.ones(len(items), np.float32)  # Each phase sets the tags' own.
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
    return weights if users.values is None else weights * users.values
