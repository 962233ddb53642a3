import math
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boxkernels.recommender import Recommender
from boxkernels.recommender.base import storage
from boxkernels.structured import Expansion, ItemBased, ModelFileError, StructuredCF, Subprofiles

TINY = pd.DataFrame(
    {"user": [1, 1, 2, 2, 3], "item": ["a", "b", "a", "c", "b"], "rating": [3, 4, 4, 1, 3]}
)


@pytest.fixture(scope="module")
def boxes(ratings):
    return Recommender(dim=4, epochs=1).fit(ratings, progress=False)


@pytest.mark.parametrize(
    "arguments",
    [
        {"users": "usr1"},
        {"users": 1.5},
        {"users": "user1", "k": -1},
        {"users": None, "candidates": ["?"]},
        {"users": pd.DataFrame()},
    ],
)
def test_errors_are_the_recommenders(model, boxes, arguments):
    with pytest.raises((ValueError, TypeError)) as theirs:
        boxes.recommend(**arguments)
    with pytest.raises(theirs.type) as ours:
        model.recommend(**arguments)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize("users", [None, [], "user2", ["user2", "user1", "user2"]])
@pytest.mark.parametrize("k", [0, 1000])
@pytest.mark.parametrize("exclude_seen", [False, True])
def test_lists_hold_the_same_items_as_the_recommenders(model, boxes, users, k, exclude_seen):
    options = {
        "k": k,
        "candidates": model.items[:90],
        "exclude": model.items[:5],
        "exclude_seen": exclude_seen,
    }
    ours, theirs = (m.recommend(users, **options) for m in (model, boxes))
    assert_frame_equal(ours[["user", "rank"]], theirs[["user", "rank"]])
    assert sorted(ours["item"]) == sorted(theirs["item"])


def test_a_new_user_is_like_an_old_one(model, ratings):
    liked = ratings[ratings["user"] == "user1"].set_index("item")["rating"].to_dict()
    new, old = model.recommend_for_new_user(liked), model.recommend("user1")
    assert_frame_equal(new.drop(columns="user"), old.drop(columns="user"))
    assert_frame_equal(
        model.recommend_for_new_user(list(liked)),
        model.recommend_for_new_user(dict.fromkeys(liked, 2)),
    )


def test_a_series_of_ratings_is_not_taken_for_items(ratings):
    model = StructuredCF().fit(table := ratings.assign(item=ratings["item"].factorize()[0]))
    for ambiguous in (pd.Series({1: 5, 2: 4}), table[:9].set_index("item")["rating"]):
        with pytest.raises(TypeError, match="to_dict"):
            model.recommend_for_new_user(ambiguous)
    assert len(model.recommend_for_new_user(table["item"][3:9])) == 10


def test_the_rating_column_in_another_case(model, ratings):
    other = StructuredCF().fit(ratings.rename(columns={"rating": "Rating"}))
    assert_frame_equal(other.recommend("user1"), model.recommend("user1"))


def test_rows_may_move_repeat_and_have_other_names(model, ratings):
    halves = [ratings.assign(rating=ratings["rating"] + change) for change in (-1, 1)]
    messy = pd.concat(halves).sample(frac=1, random_state=0).set_axis(["u", "i", "r"], axis=1)
    other = StructuredCF().fit(messy, user_column="u", item_column="i", rating_column="r")
    assert_frame_equal(other.recommend(other.users), model.recommend(model.users))


@pytest.mark.parametrize("builder", [None, ItemBased(), Expansion(), Subprofiles()], ids=repr)
@pytest.mark.parametrize("rating", [[0, 0, 4, 1, 3], [1e15, 1e-30, 1, 1, 1]])
def test_extreme_ratings(builder, rating):
    result = (
        StructuredCF(builder).fit(TINY.assign(rating=rating)).recommend([1, 2, 3], explain=True)
    )
    assert len(result) == 4
    assert result["score"].between(0, 1.001e15).all()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TINY.assign(rating=[1, -2, 1, 1, 1]), {}, "-2.0 at index 1"),
        (TINY.assign(rating=[1, 1, None, 1, 1]), {}, "nan at index 2"),
        (TINY.assign(rating="good"), {}, "must be numbers"),
        (TINY, {"rating_column": "stars"}, "exactly one column 'stars'"),
        (TINY, {"rating_column": None}, "ratings that differ"),
        (TINY[:0], {}, "ratings has no rows"),
    ],
)
def test_bad_tables_leave_the_last_fit(table, options, message):
    model = StructuredCF(similarity="pearson").fit(TINY)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(table, **options)
    assert len(model.recommend(1)) == 1


@pytest.mark.parametrize(
    "builder", [None, Expansion(2, "or", "mean"), Subprofiles(inner_p=math.inf)], ids=repr
)
def test_save_and_load(ratings, builder, tmp_path):
    model = StructuredCF(builder, neighbours=30).fit(ratings)
    model.recommend(model.users, k=1, explain=True)  # Using it must not reorder its neighbours.
    model.save(tmp_path / "model")
    loaded, fresh = (
        StructuredCF.load(tmp_path / "model"),
        StructuredCF(builder, neighbours=30).fit(ratings),
    )
    assert (loaded.builder, loaded.neighbours) == (model.builder, 30)
    assert_frame_equal(loaded.recommend(loaded.users), fresh.recommend(fresh.users))
    with pytest.raises(ModelFileError, match="holds a 'structured' model"):
        Recommender.load(tmp_path / "model")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda contents: contents.arrays["neighbour_items"].fill(0),
        lambda contents: contents.arrays["ratings"].fill(1e31),
        lambda contents: contents.settings["profile_options"].update(p=10**400),
    ],
)
def test_damage_that_fuzzing_found(model, spoil, tmp_path):
    model.save(path := tmp_path / "model")
    spoil(contents := storage.read(path))
    storage.write(path, contents)
    with pytest.raises(ModelFileError, match="damaged"):
        StructuredCF.load(path)


def test_format_1_still_opens():
    model = StructuredCF.load(Path(__file__).parent / "fixtures" / "format_1.cf")
    assert model.builder == Expansion(1)
    # The cosines of b with a, and of a with c, are 12/25 and 4/5. c is a's synonym, and a is b's.
    assert model.recommend(3)["score"].tolist() == pytest.approx([1, 0.8])
