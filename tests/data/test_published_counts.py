import os

import pytest

from boxkernels import data

FOLDER = os.environ.get("BOXKERNELS_DATA")

pytestmark = pytest.mark.skipif(not FOLDER, reason="BOXKERNELS_DATA names no data folder")


@pytest.mark.parametrize(
    ("load", "users", "items", "interactions", "attributes", "attribute_pairs"),
    [
        (data.paper_movielens_1m, 6_040, 3_706, 1_000_209, 57, 11_818),
        (data.paper_lastfm, 1_872, 2_417, 69_354, 490, 38_613),
    ],
)
def test_table_1(load, users, items, interactions, attributes, attribute_pairs):
    dataset = load(FOLDER)
    assert dataset.interactions["user"].nunique() == users
    assert dataset.interactions["item"].nunique() == len(dataset.items) == items
    assert len(dataset.interactions) == interactions
    assert dataset.attributes["attribute"].nunique() == attributes
    assert len(dataset.attributes) == attribute_pairs


def test_movielens_100k():
    movies = data.load_movielens_100k(FOLDER)
    assert len(movies.interactions) == 100_000
    assert movies.interactions["user"].nunique() == 943
    assert len(movies.items) == 1_682


def test_genre2movies():
    assert len(data.load_genre2movies(FOLDER).attributes) == 83_669 - 26
