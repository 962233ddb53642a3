"""Time the recommender, from DataFrames to DataFrames, on MovieLens-1M."""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
import torch
from interactions import add_data_option, load_interactions
from options import common_parser
from reporting import format_seconds, print_table, save_results
from timing import Timer, Timing

from boxkernels.data import paper_movielens_1m
from boxkernels.experiments import MOVIELENS_1M, Matrices, Protocol, make_split
from boxkernels.experiments.box_models import train_recommender
from boxkernels.experiments.compositions import GEOMETRIC
from boxkernels.experiments.metrics import measure
from boxkernels.experiments.scorers import Run
from boxkernels.recommender import Recommender

WHERE, BROAD = "comedy and not romance", "not romance"
QUICK_ROWS = 20_000
UNION_NAMES, BLOCKED_NAMES = 12, 200

DEFAULT_FIT, JOINT_FIT = "fit", 'fit, method="geometric"'
ONE_USER, ALL_USERS = f"one user, `{WHERE}`", f"all users, `{WHERE}`"
ONE_BROAD, ALL_BROAD = f"one user, `{BROAD}`", f"all users, `{BROAD}`"
BLOCKLIST = f"one user, a new blocklist of {BLOCKED_NAMES} tags"
EVALUATE = "the box paper's three sets of queries"
TARGETS = {
    JOINT_FIT: 30.0, ONE_USER: 0.002, ONE_BROAD: 0.002, ALL_USERS: 1.0, ALL_BROAD: 1.0,
    BLOCKLIST: 0.02, EVALUATE: 20.0,
}  # fmt: skip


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


def with_rare_tags(attributes: pd.DataFrame) -> pd.DataFrame:
    """And a few hundred more, each on ten items, for a blocklist to choose among."""
    items = attributes["item"].sample(20 * BLOCKED_NAMES, replace=True, random_state=0)
    names = [f"rare{number // 10}" for number in range(len(items))]
    return pd.concat([attributes, pd.DataFrame({"attribute": names, "item": items})])


def time_lists(model: Recommender, timer: Timer) -> dict[str, Timing]:
    users, random = itertools.cycle(model.users.tolist()), np.random.default_rng(0)
    rare = model.attributes[model.attributes.str.startswith("rare")].to_numpy()
    union = " or ".join(
        f'"{name}"' for name in model.attributes.difference(rare.tolist())[:UNION_NAMES]
    )
    liked = model.items[:: len(model.items) // 20]

    def blocklist() -> str:
        return f"not ({' or '.join(random.permutation(rare)[:BLOCKED_NAMES])})"

    return timer.compare(
        {
            ONE_USER: lambda: model.recommend(next(users), WHERE),
            ONE_BROAD: lambda: model.recommend(next(users), BROAD),
            f"one user, any of {UNION_NAMES} genres": lambda: model.recommend(next(users), union),
            BLOCKLIST: lambda: model.recommend(next(users), blocklist()),
            "a new user": lambda: model.recommend_for_new_user(liked, WHERE),
            ALL_USERS: lambda: model.recommend(model.users, WHERE),
            ALL_BROAD: lambda: model.recommend(model.users, BROAD),
        }
    )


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
    epochs = 1 if options.quick else None
    model = Recommender(epochs=epochs, device=options.device)
    joint = Recommender(method="geometric", epochs=epochs, device=options.device)
    more_tags = with_rare_tags(attributes)
    timings = Timer(options.device, rounds=2, round_seconds=0.001).compare(
        {
            DEFAULT_FIT: lambda: model.fit(interactions, more_tags, progress=False),
            JOINT_FIT: lambda: joint.fit(interactions, attributes, progress=False),
        }
    )
    timings |= time_lists(model, timer)
    seconds = {name: timing.median for name, timing in timings.items()}
    seconds[EVALUATE] = time_evaluation(interactions, attributes, joint, options.quick)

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
        "Lists are the top 10.",
    )
    save_results(
        "recommender_time", {"data": source, "seconds": seconds, "timings": timings}, options
    )


if __name__ == "__main__":
    main()
