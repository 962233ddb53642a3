import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

from boxkernels.recommender.base import neighbours as similarity
from boxkernels.structured import (
    And,
    Expansion,
    Flat,
    Item,
    ItemBased,
    Not,
    Or,
    StructuredCF,
    Subprofiles,
    clustering,
    layers,
)

EVERYTHING = {"k": 10**6, "exclude_seen": False}
BUILDERS = [
    *[Flat(p) for p in (1, 2, 3.5, 90, math.inf)],
    Expansion(3),
    Expansion(3, "or"),
    Expansion(0),
    Expansion(2, only_below="median"),
    Subprofiles(clusters=6),
    Subprofiles("attributes", "x-means", outer_p=math.inf, inner_p=3),
]


def scores(result):
    return result.set_index("item")["score"].sort_index()


def similarities(model):
    return pd.DataFrame(model._fitted._known.similarities.toarray(), model.items, model.items)


@pytest.mark.parametrize("neighbours", [4, 10**6])
@pytest.mark.parametrize("builder", BUILDERS, ids=repr)
def test_matrix_products_match_the_written_out_profile(
    films, ratings, builder, neighbours, monkeypatch
):
    monkeypatch.setattr(layers, "_BLOCK_CELLS", 1)
    model = StructuredCF(builder, neighbours=neighbours).fit(ratings, films.attributes)
    users = model.users[:4]
    for user, result in model.recommend(users, **EVERYTHING).groupby("user"):
        written = model.recommend_for_profile(model.profile(user), **EVERYTHING)
        np.testing.assert_allclose(scores(result), scores(written), atol=2e-6)


@pytest.mark.parametrize("kind", ["cosine", "pearson"])
@pytest.mark.parametrize("offset", [0, -1, 0.1])
def test_similarities_match_pandas(ratings, kind, offset, monkeypatch):
    monkeypatch.setattr(similarity, "_BLOCK_CELLS", 10_000)
    ratings = ratings.assign(rating=ratings["rating"] + offset)
    model = StructuredCF(similarity=kind, neighbours=10**6).fit(ratings)
    table = ratings.pivot_table("rating", "user", "item")[model.items]
    units = table.fillna(0) / np.sqrt((table**2).sum())
    expected = (table.corr() if kind == "pearson" else units.T @ units).fillna(0).to_numpy().clip(0)
    np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(similarities(model), expected, atol=1e-5)


def test_a_walk_matches_its_formula(ratings, monkeypatch):
    monkeypatch.setattr(similarity, "_BLOCK_CELLS", 10_000)
    model = StructuredCF(neighbours=10**6).fit(ratings)
    table = ratings.pivot_table("rating", "user", "item")[model.items].fillna(0).to_numpy()
    totals = table.sum(0)
    excess = (
        table.T @ (table / table.sum(1, keepdims=True))
        - 0.9 * np.outer(totals, totals) / totals.sum()
    )
    walks = excess.clip(0) / np.outer(totals**0.8, totals**0.1)
    np.fill_diagonal(walks, 0)
    expected = walks / (walks + walks.max(1).mean()) + np.eye(len(walks))
    np.testing.assert_allclose(similarities(model), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "axis"), [("cosine", 0), ("walk", 1)])
def test_each_item_keeps_its_nearest(ratings, kind, axis):
    few, every = (
        np.moveaxis(
            similarities(StructuredCF(similarity=kind, neighbours=n).fit(ratings)).to_numpy(),
            axis,
            0,
        )
        for n in (5, 10**6)
    )
    np.testing.assert_array_equal(np.sort(few, 0)[-6:], np.sort(every, 0)[-6:])
    assert (few > 0).sum(0).max() == 6


def test_item_based_predicts_ratings(ratings):
    model = StructuredCF(ItemBased()).fit(ratings)
    own = ratings[ratings["user"] == "user1"].set_index("item")["rating"]
    weights = similarities(model).loc[own.index]
    expected = (own @ weights / weights.sum()).fillna(0).sort_index()
    np.testing.assert_allclose(scores(model.recommend("user1", **EVERYTHING)), expected, atol=3e-5)


@pytest.mark.parametrize("average", ["mean", "median"])
def test_expansion(ratings, average):
    model = StructuredCF(Expansion(2, only_below=average), similarity="cosine").fit(ratings)
    counts, table = ratings["user"].value_counts(), similarities(model)
    for user, count in counts.items():
        profile = model.profile(user)
        assert (type(profile), profile.p, len(profile.clauses)) == (And, 1, count)
        assert {len(c.clauses) for c in profile.clauses} == {
            3 if count < counts.agg(average) else 1
        }
    clause = profile.clauses[0]
    rated, *synonyms = clause.items()
    assert (type(clause), clause.p) == (Or, math.inf)
    assert clause.weight == ratings.set_index(["user", "item"])["rating"][user, rated]
    assert table[rated][synonyms].tolist() == table[rated].drop(rated).nlargest(2).tolist()


