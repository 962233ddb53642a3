"""Choose a model's settings on validation pairs, which are taken out of the training data."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxkernels._extras import import_extra
from boxkernels._recommending.item_sets import ItemSets
from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.models import Model, Range, Space
from boxkernels.experiments.scorers import Options, Run, Scorer

NEGATIVES = 100
VALIDATION_SHARE, MAX_VALIDATION_PAIRS = 0.05, 2_000
PATIENCE = 5  # Epochs without a gain.


@dataclass(frozen=True, eq=False)
class SampledTask:
    """Each pair's item is ranked among `NEGATIVES` items that its row does not hold."""

    rows: Tensor  # [pairs], rising
    candidates: Tensor  # [pairs, 1 + NEGATIVES]

    @classmethod
    def of(cls, pairs: ItemSets, held: ItemSets, first_row: int, seed: int) -> "SampledTask":
        rng, rows = np.random.default_rng(seed), pairs.rows()
        sizes = held.sizes()[rows, None]
        usable = sizes[:, 0] < held.num_items
        rows, sizes = rows[usable], sizes[usable]
        # The n-th absent item is n plus the number of held items that come before it.
        absent = rng.integers(held.num_items - sizes, size=(len(rows), NEGATIVES))
        held_rows = held.rows()
        gaps = held.items - (np.arange(len(held.items)) - held.starts[held_rows])
        places = np.searchsorted(
            held_rows * held.num_items + gaps, rows[:, None] * held.num_items + absent, "right"
        )
        negatives = absent + places - held.starts[rows, None]
        candidates = np.column_stack([pairs.items[usable], negatives])
        return cls(torch.from_numpy(rows + first_row), torch.from_numpy(candidates))

    def measure(self, scorer: Scorer, device: torch.device) -> dict[str, float]:
        """HR@10 and NDCG, with ties against the item. With no pairs, both are 0."""
        ranks = [torch.zeros(0, dtype=torch.int64)]
        for first in range(0, len(self.rows), 1024):
            rows, candidates = (
                t[first : first + 1024].to(device) for t in (self.rows, self.candidates)
            )
            distinct, inverse = rows.unique(return_inverse=True)
            scores = scorer.log_scores(distinct)[inverse[:, None], candidates]
            ranks.append((~(scores < scores[:, :1])).sum(1).cpu())
        found, count = torch.cat(ranks), max(len(self.rows), 1)
        gains = (found + 1).log2().reciprocal()
        return {"HR@10": int((found <= 10).sum()) / count, "NDCG": float(gains.sum()) / count}


@dataclass(frozen=True, eq=False)
class Validation:
    train: Matrices
    pairs: Matrices
    tasks: tuple[SampledTask, SampledTask]  # The users' and the attributes'.

    @classmethod
    def carve(cls, train: Matrices, seed: int) -> "Validation":
        rng = np.random.default_rng([seed, 1])

        def sample(sets: ItemSets) -> ItemSets:
            count = min(round(VALIDATION_SHARE * len(sets.items)), MAX_VALIDATION_PAIRS)
            chosen = rng.choice(len(sets.items), count, replace=False)
            return ItemSets.from_pairs(sets.rows()[chosen], sets.items[chosen], sets.shape)

        pairs = Matrices(sample(train.users), sample(train.attributes))
        tasks = (
            SampledTask.of(pairs.users, train.users, 0, seed),
            SampledTask.of(pairs.attributes, train.attributes, len(train.users), seed),
        )
        return cls(train.without(pairs), pairs, tasks)

    def score(self, scorer: Scorer, device: torch.device) -> float:
        """The mean of both NDCGs. The users' alone would choose to ignore the attributes."""
        return sum(task.measure(scorer, device)["NDCG"] for task in self.tasks) / 2


class Trial(NamedTuple):
    options: Options
    epochs: int
    score: float


def run_trial(
    model: Model, options: Options, validation: Validation, run: Run, most_epochs: int
) -> Trial:
    best = Trial(options, 1, 0.0)
    scorers = model.train(run._replace(data=validation.train), options)
    try:
        for epoch, scorer in enumerate(itertools.islice(scorers, most_epochs), 1):
            if (score := validation.score(scorer, run.device)) > best.score:
                best = Trial(options, epoch, score)
            elif epoch - best.epochs >= PATIENCE:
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
