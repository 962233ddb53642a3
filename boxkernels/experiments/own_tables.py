"""How the recommenders do on someone's own likes, by the usual measures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boxkernels.experiments.presentation import markdown
from boxkernels.recommender.base.serving import ServingModel

_QUICK_ROWS = 50_000


def some_users(likes: pd.DataFrame) -> pd.DataFrame:
    """Few enough rows for a quick run."""
    codes, users = pd.factorize(likes["user"])
    kept = np.random.default_rng(0).random(len(users)) * len(likes) < _QUICK_ROWS
    return likes[kept[codes]]


def compare(
    models: Mapping[str, ServingModel[Any]], held_out: pd.DataFrame, **options: Any
) -> pd.DataFrame:
    """A row for each model, which must share their training data, and one for popularity."""
    found = {name: model.evaluate(held_out, **options) for name, model in models.items()}
    rows = {name: measures.loc["model"] for name, measures in found.items()}
    rows["Popularity"] = next(iter(found.values())).loc["popularity"]
    return pd.DataFrame(rows).T.astype({"users": int}).rename_axis("model")


def section(measures: pd.DataFrame, k: int) -> dict[str, str]:
    shown = measures.drop(columns="users").map("{:.3f}".format)
    heading = f"The top {k}, on the held-out likes of {measures['users'].iloc[0]:,} users"
    return {heading: markdown(shown.set_axis(["Recall", "NDCG", "Hit rate", "Coverage"], axis=1))}
