"""`update` and `remove`, for every kind of model."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boxkernels.data import generate_films, split_interactions
from boxkernels.recommender import Recommender, UnknownIdError
from boxkernels.recommender.base import neighbours, storage
from boxkernels.recommender.queries.tags import TagModel
from boxkernels.structured import StructuredCF, Subprofiles

KINDS = {
    "least squares": functools.partial(Recommender, dim=16),
    "joint": functools.partial(Recommender, method="geometric", dim=16),
    "structured": StructuredCF,
}


def likes(users, items, **more):
    return pd.DataFrame({"user": users, "item": items, **more})


def saved(model, path):
    model.save(path / "model")
    return (path / "model").read_bytes()


@pytest.fixture(autouse=True)
def small_catalogues_count_as_large(monkeypatch):
    """Or an update would find every item's neighbours again."""
    monkeypatch.setattr(neighbours, "_BLOCK_CELLS", 8)


@pytest.fixture
def own(any_model):
    return copy.copy(any_model)


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_ranks_nearly_as_well_as_a_refit(kind):
    train, test = split_interactions(generate_films(600).interactions)
    random = np.random.default_rng(0)
    newcomers = random.permutation(train["user"].unique())[:60]
    late = train["user"].isin(newcomers) | (random.random(len(train)) < 0.05)
    refit = KINDS[kind]().fit(train, progress=False)
    model = KINDS[kind]().fit(train[~late], progress=False).update(train[late])
    assert model.users.equals(refit.users)
    assert model.recommend(model.users).merge(train).empty
    ours, theirs = (m.evaluate(test).loc["model", "ndcg"] for m in (model, refit))
    assert ours >= 0.95 * theirs
    new = model.evaluate(test[test["user"].isin(newcomers)])["ndcg"]
    assert new["model"] > 2 * new["popularity"]


def test_a_new_item_reaches_people_like_its_fans(own, films, tagged):
    is_horror = films.interactions["item"].isin(tagged["horror"])
    by_taste = is_horror.groupby(films.interactions["user"]).mean().sort_values().index
    own.update(likes(by_taste[-40::2], "new"))
    ranks = own.recommend(own.users, k=len(own.items)).query("item == 'new'").set_index("user")
    assert ranks["rank"][by_taste[-39::2]].median() < ranks["rank"][by_taste[:20]].median() / 3


def test_an_item_with_only_tags_can_be_recommended(own):
    own.update(attributes=pd.DataFrame({"attribute": ["horror", "gore"], "item": "new"}))
    assert own.recommend("user1", "gore and horror", strict=True)["item"].tolist() == ["new"]
    assert "new" in set(own.recommend("user1", "horror", k=999)["item"])
    assert "new" not in set(own.recommend("user1", "not horror", k=999)["item"])


def test_an_item_with_only_tags_goes_where_its_tags_do(either, tagged):
    tags = pd.DataFrame({"attribute": ["horror"], "item": "new"})
    similar = copy.copy(either).update(attributes=tags).similar_items("new")
    assert similar["item"].isin(tagged["horror"]).mean() >= 0.7


def test_rows_that_are_known_change_nothing(any_model, own, films):
    own.update(films.interactions[:99], films.attributes[:9]).update(films.interactions[:0])
    assert_frame_equal(own.recommend(own.users), any_model.recommend(own.users), rtol=1e-2)


def test_a_loaded_model_updates_as_the_original_does(own, tmp_path):
    own.update(likes("first", own.items[:9])).save(tmp_path / "model")
    loaded, rows = type(own).load(tmp_path / "model"), likes("second", [*own.items[:9], "new"])
    assert saved(loaded.update(rows), tmp_path) == saved(own.update(rows), tmp_path)


def test_a_removed_user_is_gone_from_the_file(own, tmp_path):
    before = len(own.recommend(own.users, k=999))
    own.update(likes("Private Person", ["rare", "rarer", own.items[0]]))
    assert b"Private Person" in saved(own, tmp_path)
    assert b"Private Person" not in saved(own.remove(users="Private Person"), tmp_path)
    arrays, rare = storage.read(tmp_path / "model").arrays, own.items.get_loc("rare")
    assert rare not in arrays["user_items"]
    assert (arrays.get("neighbour_items", np.zeros(0)) == rare).sum() <= 1  # Its own row's.
    assert len(own.recommend(own.users, k=999, exclude=["rare", "rarer"])) == before
    with pytest.raises(UnknownIdError):
        own.recommend("Private Person")