def test_subprofiles_follow_the_attributes(ratings):
    items = ratings["item"].unique()
    kinds = pd.Series(np.arange(len(items)) % 3, items)
    tags = pd.DataFrame({"attribute": kinds.to_numpy(), "item": items})
    profile = StructuredCF(Subprofiles("attributes")).fit(ratings, tags).profile("user1")
    assert sorted(kinds[list(c.items())].unique().tolist() for c in profile.clauses) == [
        [0],
        [1],
        [2],
    ]


def test_x_means_finds_the_number_of_clusters():
    rng = np.random.default_rng(0)
    truth = np.arange(500) % 5
    points = csr_array(
        (rng.normal(0, 10, (5, 8))[truth] + rng.normal(size=(500, 8))).astype(np.float32)
    )
    found = clustering.x_means(points, 50, 0)
    assert len(set(found)) == len(set(zip(found, truth, strict=True))) == 5
    assert len(set(clustering.x_means(points, 3, 0))) == 3


def test_a_profile_of_ones_own(model):
    a, b, c = (similarities(model).loc[item] for item in model.items[:3])
    first, second, third = model.items[:3]
    profile = And(Or(first, Item(second, 3), p=2, weight=2), Not(third), p=math.inf)
    expected = 1 - np.maximum(2 * (1 - np.sqrt((a**2 + 9 * b**2) / 10)), c) / 2
    result = model.recommend_for_profile(profile, **EVERYTHING)
    np.testing.assert_allclose(scores(result), expected.sort_index(), atol=1e-6)
    assert not model.recommend_for_profile(profile, k=10**6)["item"].isin(model.items[:3]).any()


def test_explanations(model, ratings):
    best = model.recommend("user1", k=1, explain=True).iloc[0]
    own = ratings[ratings["user"] == "user1"].set_index("item")["rating"]
    earned = (own * similarities(model).loc[own.index, best["item"]]).sort_values(ascending=False)
    table = model.explain("user1", best["item"])
    np.testing.assert_allclose(table["share"], earned / earned.sum(), atol=1e-6)
    assert (
        best["because"] == ", ".join(earned.index[:3]) == ", ".join(map(str, table["clause"][:3]))
    )


@pytest.mark.parametrize(
    "make",
    [
        Or,
        lambda: Or("a", p=0),
        lambda: Item("a", -1),
        lambda: Not(1.5),
        lambda: Expansion(outer="xor"),
        lambda: Subprofiles(clusters=0),
        lambda: StructuredCF(Flat),
        lambda: StructuredCF(similarity="jaccard"),
    ],
)
def test_bad_settings(make):
    with pytest.raises((ValueError, TypeError), match=r"must be|needs"):
        make()


def test_item_based_ties_are_exact(ratings):
    model = StructuredCF(ItemBased(), neighbours=5).fit(ratings)
    found = model.recommend(model.users)["score"]
    assert found[found > 4.9999].unique().tolist() == [5]
    with pytest.raises(ValueError, match="ratings that differ"):
        model.fit(ratings, rating_column=None)


def test_a_huge_rating_leaves_other_correlations_alone(ratings):
    outlier = pd.DataFrame({"user": ["new"], "item": ["new"], "rating": [1e9]})
    plain, other = (
        similarities(StructuredCF(similarity="pearson").fit(table))
        for table in (ratings, pd.concat([ratings, outlier]))
    )
    np.testing.assert_array_equal(plain, other.loc[plain.index, plain.columns])


def test_a_profile_without_weights_scores_nothing(model):
    profile = And(Item(model.items[0], 0), p=1)
    assert not model.recommend_for_profile(profile)["score"].any()


@pytest.mark.parametrize("p", [1, 2.5, 300, math.inf])
@pytest.mark.parametrize("kind", [Or, And])
def test_a_long_written_profile_scores_as_its_formula_does(ratings, kind, p):
    model = StructuredCF(neighbours=3).fit(ratings)
    weights = np.random.default_rng(0).random(300) * (np.arange(300) >= 20)
    clauses = [
        Not(item, weight=weight) if at % 7 == 0 else Item(item, weight)
        for at, (item, weight) in enumerate(zip(model.items[:300], weights, strict=True))
    ]
    profile, table = kind(*clauses, Or(*model.items[:40]), p=p), similarities(model)
    found = model.recommend_for_profile(profile, k=999, exclude_seen=False).set_index("item")
    expected = profile.value(lambda item: torch.tensor(table.loc[item, found.index].to_numpy()))
    np.testing.assert_allclose(found["score"], expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["cosine", "pearson"])
def test_a_very_busy_user_is_sampled(kind, monkeypatch):
    monkeypatch.setattr(similarity, "_MOST_COMPARED", 20)
    busy = pd.DataFrame({"user": np.repeat([1, 2], 200), "item": [*range(200)] * 2})
    model = StructuredCF(similarity=kind).fit(busy.assign(rating=busy["user"]))
    assert (similarities(model) > 0).sum(axis=0).max() < 80
