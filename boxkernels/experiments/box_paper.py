"""Run the box paper's experiment: choose settings, train, and answer the held-out queries."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from boxkernels._extras import import_extra
from boxkernels._ops.options import check_choice, check_count, usable_device
from boxkernels.experiments.box_report import write_report
from boxkernels.experiments.compositions import FILTER, GEOMETRIC, PRODUCT, Composer
from boxkernels.experiments.ledger import Ledger
from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.metrics import Outcome, measure
from boxkernels.experiments.models import MODELS, SpaceName
from boxkernels.experiments.rankers import ScoreRanker
from boxkernels.experiments.scorers import Options, Run, Scorer
from boxkernels.experiments.selection import SampledTask, Trial, Validation, run_trial, search
from boxkernels.experiments.splits import (
    INTERSECTION,
    SPECTRUM,
    Protocol,
    Queries,
    Split,
    make_split,
)
from boxkernels.recommender.base import tag_lists
from boxkernels.recommender.base.files import FilePath
from boxkernels.recommender.base.fingerprint import fingerprint

_SPECTRUM_MODELS = ("boxes", "boxes-paper", "mf", "neumf")
_COMPOUNDING_CUTOFF = 50


@dataclass(frozen=True)
class Plan:
    """What to run.

    Attributes:
        models: Names from `MODELS`.
        seeds: Each draws a split and starts the models. Settings are chosen on the first.
        trials: How many settings each model tries. More than 1 needs Optuna.
        space: Search "ours" or the "paper"'s Table 5.
        spectrum: Also train with held-out pairs put back, on the first seed.
        most_epochs: Caps every model's.
        most_queries: Of each kind, sampled from the split's.
        core: Cut the data to at most this many users, attributes and items.
    """

    models: Sequence[str] = tuple(MODELS)
    seeds: Sequence[int] = (0, 1, 2)
    trials: int = 10
    space: SpaceName = "ours"
    spectrum: bool = True
    most_epochs: int | None = None
    most_queries: int | None = None
    core: tuple[int, int, int] | None = None

    def __post_init__(self) -> None:
        if not (self.models and self.seeds):
            raise ValueError("an experiment needs at least one model and one seed")
        for model in self.models:
            check_choice("a model", model, tuple(MODELS))
        for seed in self.seeds:
            check_count("a seed", seed, 0)
        check_choice("space", self.space, ("ours", "paper"))
        for name in ("trials", "most_epochs", "most_queries"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)

    def data(
        self, interactions: pd.DataFrame, attributes: pd.DataFrame, split: tag_lists.Split = None
    ) -> Matrices:
        whole = Matrices.from_tables(interactions, attributes, split)
        return whole.core(*self.core) if self.core else whole

    def title(self, model: str) -> str:
        """A model that is cut short does not stand for its defaults."""
        title = MODELS[model].title
        if self.most_epochs and model not in ("ease", "popularity"):
            return f"{title.removesuffix(', defaults')}, cut to {self.most_epochs} epochs"
        return title


QUICK = Plan(seeds=(0,), trials=1, most_epochs=2, most_queries=300, core=(500, 50, 500))


def run_box_paper(
    interactions: pd.DataFrame,
    attributes: pd.DataFrame,
    folder: FilePath,
    *,
    protocol: Protocol | None = None,
    plan: Plan | None = None,
    device: torch.device | str = "cpu",
    split: tag_lists.Split = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Write tables and charts to `folder`, going on from whatever an earlier run left there.

    The tables and `split` are as in `Recommender.fit`.

    Returns:
        A row for each model, method, seed, setting of the spectrum and kind of query.
    """
    plan = plan or Plan()
    data = plan.data(interactions, attributes, split)
    import_extra("matplotlib", "experiments")
    if plan.trials > 1 and any(MODELS[name].searches[plan.space][1] for name in plan.models):
        import_extra("optuna", "tune")
    experiment = _Experiment(
        data, protocol or Protocol.scaled_to(data), plan, usable_device(device), folder
    )
    jobs = [
        (name, seed, "neither")
        for name in dict.fromkeys(plan.models)
        for seed in dict.fromkeys(plan.seeds)
    ]
    if plan.spectrum:
        chosen = [name for name in _SPECTRUM_MODELS if name in plan.models]
        jobs += [(name, plan.seeds[0], seen) for name in chosen for seen in SPECTRUM[:-1]]
    with tqdm(jobs, unit="fit", disable=not progress) as bar:
        records = [experiment.record(*job, bar) for job in bar]
    return write_report(records, experiment.ledger.folder)


