"""Score a written profile for every item, in time that grows only with its items' neighbours."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Id, Positions
from boxkernels.structured.clauses import Clause, Connective, Item, Not
from boxkernels.structured.connectives import p_not

_GROUP = 16  # Clauses that are joined at a time.


class Values(NamedTuple):
    candidates: Positions  # Those near any of a clause's items.
    values: NDArray[np.float32]  # For each of them, and last for all the others.

    def dense(self, candidates: Positions) -> NDArray[np.float32]:
        """For some rising candidates that include these, and last for all the others."""
        values = np.full(len(candidates) + 1, self.values[-1])
        values[candidates.searchsorted(self.candidates)] = self.values[:-1]
        return values


def values_of(clause: Clause, of_item: Callable[[Id], Values]) -> Values:
    if isinstance(clause, Item):
        return of_item(clause.item)
    if isinstance(clause, Not):
        candidates, values = values_of(clause.clause, of_item)
        return Values(candidates, p_not(torch.from_numpy(values)).numpy())
    assert isinstance(clause, Connective)
    parts = [values_of(inner, of_item) for inner in clause.clauses]
    weights = np.array([inner.weight for inner in clause.clauses], np.float64)
    # A connective over groups, each weighted by the p-norm of its weights, is that over them all.
    while len(parts) > _GROUP:
        weights /= weights.max() or 1
        groups = [slice(first, first + _GROUP) for first in range(0, len(parts), _GROUP)]
        parts = [_joined(clause, parts[group], weights[group]) for group in groups]
        weights = np.array([_norm(weights[group], clause.p) for group in groups])
    return _joined(clause, parts, weights)


def _joined(like: Connective, parts: Sequence[Values], weights: NDArray[np.float64]) -> Values:
    candidates = np.unique(np.concatenate([part.candidates for part in parts]))
    rows = {number: torch.from_numpy(part.dense(candidates)) for number, part in enumerate(parts)}
    stand_in = type(like)(*map(Item, rows, weights.tolist()), p=like.p)
    return Values(candidates, stand_in.value(lambda number: rows[int(number)]).numpy())


def _norm(weights: NDArray[np.float64], p: float) -> float:
    heaviest = weights.max() or 1  # In its units, a high power does not underflow.
    return float(heaviest * np.linalg.norm(weights / heaviest, p))
