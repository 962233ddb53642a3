"""Genres of MovieLens-20M's movies, from Wikidata (Google LLC; CC BY 4.0)."""

import pandas as pd

from boxkernels.data._files import Folder, Source, locate, read_table
from boxkernels.data.dataset import Dataset, distinct_attributes

GENRE2MOVIES = Source(
    "genre2movies",
    ("genre2movies.csv",),
    "https://raw.githubusercontent.com/google-research-datasets/genre2movies/"
    "25df1ec3919dd246dac2cfd3e0662437eff039b9/genre2movies.csv",
    None,  # None is published; the commit in the address fixes the content.
)


def load_genre2movies(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """Attributes only: there are no interactions, and a movie's id is its title.

    `with_genre2movies` joins them to a MovieLens data set.
    """
    path = locate(GENRE2MOVIES, folder, cache) / "genre2movies.csv"
    pairs = read_table(path, {0: ("attribute", str), 1: ("item", str)}, skiprows=1)
    titles = pairs["item"].unique()
    return Dataset(
        pd.DataFrame(columns=["user", "item"]),
        distinct_attributes(pairs),
        pd.DataFrame({"item": titles, "title": titles}),
    )
