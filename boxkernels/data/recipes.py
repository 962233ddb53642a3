"""The filters and joins that give the box paper's Table 1."""

import pandas as pd

from boxkernels.data._files import Folder
from boxkernels.data.dataset import Dataset, distinct_attributes
from boxkernels.data.genre2movies import load_genre2movies
from boxkernels.data.lastfm import load_lastfm
from boxkernels.data.movielens import load_movielens_1m

MIN_ITEMS_PER_ATTRIBUTE = 20
MIN_LISTENS = 6


def paper_movielens_1m(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """Every rating, with 57 genres from genre2movies. `folder` is the parent of both data sets."""
    return with_genre2movies(load_movielens_1m(folder, cache=cache), folder, cache=cache)


def with_genre2movies(movies: Dataset, folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """The rated movies, with genre2movies's common genres as attributes, joined on the title."""
    genres = load_genre2movies(folder, cache=cache).attributes.rename(columns={"item": "title"})
    attributes = distinct_attributes(genres.merge(movies.items, on="title"))
    return _restrict(movies.interactions, attributes, movies.items)


def paper_lastfm(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """1,872 users, 2,417 artists and 490 tags."""
    raw = load_lastfm(folder, cache=cache)
    listens = raw.interactions
    # One pass on the raw counts, unlike a k-core.
    keep = (_occurrences(listens["user"]) >= MIN_LISTENS) & (
        _occurrences(listens["item"]) >= MIN_LISTENS
    )
    return _restrict(listens[keep], raw.attributes, raw.items)


def _restrict(interactions: pd.DataFrame, attributes: pd.DataFrame, items: pd.DataFrame) -> Dataset:
    """Keep the items that have interactions, and the attributes common among them."""
    used = interactions["item"].unique()
    attributes = attributes[attributes["item"].isin(used)]
    common = attributes[_occurrences(attributes["attribute"]) >= MIN_ITEMS_PER_ATTRIBUTE]
    tables = (interactions, common, items[items["item"].isin(used)])
    return Dataset(*(table.reset_index(drop=True) for table in tables))


def _occurrences(column: "pd.Series[int]") -> "pd.Series[int]":
    return column.map(column.value_counts())
