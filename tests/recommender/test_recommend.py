import numpy as np
import pandas as pd
import pytest

import boxkernels as bk
from boxkernels.recommender import Recommender, UnknownIdError

ALL = 10**9


def everything(model, where, **options):
    return set(model.recommend("user1", where, k=ALL, exclude_seen=False, **options)["item"])


def test_lists_match_a_full_sort_of_the_exposed_boxes(model, films, tagged):
    found = model.recommend("user7", 'comedy and not (romance or "film noir")')
    user = bk.Box(model.user_boxes[model.users.get_loc("user7")])
    comedy, romance, noir = (
        bk.Box(model.attribute_boxes[model.attributes.get_loc(name)])
        for name in ("comedy", "romance", "film noir")
    )
    scores = bk.score(user & comedy & ~(romance | noir), model.item_boxes, **model.temperatures)
    seen = set(films.interactions.query("user == 'user7'")["item"])
    allowed = ~model.items.isin(seen | tagged["romance"] | tagged["film noir"])
    expected = pd.Series(scores.numpy(), model.items)[allowed].nlargest(10)
    assert list(found.columns) == ["user", "rank", "item", "score"]
    assert found["rank"].tolist() == list(range(1, 11))
    assert found["item"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["score"], expected, rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_several_users_get_what_each_would_alone(model):
    users = ["user9", "user2", "user9"]
    alone = [model.recommend(user, "action and not horror") for user in users]
    together = model.recommend(users, "action and not horror")
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True), rtol=1e-3)


def test_seen_items_are_dropped_by_default(model, films):
    assert model.recommend(model.users).merge(films.interactions).empty
    assert not model.recommend(model.users, exclude_seen=False).merge(films.interactions).empty


@pytest.mark.parametrize("user", ["user1", None])
def test_candidates_and_exclude_leave_a_short_list(model, user):
    first, second, third = model.recommend(user, k=3)["item"]
    found = model.recommend(user, candidates={third, second, first}, exclude=second)
    assert found["item"].tolist() == [first, third]
    assert found["rank"].tolist() == [1, 2]


@pytest.mark.parametrize("users", ["user1", None, ["user1", "user2"]])
@pytest.mark.parametrize(
    "options", [{"k": 0}, {"candidates": []}, {"where": "comedy and not comedy", "explain": True}]
)
def test_empty_results_keep_their_columns(model, users, options):
    found = model.recommend(users, **options)
    assert found.empty
    assert list(found.columns[:4]) == ["user", "rank", "item", "score"]


def test_no_users_no_rows(model):
    assert model.recommend([], "comedy").empty


def test_only_known_facts_rule_items_out(model, tagged):
    items, comedy, romance = set(model.items), tagged["comedy"], tagged["romance"]
    assert everything(model, "comedy") == items
    assert everything(model, "comedy and not romance") == items - romance
    assert everything(model, "not (comedy and romance)") == items - (comedy & romance)
    assert everything(model, "not comedy or action") == items
    # A comedy would have to be both a horror film and not one.
    assert everything(model, "not comedy or (horror and not horror)") == items - comedy


def test_strict_trusts_the_tags_and_ranks_by_the_user(model, tagged):
    where = "(comedy or action) and not romance"
    matching = (tagged["comedy"] | tagged["action"]) - tagged["romance"]
    assert everything(model, where, strict=True) == matching
    strict = model.recommend("user1", where, strict=True)
    assert strict.equals(model.recommend("user1", candidates=matching))


@pytest.mark.parametrize("user", ["user1", None])
def test_a_tautology_changes_nothing(model, user):
    assert model.recommend(user, "comedy or not comedy").equals(model.recommend(user))


def test_no_user(model, films, tagged):
    counts = films.interactions["item"].value_counts()
    popular = model.recommend(None)
    assert popular["user"].isna().all()
    assert counts[popular["item"]].tolist() == counts.head(10).tolist()
    assert len(set(model.recommend(None, "horror")["item"]) & tagged["horror"]) >= 7


def test_explain(model, tagged):
    found = model.recommend("user1", "comedy and not romance", k=ALL, explain=True)
    known = found["item"].isin(tagged["comedy"])
    assert found["source(comedy)"].tolist() == np.where(known, "known", "inferred").tolist()
    assert (found.loc[known, "P(comedy)"] == 1).all()
    romance = model.attribute_boxes[model.attributes.get_loc("romance")]
    items = model.item_boxes[model.items.get_indexer(found["item"])]
    expected = bk.score(romance, items, **model.temperatures)
    np.testing.assert_allclose(found["P(romance)"], expected, rtol=1e-4)

    strict = model.recommend("user1", "not romance", strict=True, explain=True)
    assert set(zip(strict["source(romance)"], strict["P(romance)"], strict=True)) == {("known", 0)}


def test_similar_items_are_symmetric_and_leave_out_the_item(model):
    first, second = model.items[:2]
    found = model.similar_items([first, second], k=ALL).set_index(["similar_to", "item"])["score"]
    assert len(found) == 2 * (len(model.items) - 1)
    assert (first, first) not in found
    assert found[first, second] == pytest.approx(found[second, first], rel=1e-3)


def test_a_new_user_gets_their_taste_and_changes_nothing(model, tagged):
    before = model.item_boxes, model.user_boxes
    for genre in ("horror", "romance"):
        liked = sorted(tagged[genre])[::10]
        found = set(model.recommend_for_new_user(liked, "not action")["item"])
        assert len(found & tagged[genre]) >= 6
        assert not found & (set(liked) | tagged["action"])
    assert model.item_boxes.equal(before[0])
    assert model.user_boxes.equal(before[1])
    with pytest.raises(ValueError, match="no items"):
        model.recommend_for_new_user([])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"users": ["user1", "zz", "yy"]}, UnknownIdError, "unknown user 'zz', 'yy'"),
        ({"where": "Comdy"}, UnknownIdError, "attribute 'Comdy'; did you mean 'comedy'"),
        ({"where": "noir"}, UnknownIdError, "did you mean 'film noir'"),
        ({"exclude": ["zz"]}, UnknownIdError, "unknown item 'zz'"),
        ({"users": True}, TypeError, "strings or integers"),
        ({"where": 5}, TypeError, "where must be text"),
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"k": 2.5}, TypeError, "k must be an integer"),
    ],
)
def test_bad_arguments(model, arguments, error, message):
    with pytest.raises(error, match=message):
        model.recommend(**{"users": "user1", **arguments})


def test_unfitted():
    with pytest.raises(RuntimeError, match="not fitted"):
        Recommender().recommend("user1")
