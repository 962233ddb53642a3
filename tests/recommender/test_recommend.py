"""What `recommend` does under either method."""

import pandas as pd
import pytest

from boxkernels.data import generate_films
from boxkernels.recommender import Recommender, UnknownIdError

ALL = 10**9


@pytest.mark.filterwarnings("error")
def test_several_users_get_what_each_would_alone(either):
    users = ["user9", "user2", "user9"]
    alone = [either.recommend(user, "action and not horror") for user in users]
    together = either.recommend(users, "action and not horror")
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True), rtol=1e-3, atol=0)


def test_seen_items_are_dropped_by_default(either, films):
    assert either.recommend(either.users).merge(films.interactions).empty
    assert not either.recommend(either.users, exclude_seen=False).merge(films.interactions).empty


@pytest.mark.parametrize("user", ["user1", None])
def test_candidates_and_exclude_leave_a_short_list(either, user):
    first, second, third = either.recommend(user, k=3)["item"]
    found = either.recommend(user, candidates={third, second, first}, exclude=second)
    assert found["item"].tolist() == [first, third]
    assert found["rank"].tolist() == [1, 2]


@pytest.mark.parametrize("users", ["user1", None, ["user1", "user2"]])
@pytest.mark.parametrize(
    "options", [{"k": 0}, {"candidates": []}, {"where": "comedy and not comedy", "explain": True}]
)
def test_empty_results_keep_their_columns(either, users, options):
    found = either.recommend(users, **options)
    assert found.empty
    assert list(found.columns[:4]) == ["user", "rank", "item", "score"]


def test_no_users_no_rows(either):
    assert either.recommend([], "comedy").empty


def test_strict_trusts_the_tags_and_ranks_by_the_user(either, tagged):
    where = "(comedy or action) and not romance"
    matching = (tagged["comedy"] | tagged["action"]) - tagged["romance"]
    every = either.recommend("user1", where, k=ALL, exclude_seen=False, strict=True)
    assert set(every["item"]) == matching
    strict = either.recommend("user1", where, strict=True)
    plain = either.recommend("user1", candidates=matching)
    assert strict[plain.columns].equals(plain)


def test_no_user(either, films, tagged):
    counts = films.interactions["item"].value_counts()
    popular = either.recommend(None)
    assert popular["user"].isna().all()
    assert counts[popular["item"]].tolist() == counts.head(10).tolist()
    assert len(set(either.recommend(None, "horror")["item"]) & tagged["horror"]) >= 7


def test_similar_items_are_symmetric_and_leave_out_the_item(either):
    first, second = either.items[:2]
    found = either.similar_items([first, second], k=ALL).set_index(["similar_to", "item"])["score"]
    assert len(found) == 2 * (len(either.items) - 1)
    assert (first, first) not in found
    assert found[first, second] == pytest.approx(found[second, first], rel=1e-3)


def test_a_new_user_gets_their_taste_and_changes_nothing(either, tagged):
    truth = generate_films(missing_tags=0).attributes
    before = either.item_boxes, either.user_boxes
    for genre in ("horror", "romance"):
        liked = sorted(tagged[genre])[::10]
        found = set(either.recommend_for_new_user(liked, "not action")["item"])
        assert len(found & set(truth.loc[truth["attribute"] == genre, "item"])) >= 7
        assert not found & (set(liked) | tagged["action"])
    assert either.item_boxes.equal(before[0])
    assert either.user_boxes.equal(before[1])
    with pytest.raises(ValueError, match="no items"):
        either.recommend_for_new_user([])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"users": ["user1", "zz", "yy"]}, UnknownIdError, "unknown user 'zz', 'yy'"),
        ({"where": "Comdy"}, UnknownIdError, "attribute 'Comdy'; did you mean 'comedy'"),
        ({"where": "noir"}, UnknownIdError, "did you mean 'film noir'"),
        ({"candidates": ["zz"]}, UnknownIdError, "unknown item 'zz'"),
        ({"users": True}, TypeError, "strings or integers"),
        ({"where": 5}, TypeError, "where must be text"),
        ({"tag_coverage": 0}, ValueError, "tag_coverage"),
        ({"tag_coverage": 70}, ValueError, "tag_coverage"),
        ({"tag_coverage": 0.5, "strict": True}, ValueError, "tag_coverage"),
        ({"min_probability": 2}, ValueError, "min_probability"),
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"k": 2.5}, TypeError, "k must be an integer"),
    ],
)
def test_bad_arguments(either, arguments, error, message):
    with pytest.raises(error, match=message):
        either.recommend(**{"users": "user1", **arguments})


def test_unfitted():
    with pytest.raises(RuntimeError, match="not fitted"):
        Recommender().recommend("user1")