def test_removing_items_likes_and_tags(own, films):
    best = own.recommend("user1")["item"]
    like, tag = films.interactions[:1], films.attributes[:1]
    own.remove(items=best[0], interactions=like, attributes=tag).remove(attributes="film noir")
    everything = set(own.recommend(like["user"], k=999)["item"])
    assert best[0] not in everything
    assert like["item"][0] in everything
    assert len(set(own.recommend("user1")["item"]) & set(best)) >= 6
    assert own.recommend(None, tag["attribute"][0], candidates=tag["item"], strict=True).empty
    assert "film noir" not in own.attributes


def test_a_user_goes_with_their_last_like(own, films):
    own.remove(interactions=films.interactions.query("user == 'user7'"))
    own.remove(users=["user7", "user8"], on_unknown="skip")
    assert len(own.users) == 198


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(likes(["a", None], "x")), "no 'user' at index 1"),
        (lambda m: m.update(likes("a", ["x"], w=2), weight_column="w"), "without weights"),
        (lambda m: m.update(None, likes(1, [1], attribute="comedy;horror")), "--split ';'"),
        (lambda m: m.remove(users=["user1", "nobody"]), "unknown user 'nobody'"),
        (lambda m: m.remove(users=m.users), "every interaction"),
        (lambda m: m.remove(users={"user1": ["x"]}), "not a dict"),
    ],
)
def test_a_refused_change_leaves_the_model(own, change, message, tmp_path):
    before = saved(own, tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        change(own)
    assert saved(own, tmp_path) == before


def test_an_update_that_is_interrupted_at_its_end_leaves_the_model(model, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = saved(model, tmp_path)
    monkeypatch.setattr(TagModel, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.update(likes(model.users, model.items[0]))
    assert saved(model, tmp_path) == before


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("error")
def test_a_model_can_grow_from_one_row_and_shrink_again(kind, tmp_path):
    model = KINDS[kind]().fit(likes([1], [1]), progress=False)
    model.update(likes([2, 2, 3], [1, 2, 3]), pd.DataFrame({"attribute": "a", "item": [2, 4]}))
    assert set(model.recommend(1, "a", strict=True)["item"]) == {2, 4}
    with pytest.raises(UnknownIdError, match="did you mean 2"):
        model.update(likes(["2"], [1]))
    model.remove(users=[1, 2], items=2, attributes="a").save(tmp_path / "model")
    found = type(model).load(tmp_path / "model").recommend(3)
    assert set(found["item"]) == {1, 4}
    assert found["score"].between(0, 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_weight_replaces_the_old_one(kind, films):
    table = films.interactions.assign(stars=3)
    model = KINDS[kind]().fit(table, weight_column="stars", progress=False)
    with pytest.raises(ValueError, match="'stars'"):
        model.update(films.interactions[:1])
    item = model.recommend(None)["item"][0]
    model.update(table[table["item"] == item].assign(stars=-1))
    assert model.recommend(None, candidates=item)["score"].tolist() == [0]


def test_a_new_item_joins_a_cluster(films):
    model = StructuredCF(Subprofiles(clusters=1)).fit(films.interactions)
    model.update(likes("user1", ["new"]))
    assert len(model.profile("user1").clauses) == 1


def test_small_updates_add_up_until_an_item_is_fitted_again(model):
    own, item, moved = copy.copy(model), model.recommend(None)["item"][0], []
    for number in range(40):
        before, at = own.item_boxes, own.items.get_loc(item)
        moved.append(not own.update(likes([number], item)).item_boxes[at].equal(before[at]))
    assert not moved[0]
    assert 1 <= sum(moved) <= 4


def test_tags_are_inferred_after_an_update_as_after_a_fit(model, films):
    is_late = films.attributes["attribute"] == "action"
    updated = Recommender().fit(films.interactions, films.attributes[~is_late])
    updated.update(attributes=films.attributes[is_late])
    for where in ("action", "horror"):
        ours, theirs = (
            m.recommend(None, where, k=999, tag_coverage=0.8, min_probability=0).set_index("item")
            for m in (updated, model)
        )
        assert (ours["probability"] - theirs["probability"]).abs().mean() < 0.01


def test_items_that_a_change_does_not_touch_keep_their_neighbours(structured, films):
    own, gone = copy.copy(structured), structured.items[5]
    own.update(attributes=pd.DataFrame({"attribute": "a", "item": ["A", "The Middle One"]}))
    others = structured.items.drop(gone)
    assert_frame_equal(
        own.remove(items=gone).similar_items(others, k=5, candidates=others),
        structured.similar_items(others, k=5, candidates=others),
    )
