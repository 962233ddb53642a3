"""Time the recommender, from DataFrames to DataFrames, on MovieLens-1M."""

import argparse
import itertools
import time

import pandas as pd
import torch
from interactions import add_data_option, load_interactions
from options import common_parser
from reporting import format_seconds, print_table, save_results
from timing import Timer

import boxkernels as bk
from boxkernels.data import paper_movielens_1m
from boxkernels.experiments import MOVIELENS_1M, Matrices, Protocol, make_split
from boxkernels.experiments.box_models import train_recommender
from boxkernels.experiments.compositions import GEOMETRIC
from boxkernels.experiments.metrics import measure
from boxkernels.experiments.scorers import Run
from boxkernels.recommender import Recommender

WHERE = "comedy and not romance"
QUICK_ROWS = 20_000

SET_UP = "fit: set-up (one epoch, less the trainer's)"
DEFAULT_FIT = "fit: the defaults"
ONE_USER, ALL_USERS = "recommend: one user", "recommend: all users"
FIT_EPOCH, TRAINER_EPOCH = "fit: one epoch, no attributes", "Trainer.epoch alone"
EVALUATE = "evaluate: all three sets of queries"
TARGETS = {EVALUATE: 20.0, SET_UP: 1.0, DEFAULT_FIT: 30.0, ONE_USER: 0.002, ALL_USERS: 1.0}


def load_tables(options: argparse.Namespace) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    data = load_interactions(options.data, torch.device("cpu"))
    if options.data:
        movies = paper_movielens_1m(options.data)
        return data.source, movies.interactions, movies.attributes
    interactions = pd.DataFrame({"user": data.users.numpy(), "item": data.items.numpy()})
    # As many tags as MovieLens-1M has, each on the items of one user so that it can be learned.
    names = dict(enumerate(["comedy", "romance", *(f"genre{number}" for number in range(55))]))
    attributes = interactions.assign(attribute=interactions["user"].map(names)).dropna()
    return data.source, interactions, attributes


def time_set_up(interactions: pd.DataFrame, timer: Timer) -> dict[str, float]:
    model = Recommender(epochs=1, device=timer.device).fit(interactions, progress=False)
    users, items = (
        torch.tensor(ids.get_indexer(pd.Index(interactions[ids.name])), device=timer.device)
        for ids in (model.users, model.items)
    )
    trainer = bk.Trainer(model.user_boxes, model.item_boxes, **model.temperatures)
    negatives, batch_size = model.settings.negatives, model.settings.batch_size_for(len(users))
    timings = timer.compare(
        {
            FIT_EPOCH: lambda: model.fit(interactions, progress=False),
            TRAINER_EPOCH: lambda: trainer.epoch(
                users, items, negatives=negatives, batch_size=batch_size
            ),
        }
    )
    seconds = {name: timing.median for name, timing in timings.items()}
    return seconds | {SET_UP: max(0.0, seconds[FIT_EPOCH] - seconds[TRAINER_EPOCH])}


def time_evaluation(
    interactions: pd.DataFrame, attributes: pd.DataFrame, model: Recommender, quick: bool
) -> float:
    """Of the box paper's queries, by Geometric. A model has to be fitted without their answers."""
    split = make_split(
        Matrices.from_tables(interactions, attributes), Protocol(50) if quick else MOVIELENS_1M, 0
    )
    scorer = next(
        train_recommender(Run(split.train, model.device, 0), {"epochs": model.settings.epochs})
    )
    start = time.perf_counter()
    for queries in split.queries.values():
        measure(
            lambda batch: {GEOMETRIC: scorer.geometry[GEOMETRIC](batch)},
            queries,
            split.full,
            split.train,
            model.device,
        )
    return time.perf_counter() - start


def main() -> None:
    parser = common_parser(__doc__)
    add_data_option(parser)
    options = parser.parse_args()
    source, interactions, attributes = load_tables(options)
    if options.quick:
        interactions = interactions[:QUICK_ROWS]
    timer = Timer.quick(options.device) if options.quick else Timer(options.device, 5, 0.2)
    seconds = time_set_up(interactions, timer)

    model = Recommender(epochs=1 if options.quick else None, device=options.device)
    fit = {DEFAULT_FIT: lambda: model.fit(interactions, attributes, progress=False)}
    timings = Timer(options.device, rounds=2, round_seconds=0.001).compare(fit)
    users = itertools.cycle(model.users.tolist())
    timings |= timer.compare(
        {
            ONE_USER: lambda: model.recommend(next(users), WHERE),
            ALL_USERS: lambda: model.recommend(model.users, WHERE),
        }
    )
    seconds |= {name: timing.median for name, timing in timings.items()}
    seconds[EVALUATE] = time_evaluation(interactions, attributes, model, options.quick)

    print_table(
        f"{source}, on {options.device.type}, {torch.get_num_threads()} threads",
        [
            {
                "Work": name,
                "Time": format_seconds(taken),
                "Target": format_seconds(TARGETS[name]) if name in TARGETS else "",
            }
            for name, taken in seconds.items()
        ],
        f"Lists are the top 10 for `{WHERE}`.",
    )
    save_results(
        "recommender_time", {"data": source, "seconds": seconds, "timings": timings}, options
    )


if __name__ == "__main__":
    main()