class _Experiment:
    def __init__(
        self, data: Matrices, protocol: Protocol, plan: Plan, device: torch.device, folder: FilePath
    ) -> None:
        self.protocol, self.plan, self.device = protocol, plan, device
        self.split = functools.cache(functools.partial(make_split, data, protocol))
        sets = data.users, data.attributes
        identity = {
            "data": fingerprint(*(part for s in sets for part in (s.starts, s.items))),
            "protocol": dataclasses.asdict(protocol),
            "first seed": int(plan.seeds[0]),
            **{
                name: getattr(plan, name)
                for name in ("trials", "space", "most_epochs", "most_queries")
            },
        }
        self.ledger = Ledger(folder, identity)

    @functools.cached_property
    def validation(self) -> Validation:
        return Validation.carve(
            self.split(self.plan.seeds[0]).train, self.protocol, self.plan.seeds[0]
        )

    def record(self, name: str, seed: int, seen: str, bar: "tqdm[Any]") -> dict[str, Any]:
        trial = self._select(name, bar)
        bar.set_description(f"{self.plan.title(name)}: seed {seed}")
        results = self.ledger.recall(
            f"{name}, seed {seed}, {seen} seen", lambda: self._test(name, trial, seed, seen)
        )
        return {
            "model": self.plan.title(name),
            "seed": seed,
            "seen": seen,
            **trial._asdict(),
            **results,
        }

    def _select(self, name: str, bar: "tqdm[Any]") -> Trial:
        model, plan = MODELS[name], self.plan
        start, space = model.searches[plan.space]
        most_epochs = min(model.most_epochs, plan.most_epochs or model.most_epochs)
        if plan.most_epochs and name in ("boxes", "boxes-tuned"):
            start = start | {"epochs": plan.most_epochs}

        def attempt(number: int, options: Options) -> Trial:
            def run() -> Trial:
                bar.set_description(f"{plan.title(name)}: trial {number + 1}")
                setting = Run(self.validation.split.train, self.device, plan.seeds[0])
                return run_trial(model, options, self.validation, setting, most_epochs)

            return Trial(*self.ledger.recall(f"{name}, trial {number}", run))

        return search(start, space, plan.trials, attempt, plan.seeds[0])

    def _test(self, name: str, trial: Trial, seed: int, seen: str) -> dict[str, Any]:
        split = self.split(seed)
        train = split.training_with(seen)
        scorers = MODELS[name].train(Run(train, self.device, seed), trial.options)
        scorer = next(itertools.islice(scorers, trial.epochs - 1, None))
        composer = Composer(scorer, train, self.device)
        only = None if seen == "neither" else (FILTER, PRODUCT, GEOMETRIC)
        results: dict[str, Any] = {"sampled": self._sampled(scorer, split, seed), "queries": {}}
        for kind, all_queries in split.queries.items():
            queries = all_queries.sample(self.plan.most_queries)
            outcomes = self._answer(name, scorer, composer, only, queries, split.full, train)
            summaries = {method: outcome.summary() for method, outcome in outcomes.items()}
            results["queries"][kind] = {"rows": len(queries.users), "methods": summaries}
            if kind == INTERSECTION and FILTER in outcomes:
                results["compounding"] = compounding(composer.predicted.cpu(), queries, outcomes)
        return results

    def _answer(
        self,
        name: str,
        scorer: Scorer,
        composer: Composer,
        only: Collection[str] | None,
        queries: Queries,
        full: Matrices,
        train: Matrices,
    ) -> dict[str, Outcome]:
        if name != "popularity":
            return measure(
                lambda batch: composer.methods(batch, only), queries, full, train, self.device
            )
        return measure(
            lambda batch: {"ignoring the query": ScoreRanker(scorer.log_scores(batch.users))},
            queries,
            full,
            train,
            self.device,
            use_known_tags=False,
        )

    def _sampled(self, scorer: Scorer, split: Split, seed: int) -> dict[str, float]:
        """The paper's Table 6."""
        pairs = split.held_out.users
        none = np.empty((len(pairs.items), 0), np.int64)
        task = SampledTask.of(
            Queries(pairs.rows(), none, none, pairs.items), split.full.users, seed
        )
        return task.measure(scorer, self.device)


def compounding(
    predicted: torch.Tensor, queries: Queries, outcomes: dict[str, Outcome]
) -> dict[str, dict[str, float]]:
    """Appendix C: of the targets that the filter loses by missing one of their two attributes, or
    both, the percentage that each other method finds."""
    passed = predicted[queries.wanted, queries.targets[:, None]].sum(1)
    analysis = {}
    for error, rows in (("one attribute missed", passed == 1), ("both missed", passed == 0)):
        if rows.any():
            analysis[error] = {"share of queries": 100 * float(rows.double().mean())} | {
                method: 100
                * float((outcomes[method].ranks[rows] <= _COMPOUNDING_CUTOFF).double().mean())
                for method in (PRODUCT, GEOMETRIC)
                if method in outcomes
            }
    return analysis
