"""Real catalogues, and thinned or cut copies of them, each split into training and test likes.

Gowalla is from Cho, Myers and Leskovec (2011), in the split of Wang et al. (2019) that LightGCN
ships. CiteULike-a is from Wang, Chen and Li (2013). `boxkernels.data` credits the others.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from boxkernels import data

TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Users and items are numbered from 0, and each has a like in `train`."""

    train: csr_array
    test: csr_array
    tags: pd.DataFrame  # attribute, item

    @classmethod
    def of(cls, likes: pd.DataFrame, tags: pd.DataFrame | None = None) -> "Catalogue":
        """Holds out the rows marked in a column `test`, or else a random fifth."""
        if "test" not in likes:
            likes = likes.assign(test=np.random.default_rng(0).random(len(likes)) < TEST_SHARE)
        users, items = (pd.Index(np.unique(likes.loc[~likes["test"], c])) for c in ("user", "item"))
        rows, columns = (
            users.get_indexer(pd.Index(likes["user"])),
            items.get_indexer(pd.Index(likes["item"])),
        )
        known, is_test = (rows >= 0) & (columns >= 0), likes["test"].to_numpy()

        def matrix(kept: NDArray[np.bool_]) -> csr_array:
            entries = np.ones(kept.sum(), np.float32), (rows[kept], columns[kept])
            return csr_array(entries, (len(users), len(items)))

        tags = pd.DataFrame(columns=["attribute", "item"]) if tags is None else tags
        tags = tags.assign(item=items.get_indexer(pd.Index(tags["item"])))
        return cls(matrix(known & ~is_test), matrix(known & is_test), tags[tags["item"] >= 0])

    @property
    def interactions(self) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(("user", "item"), self.train.nonzero(), strict=True)))


def catalogues(folder: Path | None) -> dict[str, Callable[[], Catalogue]]:
    """Without a folder, only a generated one."""
    if folder is None:
        return {"Generated films": lambda: _whole(data.generate_films(missing_tags=0))}
    movies = functools.cache(lambda: data.load_movielens_1m(folder))
    gowalla = functools.cache(lambda: _gowalla(folder / "gowalla"))

    def check_ins() -> pd.DataFrame:
        return gowalla().drop(columns="test")

    return {
        "MovieLens-100K": lambda: _whole(data.load_movielens_100k(folder)),
        "MovieLens-1M": lambda: _whole(movies()),
        "MovieLens-1M, a tenth of the likes": lambda: Catalogue.of(
            _thinned(movies().interactions, 0.1)
        ),
        "Last-FM": lambda: Catalogue.of(data.load_lastfm(folder).interactions),
        "CiteULike-a": lambda: Catalogue.of(_citeulike(folder / "citeulike-a")),
        "CiteULike-a, a quarter of the likes": lambda: Catalogue.of(
            _thinned(_citeulike(folder / "citeulike-a"), 0.25)
        ),
        "Gowalla": lambda: Catalogue.of(gowalla()),
        "Gowalla, a fifth of the likes": lambda: Catalogue.of(_thinned(check_ins(), 0.2)),
        "Gowalla, the top 8,000 items": lambda: Catalogue.of(_most_liked(check_ins(), 8_000)),
    }


def _whole(dataset: data.Dataset) -> Catalogue:
    return Catalogue.of(dataset.interactions, dataset.attributes)


def _thinned(likes: pd.DataFrame, share: float) -> pd.DataFrame:
    return likes[np.random.default_rng(1).random(len(likes)) < share]


def _most_liked(likes: pd.DataFrame, items: int) -> pd.DataFrame:
    return likes[likes["item"].isin(likes["item"].value_counts().index[:items])]


def _gowalla(folder: Path) -> pd.DataFrame:
    """A line is a user and then their items."""
    rows = [
        (user, item, part == "test")
        for part in ("train", "test")
        for user, *items in _numbers(folder / f"{part}.txt")
        for item in items
    ]
    return pd.DataFrame(rows, columns=["user", "item", "test"])


def _citeulike(folder: Path) -> pd.DataFrame:
    """A line is a count and then a user's items."""
    lines = enumerate(_numbers(folder / "users.dat"))
    rows = [(user, item) for user, (_, *items) in lines for item in items]
    return pd.DataFrame(rows, columns=["user", "item"])


def _numbers(path: Path) -> list[list[int]]:
    return [[*map(int, line.split())] for line in path.read_text("ascii").splitlines()]
