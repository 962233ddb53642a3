"""The default method's answers obey the query, and say how surely."""

import numpy as np
import pandas as pd
import pytest

from boxkernels.data import generate_films
from boxkernels.recommender import Recommender
from boxkernels.recommender.queries import constraint

EVERY_ITEM = {"k": 10**9, "exclude_seen": False}
QUERIES = {
    "comedy and not romance": lambda p: p["comedy"] * (1 - p["romance"]),
    "horror or action": lambda p: 1 - (1 - p["horror"]) * (1 - p["action"]),
    "comedy and horror or comedy and not horror": lambda p: p["comedy"],
}


def genres(missing_tags):
    tags = generate_films(missing_tags=missing_tags).attributes
    return pd.crosstab(tags["item"], tags["attribute"]).astype(float)


def fit(missing_tags, **settings):
    films = generate_films(missing_tags=missing_tags)
    return Recommender(**settings).fit(films.interactions, films.attributes, progress=False)


@pytest.fixture(
    scope="module",
    params=[{}, {"negatives": 8, "dim": 16, "epochs": 8}],
    ids=["least squares", "joint"],
)
def half_tagged(request):
    return fit(0.5, **request.param)


@pytest.mark.parametrize("where", QUERIES)
def test_on_a_complete_table_exactly_the_matching_items_come_back(where):
    model, matches = fit(0), QUERIES[where](genres(0))
    for user in ("user1", None):
        found = model.recommend(user, where, **EVERY_ITEM)
        assert set(found["item"]) == set(matches.index[matches == 1])


@pytest.mark.parametrize("where", QUERIES)
@pytest.mark.parametrize("user", ["user3", None])
def test_order_score_probability_and_explanation_agree(half_tagged, user, where):
    found = half_tagged.recommend(
        user, where, tag_coverage=0.5, min_probability=0.05, explain=True, **EVERY_ITEM
    )
    liking = half_tagged.recommend(user, **EVERY_ITEM).set_index("item")["score"]
    chances = found.filter(like="P(").rename(columns=lambda name: name[2:-1])
    assert found["score"].is_monotonic_decreasing
    assert found["probability"].between(0.05, 0.9).any()
    assert found["probability"].min() >= 0.05
    np.testing.assert_allclose(found["probability"], QUERIES[where](chances), atol=1e-5)
    np.testing.assert_allclose(
        found["score"], liking[found["item"]] * found["probability"].to_numpy(), rtol=2e-3
    )


def test_a_known_tag_is_certain(model, tagged):
    options = {"tag_coverage": 0.8, "min_probability": 0, "explain": True, **EVERY_ITEM}
    found = model.recommend("user1", "comedy", **options)
    known = found["item"].isin(tagged["comedy"])
    assert len(found) == len(model.items)
    assert (found["source(comedy)"] == "known").equals(known.rename("source(comedy)"))
    assert ((found["probability"] == 1) == known).all()
    others = model.recommend("user1", "not comedy", **options)
    assert set(others["item"]) == set(model.items) - tagged["comedy"]
    strict = model.recommend("user1", "not comedy", strict=True, explain=True)
    assert set(zip(strict["source(comedy)"], strict["P(comedy)"], strict=True)) == {("known", 0)}


def test_inferred_probabilities_come_true_as_often_as_they_say(half_tagged):
    truth, options = genres(0), {"tag_coverage": 0.5, "min_probability": 0, **EVERY_ITEM}
    rows = pd.concat(
        half_tagged.recommend(None, f'"{name}"', **options).assign(
            true=lambda f, name=name: f["item"].map(truth[name])
        )
        for name in truth
    ).query("probability < 1")
    bins = rows.groupby(pd.cut(rows["probability"], [0, 0.5, 1]), observed=True)
    assert (bins.size() > 100).sum() == 2
    np.testing.assert_allclose(bins["probability"].mean(), bins["true"].mean(), atol=0.1)


def test_a_random_tag_is_not_inferred(films):
    items = films.interactions["item"].drop_duplicates()
    tags = pd.DataFrame({"attribute": "lucky", "item": items.sample(frac=0.2, random_state=0)})
    model = Recommender().fit(films.interactions, tags, progress=False)
    found = model.recommend(None, "lucky", tag_coverage=0.8, **EVERY_ITEM)
    assert set(found["item"]) == set(tags["item"])


@pytest.mark.parametrize("user", ["user1", None])
def test_a_tautology_changes_nothing(model, user):
    found = model.recommend(user, "comedy or not comedy")
    assert (found.pop("probability") == 1).all()
    assert found.equals(model.recommend(user))


def test_a_long_blocklist(films, monkeypatch):
    monkeypatch.setattr(constraint, "_BATCH_CELLS", 30_000)
    items = films.interactions["item"].drop_duplicates().tolist()
    tags = pd.DataFrame({"attribute": [f"t{number}" for number in range(200)], "item": items[:200]})
    model = Recommender(dim=8).fit(films.interactions, tags, progress=False)
    found = model.recommend("user1", f"not ({' or '.join(tags['attribute'])})", **EVERY_ITEM)
    assert set(found["item"]) == set(items[200:])
