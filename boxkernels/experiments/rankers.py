"""The two ways to order the items for a batch of queries."""

import functools
import operator
from dataclasses import dataclass

import torch
from torch import Tensor

import boxkernels as bk
from boxkernels.experiments.metrics import MISS, Batch


@dataclass(frozen=True, eq=False)
class ScoreRanker:
    """From every item's score, `[rows, items]`. An item at -inf is never returned."""

    scores: Tensor

    def ranks(self, targets: Tensor, excluded: Tensor) -> Tensor:
        own = self.scores.gather(1, targets[:, None])
        behind = (self.scores < own).logical_or_(excluded).scatter_(1, targets[:, None], True)
        ranks = 1 + behind.shape[1] - behind.view(torch.uint8).sum(1, dtype=torch.int32).long()
        return ranks.where(own[:, 0] > -torch.inf, MISS)

    def best(self, k: int, excluded: Tensor) -> Tensor:
        scores, items = self.scores.masked_fill(excluded, -torch.inf).topk(k)
        return items.where(scores > -torch.inf, -1)


@dataclass(frozen=True, eq=False)
class BoxRanker:
    """By the volume of each item inside the query, without a matrix of scores."""

    query: bk.Box
    catalogue: bk.Catalogue

    @classmethod
    def of(
        cls, batch: Batch, users: Tensor, attributes: Tensor, catalogue: bk.Catalogue
    ) -> "BoxRanker":
        factors = [bk.Box(users[batch.distinct_users[batch.users]])]
        factors += [bk.Box(attributes[column]) for column in batch.wanted.T]
        factors += [~bk.Box(attributes[column]) for column in batch.unwanted.T]
        return cls(functools.reduce(operator.and_, factors), catalogue)

    def ranks(self, targets: Tensor, excluded: Tensor) -> Tensor:
        return bk.rank(self.query, self.catalogue, targets, exclude=excluded)

    def best(self, k: int, excluded: Tensor) -> Tensor:
        return bk.topk(self.query, self.catalogue, k, exclude=excluded).indices
