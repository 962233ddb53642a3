"""Boxes as the box paper has them: users and attributes are regions that hold their items."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import boxkernels as bk
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.boxes.base import Boxes, Liking, probability
from boxkernels.recommender.settings import Settings

NEW_USER_STEPS, NEW_USER_BATCH, NEW_USER_RATE = 100, 32, 0.7


@dataclass(frozen=True, eq=False)
class JointBoxes(Boxes):
    settings: Settings

    def likings(self, users: Tensor, likes: ItemSets) -> Iterator[Liking]:
        yield Liking(slice(None))

    def new_user(self, liked: ItemSets) -> Tensor:
        """It starts as the average user's, and moves to take in the liked items."""
        liked = liked.only_likes()
        user = self.users.mean(0, keepdim=True)
        trainer = bk.Trainer(
            user, self.items, seed=self.settings.seed, freeze_items=True, **self.temperatures
        )
        repeats = math.ceil(NEW_USER_STEPS * NEW_USER_BATCH / len(liked.items))
        items = self.tensor(liked.items).repeat(repeats)
        trainer.epoch(
            torch.zeros_like(items),
            items,
            weights=None if liked.values is None else self.tensor(liked.values).repeat(repeats),
            loss="softmax",
            negatives=self.settings.descent.negatives,
            batch_size=NEW_USER_BATCH,
            learning_rate=(NEW_USER_RATE, 0.0),
        )
        return user

    def similarities(self, item: int) -> NDArray[np.float64]:
        """The geometric mean of P(item | other) and P(other | item).

        Either alone would favour the smallest or the largest boxes, whatever the item.
        """
        inside = bk.log_score(self.items[item], self.items, **self.temperatures)
        return probability(inside + (self._log_volumes - self._log_volumes[item]) / 2)

    def best_inside(self, query: bk.Box, k: int, exclusions: Exclusions) -> Ranking:
        """By the share of each item's box that lies in the query."""
        log_scores, items = bk.topk(query, self.catalogue, k, exclude=self.excluded(exclusions))
        return Ranking.from_padded(items.numpy(force=True), probability(log_scores))

    def membership(self, attributes: Positions, items: Positions | slice) -> NDArray[np.float32]:
        """`[attributes, items]`: P(attribute | item)."""
        scores = bk.score(self.attributes[attributes, None], self.items[items], **self.temperatures)
        return scores.numpy(force=True)

    @functools.cached_property
    def _log_volumes(self) -> Tensor:
        return bk.log_volume(self.items, **self.temperatures)
