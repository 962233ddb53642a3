"""Run the structured CF poster's experiment: five folds, and every way to build a profile."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from boxkernels._extras import import_extra
from boxkernels._ops.options import check_count
from boxkernels.experiments.ledger import Ledger
from boxkernels.experiments.presentation import bar_chart, markdown, write_sections
from boxkernels.experiments.retrieval_metrics import retrieval_metrics
from boxkernels.recommender.base.files import FilePath
from boxkernels.recommender.base.fingerprint import fingerprint
from boxkernels.structured import Expansion, ItemBased, StructuredCF, Subprofiles
from boxkernels.structured.builders import Builder

FOLDS = 5
_EVERY_ITEM = 2**31
_POPULARITY, _DEFAULT = "Popularity", "StructuredCF()"

# The poster's three tables. Its X-means figures are not printed.
TABLES: dict[str, dict[str, Builder]] = {
    "Profile expansion": {
        "Baseline": ItemBased(),
        **{f"S = {count}, and(1), or(∞)": Expansion(count) for count in (1, 2, 5, 10)},
        "S = 5, or(∞), and(1)": Expansion(5, outer="or"),
    },
    "Dynamic expansion": {
        f"S = 10, below the {average}": Expansion(10, only_below=average)
        for average in ("median", "mean")
    },
    "Subprofiles": {
        f"{method.capitalize()}, {by}, or({p}), or(2)": Subprofiles(by, method, outer_p=p)
        for method in ("k-means", "x-means")
        for by in ("attributes", "similarities")
        for p in (1, 2)
    },
}


def poster_model(builder: Builder) -> StructuredCF:
    return StructuredCF(builder, similarity="pearson", neighbours=_EVERY_ITEM)


def fold(ratings: pd.DataFrame, number: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows. On MovieLens-100K these are the publisher's u1 to u5."""
    tested = np.arange(len(ratings)) * FOLDS // len(ratings) == number
    return ratings[~tested], ratings[tested]


def run_poster(
    ratings: pd.DataFrame,
    attributes: pd.DataFrame,
    folder: FilePath,
    *,
    folds: int = FOLDS,
    progress: bool = True,
) -> pd.DataFrame:
    """Write tables and a chart to `folder`, going on from whatever an earlier run left there.

    Returns:
        A row for each method and fold.
    """
    if check_count("folds", folds, 1) > FOLDS:
        raise ValueError(f"there are only {FOLDS} folds")
    import_extra("matplotlib", "experiments")
    tables = ratings[["user", "item", "rating"]], attributes[["attribute", "item"]]
    hashes = (pd.util.hash_pandas_object(table, index=False).to_numpy() for table in tables)
    ledger = Ledger(folder, {"data": fingerprint(*hashes)})
    models = {
        name: poster_model(builder) for table in TABLES.values() for name, builder in table.items()
    }
    models |= {_POPULARITY: StructuredCF(), _DEFAULT: StructuredCF()}

    def measure(name: str, number: int) -> Callable[[], dict[str, float]]:
        return lambda: _measure(
            models[name], name == _POPULARITY, attributes, *fold(ratings, number)
        )

    jobs = tqdm(list(itertools.product(models, range(folds))), unit="fit", disable=not progress)
    table = pd.DataFrame(
        {"method": name, "fold": number + 1}
        | ledger.recall(f"{name}, fold {number + 1}", measure(name, number))
        for name, number in jobs
    )
    table.to_csv(ledger.folder / "results.csv", index=False, encoding="utf-8-sig")
    by_method = table.drop(columns="fold").groupby("method", sort=False)
    means = by_method.mean().map("{:.3f}".format)
    sections = {
        title: markdown(means.loc[[*rows, _POPULARITY, _DEFAULT]]) for title, rows in TABLES.items()
    }
    write_sections(
        ledger.folder / "report.md", f"Structured collaborative filtering, {folds} folds", sections
    )
    bar_chart(
        ledger.folder / "precision.png",
        {name: by_method[name] for name in ("P@10", "NDCG@50")},
        "mean over folds",
    )
    return table


def _measure(
    model: StructuredCF,
    by_popularity: bool,
    attributes: pd.DataFrame,
    train: pd.DataFrame,
    test: pd.DataFrame,
) -> dict[str, float]:
    """The candidates are the items that anyone rated in the test fold, less the user's own."""
    model.fit(train, attributes)
    users = model.users.intersection(test["user"].unique().tolist())
    options: dict[str, Any] = {
        "candidates": model.items.intersection(test["item"].unique().tolist()),
        "k": _EVERY_ITEM,
    }
    if not by_popularity:
        return retrieval_metrics(model.recommend(users, **options), test)
    seen = train.groupby("user")["item"].unique()
    lists = [
        model.recommend(None, exclude=seen[user], **options).assign(user=user) for user in users
    ]
    return retrieval_metrics(pd.concat(lists), test)
