"""The defaults must beat popularity, keep to constraints and infer missing tags."""

import os

import pytest

from boxkernels import data
from boxkernels.recommender import Recommender

FOLDER = os.environ.get("BOXKERNELS_DATA")
NEEDS_DATA = pytest.mark.skipif(not FOLDER, reason="BOXKERNELS_DATA names no data folder")


@pytest.mark.parametrize(
    ("load", "gain", "precision"),
    [
        pytest.param(lambda: data.generate_films(150, missing_tags=0), 3, 0.9, id="4,000 rows"),
        pytest.param(lambda: data.paper_lastfm(FOLDER), 2, 0.6, id="Last-FM", marks=NEEDS_DATA),
        pytest.param(
            lambda: data.paper_movielens_1m(FOLDER), 1.5, 0.8, id="MovieLens-1M", marks=NEEDS_DATA
        ),
    ],
)
@pytest.mark.parametrize("method", ["calibrated", "geometric"])
def test_defaults(load, gain, precision, method):
    dataset = load()
    held_out = dataset.interactions.groupby("user").sample(1, random_state=0)[["user", "item"]]
    train = dataset.interactions.drop(held_out.index)
    tags = dataset.attributes.sample(frac=0.8, random_state=0)
    model = Recommender(method=method).fit(train, tags, progress=False)

    hits = len(model.recommend(model.users).merge(held_out))
    seen = train.groupby("user")["item"].agg(list)
    popular_hits = sum(
        item in model.recommend(None, exclude=seen[user])["item"].tolist()
        for user, item in held_out.itertuples(index=False)
        if user in seen
    )
    assert hits > gain * popular_hits

    attribute = tags["attribute"].mode()[0]
    truly, known = (
        table.loc[table["attribute"] == attribute, "item"] for table in (dataset.attributes, tags)
    )
    found = model.recommend(model.users, f'"{attribute}"')["item"]
    assert found.isin(truly).mean() > precision
    options = {"tag_coverage": 0.8} if method == "calibrated" else {}
    untagged = model.recommend(None, f'"{attribute}"', exclude=known, **options)["item"]
    assert untagged.isin(truly).mean() >= 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 8},
        {"dim": 16},
        {"dim": 32, "epochs": 10},
        {"dim": 64, "epochs": 10},
        {"learning_rate": 0.02},
    ],
    ids=str,
)
def test_smaller_fits_leave_the_plateau_of_popularity(settings):
    films = data.generate_films()
    likes = films.interactions.sample(frac=1, random_state=0)
    model = Recommender(method="geometric", **settings).fit(
        likes[1000:], films.attributes, validation=likes[:1000], progress=False
    )
    assert model.history["validation_ndcg"].max() > 0.33  # Popularity has 0.19.
