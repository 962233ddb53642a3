"""The ways to combine a user's and some attributes' scores into a query's."""

import functools
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.metrics import Batch, Ranker
from boxkernels.experiments.rankers import ScoreRanker
from boxkernels.experiments.scorers import Scorer
from boxkernels.structured.connectives import p_and, p_not

FILTER, PRODUCT, P_NORM, GEOMETRIC = "Filter", "Product", "p-norm", "Geometric"
P = 2


class Composer:
    def __init__(self, scorer: Scorer, train: Matrices, device: torch.device) -> None:
        self._scorer = scorer
        rows = len(train.users) + torch.arange(len(train.attributes), device=device)
        self._inside = torch.cat([scorer.log_scores(some) for some in rows.split(256)])
        self._outside = _log_complement(self._inside)
        known = torch.from_numpy(train.attributes.dense()).to(device)
        self.predicted = self._inside >= best_f1_thresholds(self._inside, known)

    def methods(self, batch: Batch, only: Collection[str] | None = None) -> dict[str, Ranker]:
        users = functools.cache(lambda: self._scorer.log_scores(batch.distinct_users))

        def summed(user: Tensor, wanted: Tensor, unwanted: Tensor) -> Ranker:
            total = user[batch.users]
            for table, attributes in ((wanted, batch.wanted), (unwanted, batch.unwanted)):
                for column in attributes.T:
                    total += table[column]
            return ScoreRanker(total)

        def p_norm() -> Ranker:
            inside = self._inside.exp()
            values = [
                users().exp()[batch.users],
                *inside[batch.wanted.T],
                *p_not(inside[batch.unwanted.T]),
            ]
            return ScoreRanker(p_and(torch.stack(values), p=P, dim=0))

        def vectors() -> Ranker:
            logits = self._inside - self._outside
            return summed(users() - _log_complement(users()), logits, -logits)

        makers: dict[str, Callable[[], Ranker]] = {
            FILTER: lambda: summed(users(), self.predicted.log(), (~self.predicted).log()),
            PRODUCT: lambda: summed(users(), self._inside, self._outside),
            P_NORM: p_norm,
        }
        if self._scorer.is_linear:
            makers[GEOMETRIC] = vectors
        makers |= {
            name: functools.partial(make, batch) for name, make in self._scorer.geometry.items()
        }
        return {name: make() for name, make in makers.items() if only is None or name in only}


def best_f1_thresholds(scores: Tensor, known: Tensor) -> Tensor:
    """`[attributes, 1]`: the score from which predictions have the highest F1 on the known tags."""
    ordered, order = scores.sort(descending=True)
    found = known.gather(1, order).cumsum(1)
    predicted = torch.arange(1, scores.shape[1] + 1, device=scores.device)
    f1 = 2 * found / (predicted + found[:, -1:])
    # A threshold cannot fall between equal scores.
    f1[:, :-1].masked_fill_(ordered[:, :-1] == ordered[:, 1:], -1)
    return ordered.gather(1, f1.argmax(1, keepdim=True))


def _log_complement(log_p: Tensor) -> Tensor:
    return log_p.expm1().neg_().clamp_(min=1e-30).log_()
