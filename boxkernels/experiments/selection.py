"""Choose a model's settings on validation pairs, which are taken out of the training data."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxkernels._extras import import_extra
from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.models import Model, Range, Space
from boxkernels.experiments.scorers import Options, Run, Scorer
from boxkernels.experiments.splits import SIMPLE, Protocol, Queries, Split, make_split
from boxkernels.recommender.base.item_sets import ItemSets

NEGATIVES = 100
MAX_SAMPLED_QUERIES = 4_000
PATIENCE = 5  # Epochs without a gain.
_BATCH = 2_048


@dataclass(frozen=True, eq=False)
class SampledTask:
    """Each query's target is ranked among `NEGATIVES` items that its user does not hold."""

    rows: Tensor  # [queries, factors]: the user's, then any attribute's
    candidates: Tensor  # [queries, 1 + NEGATIVES]

    @classmethod
    def of(cls, queries: Queries, held: ItemSets, seed: int) -> "SampledTask":
        queries = queries.take(np.flatnonzero(held.sizes()[queries.users] < held.num_items))
        queries = queries.sample(MAX_SAMPLED_QUERIES)
        users, count = queries.users[:, None], held.num_items
        shape = len(users), NEGATIVES
        absent = np.random.default_rng(seed).integers(count - held.sizes()[users], size=shape)
        # The n-th absent item is n plus the number of held items that come before it.
        rows = held.rows()
        gaps = held.items - (np.arange(len(held.items)) - held.starts[rows])
        places = np.searchsorted(rows * count + gaps, users * count + absent, "right")
        candidates = np.column_stack([queries.targets, absent + places - held.starts[users]])
        factors = np.column_stack([users, len(held) + queries.wanted])
        return cls(torch.from_numpy(factors), torch.from_numpy(candidates))

    def measure(self, scorer: Scorer, device: torch.device) -> dict[str, float]:
        """HR@10 and NDCG by Product, with ties against the target. With no queries, both are 0."""
        ranks = [torch.zeros(0, dtype=torch.int64)]
        for first in range(0, len(self.rows), _BATCH):
            rows, candidates = (
                t[first : first + _BATCH].to(device) for t in (self.rows, self.candidates)
            )
            distinct, inverse = rows.unique(return_inverse=True)
            scores = scorer.log_scores(distinct)[inverse[..., None], candidates[:, None]].sum(1)
            ranks.append((~(scores < scores[:, :1])).sum(1).cpu())
        found, count = torch.cat(ranks), max(len(self.rows), 1)
        gains = (found + 1).log2().reciprocal()
        return {"HR@10": int((found <= 10).sum()) / count, "NDCG": float(gains.sum()) / count}


@dataclass(frozen=True, eq=False)
class Validation:
    """A smaller split of the training data, drawn in the same way, and its `u & a` queries.

    On users' pairs alone, as in the paper, a search would choose to ignore the attributes. And on
    tags ranked only among untagged items, it would choose to memorise the known ones.
    """

    split: Split
    task: SampledTask

    @classmethod
    def carve(cls, train: Matrices, protocol: Protocol, seed: int) -> "Validation":
        draws = min(math.ceil(protocol.draws / 3), MAX_SAMPLED_QUERIES)
        pool = protocol.pool and math.ceil(protocol.pool / 3)
        split = make_split(train, replace(protocol, draws=draws, pool=pool), seed)
        return cls(split, SampledTask.of(split.queries[SIMPLE], train.users, seed))


class Trial(NamedTuple):
    options: Options
    epochs: int
    score: float


def run_trial(
    model: Model, options: Options, validation: Validation, run: Run, most_epochs: int
) -> Trial:
    best = Trial(options, 1, 0.0)
    scorers = model.train(run._replace(data=validation.split.train), options)
    try:
        for epoch, scorer in enumerate(itertools.islice(scorers, most_epochs), 1):
            if (score := validation.task.measure(scorer, run.device)["NDCG"]) > best.score:
                best = Trial(options, epoch, score)
            # Boxes start on a plateau, where they rank by popularity.
            elif epoch - best.epochs >= PATIENCE and epoch >= most_epochs / 5:
                break
    except FloatingPointError:
        pass  # It diverged, and the epochs before that stand.
    return best


def search(
    start: Options, space: Space, trials: int, attempt: Callable[[int, Options], Trial], seed: int
) -> Trial:
    """The best of `trials` attempts, of which the first is `start`. Given the same results, it
    proposes the same settings, so `attempt` can answer from a record."""
    found = [attempt(0, start)]
    if not space or trials == 1:
        return found[0]
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {
        name: optuna.distributions.FloatDistribution(*values, log=True)
        if isinstance(values, Range)
        else optuna.distributions.CategoricalDistribution(values)
        for name, values in space.items()
    }
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for number in range(1, trials):
        varied = {name: found[-1].options[name] for name in space}
        study.add_trial(
            optuna.trial.create_trial(
                params=varied, distributions=distributions, value=found[-1].score
            )
        )
        found.append(attempt(number, start | study.ask(distributions).params))
    return max(found, key=lambda trial: trial.score)
