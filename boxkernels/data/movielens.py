"""MovieLens ratings and genres (GroupLens; Harper and Konstan, 2015).

GroupLens allows research use and forbids redistribution; each archive's README has the terms.
"""

import pandas as pd

from boxkernels.data._files import Folder, Source, locate, read_table
from boxkernels.data.dataset import Dataset, distinct_attributes

MOVIELENS_100K = Source(
    "ml-100k",
    ("u.data", "u.item", "u.genre"),
    "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
    "md5:0e33842e24a9c977be4e0107933c0723",
)
MOVIELENS_1M = Source(
    "ml-1m",
    ("ratings.dat", "movies.dat"),
    "https://files.grouplens.org/datasets/movielens/ml-1m.zip",
    "md5:c4d9eecfca2ab87c1945afe126590906",
)
MOVIELENS_20M = Source(
    "ml-20m",
    ("ratings.csv", "movies.csv"),
    "https://files.grouplens.org/datasets/movielens/ml-20m.zip",
    "md5:cd245b17a1ae2cc31bb14903e1204af3",
)

_RATINGS = {0: ("user", int), 1: ("item", int), 2: ("rating", float)}
_TITLES = {0: ("item", int), 1: ("title", str)}
_MOVIES = _TITLES | {2: ("genres", str)}
_NO_GENRE = ("unknown", "(no genres listed)")


def load_movielens_100k(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """100,000 ratings, in the order of `u.data`, which defines the publisher's five folds."""
    found = locate(MOVIELENS_100K, folder, cache)
    genres = read_table(found / "u.genre", {0: ("genre", str)}, sep="|")["genre"]
    flags = {position: (genre, int) for position, genre in enumerate(genres, start=5)}
    movies = read_table(found / "u.item", _TITLES | flags, sep="|", encoding="latin-1")
    pairs = movies.melt("item", list(genres), var_name="attribute", value_name="flag")
    ratings = read_table(found / "u.data", _RATINGS, sep="\t")
    return _dataset(ratings, pairs[pairs["flag"] == 1], movies)


def load_movielens_1m(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """1,000,209 ratings, with MovieLens's own 18 genres as attributes."""
    found = locate(MOVIELENS_1M, folder, cache)
    # The C parser takes only one-character separators, so "::" reads as an empty column.
    every_other = {2 * position: column for position, column in _RATINGS.items()}
    ratings = read_table(found / "ratings.dat", every_other, sep=":")
    movies = read_table(
        found / "movies.dat", _MOVIES, sep="::", engine="python", encoding="latin-1"
    )
    return _dataset(ratings, _listed_genres(movies), movies)


def load_movielens_20m(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """20,000,263 ratings, with MovieLens's own genres as attributes. The download is 200 MB."""
    found = locate(MOVIELENS_20M, folder, cache)
    ratings = read_table(found / "ratings.csv", _RATINGS, skiprows=1)
    movies = read_table(found / "movies.csv", _MOVIES, skiprows=1)
    return _dataset(ratings, _listed_genres(movies), movies)


def _listed_genres(movies: pd.DataFrame) -> pd.DataFrame:
    return movies.assign(attribute=movies["genres"].str.split("|")).explode("attribute")


def _dataset(ratings: pd.DataFrame, genres: pd.DataFrame, movies: pd.DataFrame) -> Dataset:
    known = genres[~genres["attribute"].isin(_NO_GENRE)]
    return Dataset(ratings, distinct_attributes(known), movies[["item", "title"]])
