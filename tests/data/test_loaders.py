import pandas as pd
import pytest

from boxkernels import data

MOVIE_GENRES = [["Action", 1], ["Comedy", 1]]


def rows(table, *columns):
    assert list(table.columns) == list(columns)
    return table.to_numpy().tolist()


@pytest.mark.parametrize(
    ("load", "rating", "title", "attributes"),
    [
        (data.load_movielens_100k, 4, "Café (2001)", MOVIE_GENRES),
        (data.load_movielens_1m, 4, "Café: Two (2001)", [*MOVIE_GENRES, ["Drama", 2]]),
        (data.load_movielens_20m, 4.5, "Café, The (2001)", MOVIE_GENRES),
    ],
)
def test_movielens(folder, load, rating, title, attributes):
    movies = load(folder)
    assert rows(movies.interactions, "user", "item", "rating") == [[7, 2, rating], [5, 1, 3]]
    assert rows(movies.attributes, "attribute", "item") == attributes
    assert rows(movies.items, "item", "title") == [[1, title], [2, "NA"]]


def test_lastfm(folder):
    music = data.load_lastfm(folder)
    assert rows(music.interactions, "user", "item", "plays") == [[7, 2, 40], [5, 1, 30]]
    assert rows(music.attributes, "attribute", "item") == [["métal", 1], ["007", 2]]
    assert rows(music.items, "item", "name") == [[1, '"Odd" Zoë'], [2, "null"]]


def test_genre2movies(folder):
    genres = data.load_genre2movies(folder)
    assert rows(genres.interactions, "user", "item") == []
    assert rows(genres.attributes, "attribute", "item") == [["heist", "A, B"], ["noir", "NA"]]
    assert rows(genres.items, "item", "title") == [["A, B", "A, B"], ["NA", "NA"]]


def test_own_folder_may_have_any_name(folder):
    renamed = (folder / "ml-1m").rename(folder / "films")
    assert len(data.load_movielens_1m(str(renamed)).interactions) == 2


def test_missing_folder(folder):
    with pytest.raises(FileNotFoundError, match=r"ml-1m: .*nowhere is not a folder"):
        data.load_movielens_1m(folder / "nowhere")


def test_missing_file(folder):
    (folder / "ml-1m" / "movies.dat").unlink()
    with pytest.raises(FileNotFoundError, match=r"ml-1m lacks movies\.dat\."):
        data.load_movielens_1m(folder)


@pytest.mark.parametrize("content", ["", "<html>\n", "7::2::4::1\n5::", "a::b::c::d\n"])
def test_damaged_file(folder, content):
    (folder / "ml-1m" / "ratings.dat").write_text(content)
    with pytest.raises(ValueError, match=r"ratings\.dat is not in its publisher's format"):
        data.load_movielens_1m(folder)


def test_genres_need_twenty_rated_movies(folder):
    pairs = [f"common,Film {n}" for n in range(20)] + [f"rare,Film {n}" for n in range(1, 21)]
    (folder / "genre2movies" / "genre2movies.csv").write_text("\n".join(["genre,movie", *pairs]))
    movies = data.Dataset(
        pd.DataFrame({"user": 0, "item": range(20)}),
        pd.DataFrame(columns=["attribute", "item"]),
        pd.DataFrame({"item": range(21), "title": [f"Film {n}" for n in range(21)]}),
    )
    joined = data.with_genre2movies(movies, folder)
    assert rows(joined.attributes, "attribute", "item") == [["common", n] for n in range(20)]
    assert len(joined.items) == 20
