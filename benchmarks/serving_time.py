"""What a recommender in service needs: updates against refits, ratings as weights, the growth of
`StructuredCF.fit`, and reading tables against pandas."""

import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from catalogues import catalogues
from options import catalogue_parser
from reporting import format_seconds, print_table, save_results

from boxkernels import data
from boxkernels.recommender import Recommender
from boxkernels.recommender.settings import Settings
from boxkernels.structured import Or, StructuredCF

Row = dict[str, Any]
Clock = Callable[[], float]

UPDATED = {
    "MovieLens-1M": ("Recommender()", "StructuredCF()"),
    "Gowalla": ("Recommender()", "StructuredCF()"),
    "MovieLens-100K": ('Recommender(method="geometric")',),
}
JUDGED_USERS = 3_000


def seconds(clock: Clock, work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def update_against_refit(name: str, title: str, make: Any, catalogue: Any, clock: Clock) -> Row:
    """A tenth of the users, and 5% of the other likes, arrive after the fit."""
    likes, random = catalogue.interactions, np.random.default_rng(0)
    is_new = random.random(catalogue.train.shape[0]) < 0.1
    late = is_new[likes["user"]] | (random.random(len(likes)) < 0.05)
    test = pd.DataFrame(dict(zip(("user", "item"), catalogue.test.nonzero(), strict=True)))
    test = test[test["user"].isin(random.permutation(len(is_new))[:JUDGED_USERS])]
    refit, model = make(), make().fit(likes[~late], progress=False)
    refitting = seconds(clock, lambda: refit.fit(likes, progress=False))
    updating = seconds(clock, lambda: copy.copy(model).update(likes[late]), 2)
    model.update(likes[late])
    row = {"Data": name, "Model": title, "Refit": refitting, "Update": updating}
    row["Time, of a refit's"] = f"{updating / refitting:.2f}"
    for column, rows in (("NDCG@10", test), ("New users'", test[is_new[test["user"]]])):
        ours, theirs = (m.evaluate(rows).loc["model", "ndcg"] for m in (model, refit))
        row[column] = f"{ours:.3f} / {theirs:.3f} = {ours / theirs:.3f}"
    return row


def weights_on_ratings(ratings: pd.DataFrame, make: Any) -> list[Row]:
    """How often the top 10 holds the held-out items that were rated highest, and lowest."""
    test = np.random.default_rng(0).random(len(ratings)) < 0.2
    train, held_out = ratings[~test], ratings[test]
    ways = {
        "Every row is a like": (train, None),
        "The rating": (train, "rating"),
        "The rating less 2.5": (train.assign(rating=train["rating"] - 2.5), "rating"),
    }
    rows = []
    for title, (table, column) in ways.items():
        model = make().fit(table, weight_column=column, progress=False)
        row: Row = {"Weight": title}
        for name, stars in (("5", [5]), ("4 or 5", [4, 5]), ("1 or 2", [1, 2])):
            rated = held_out.loc[held_out["rating"].isin(stars), ["user", "item"]]
            row[f"NDCG@10, rated {name}"] = f"{model.evaluate(rated).loc['model', 'ndcg']:.3f}"
        rows.append(row)
    return rows


def chains(items: int) -> pd.DataFrame:
    """Each user has three items in a row, so each item has four neighbours."""
    users = np.repeat(np.arange(items), 3)
    return pd.DataFrame({"user": users, "item": (users + np.tile([0, 1, 2], items)) % items})


def structured_growth(divisor: int, clock: Clock) -> list[Row]:
    def fitting(table: pd.DataFrame) -> Callable[[], object]:
        return lambda: StructuredCF().fit(table, progress=False)

    def one_user(items: int) -> Callable[[], object]:
        return fitting(pd.DataFrame({"user": 0, "item": np.arange(items)}))

    def profile(items: int) -> Callable[[], object]:
        model = StructuredCF().fit(chains(items), progress=False)
        return partial(model.recommend_for_profile, Or(*range(0, items, 33)), explain=True)

    cases = {
        "Fit, items with four neighbours each": (lambda n: fitting(chains(n)), 1_000_000),
        "Fit, the items of one user": (one_user, 40_000),
        "A profile of 3% of the items": (profile, 100_000),
    }
    rows = []
    for title, (prepare, items) in cases.items():
        size = items // divisor
        tenth, whole = (seconds(clock, prepare(n), 3) for n in (size // 10, size))
        times = {"A tenth": tenth, "All": whole, "Ratio": f"{whole / tenth:.1f}×"}
        rows.append({"Task": title, "Items": f"{size:,}"} | times)
    return rows


def reading(ratings: pd.DataFrame, clock: Clock) -> list[Row]:
    as_text = partial(pd.read_csv, dtype=str, na_filter=False)
    likes = ratings[["user", "item"]]
    named = likes.astype(str).radd(["user ", "item "])
    files: dict[str, tuple[pd.DataFrame, Callable[[Path], object]]] = {
        "likes.csv": (likes, as_text),
        "named.csv": (named, as_text),
        "ratings.csv": (ratings, as_text),
        "ratings.csv.gz": (ratings, as_text),
        "likes.parquet": (likes, pd.read_parquet),
        "named.parquet": (named, pd.read_parquet),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (table, plain) in files.items():
            path = Path(folder, name)
            (table.to_parquet if path.suffix == ".parquet" else table.to_csv)(path, index=False)
            ours = seconds(clock, partial(data.read_columns, path, ["user", "item"]), 3)
            theirs = seconds(clock, partial(plain, path), 3)
            speed = f"{theirs / ours:.2f}×"
            rows.append({"File": name, "read_columns": ours, "pandas": theirs, "Speed": speed})
    return rows


def main() -> None:
    parser = catalogue_parser(__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    parser.add_argument("--parts", nargs="+", choices=("update", "weights", "growth", "reading"))
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    folder = None if options.quick else options.data
    boxes = partial(Recommender, device=options.device, dim=8 if options.quick else Settings.dim)
    models = {
        "Recommender()": boxes,
        'Recommender(method="geometric")': partial(boxes, method="geometric"),
        "StructuredCF()": StructuredCF,
    }
    if folder:
        ratings = data.load_movielens_1m(folder).interactions
    else:
        likes = data.generate_films().interactions.apply(lambda column: column.factorize()[0])
        ratings = likes.assign(rating=likes.index % 5 + 1)

    def updates() -> list[Row]:
        return [
            update_against_refit(name, title, models[title], load(), clock)
            for name, load in catalogues(folder).items()
            if name in (options.only or (UPDATED if folder else [name]))
            for title in UPDATED.get(name, models)
        ]

    parts: dict[str, tuple[str, Callable[[], list[Row]]]] = {
        "update": ("An update, against a refit", updates),
        "weights": ("Ratings as weights", partial(weights_on_ratings, ratings, boxes)),
        "growth": ("StructuredCF", partial(structured_growth, 100 if options.quick else 1, clock)),
        "reading": (f"Reading {len(ratings):,} rows", partial(reading, ratings, clock)),
    }
    results = {}
    for name in options.parts or parts:
        title, measure = parts[name]
        results[name] = measure()
        shown = [
            {key: format_seconds(v) if isinstance(v, float) else v for key, v in row.items()}
            for row in results[name]
        ]
        print_table(title, shown)
    is_partial = bool(options.parts or options.only or options.cpu_time or not folder)
    save_results("serving_time", results, options, partial=is_partial)


if __name__ == "__main__":
    main()
