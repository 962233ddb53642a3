"""The box paper's method."""

import numpy as np
import pandas as pd
import pytest

import boxkernels as bk
from boxkernels.recommender import Recommender

ALL = 10**9


def everything(model, where, **options):
    return set(model.recommend("user1", where, k=ALL, exclude_seen=False, **options)["item"])


def test_lists_match_a_full_sort_of_the_exposed_boxes(geometric, films, tagged):
    found = geometric.recommend("user7", 'comedy and not (romance or "film noir")')
    user = bk.Box(geometric.user_boxes[geometric.users.get_loc("user7")])
    comedy, romance, noir = (
        bk.Box(geometric.attribute_boxes[geometric.attributes.get_loc(name)])
        for name in ("comedy", "romance", "film noir")
    )
    scores = bk.score(
        user & comedy & ~(romance | noir), geometric.item_boxes, **geometric.temperatures
    )
    seen = set(films.interactions.query("user == 'user7'")["item"])
    allowed = ~geometric.items.isin(seen | tagged["romance"] | tagged["film noir"])
    expected = pd.Series(scores.numpy(), geometric.items)[allowed].nlargest(10)
    assert list(found.columns) == ["user", "rank", "item", "score"]
    assert found["rank"].tolist() == list(range(1, 11))
    assert found["item"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["score"], expected, rtol=1e-3)


def test_only_known_facts_rule_items_out(geometric, tagged):
    items, comedy, romance = set(geometric.items), tagged["comedy"], tagged["romance"]
    assert everything(geometric, "comedy") == items
    assert everything(geometric, "comedy and not romance") == items - romance
    assert everything(geometric, "not (comedy and romance)") == items - (comedy & romance)
    assert everything(geometric, "not comedy or action") == items
    # A comedy would have to be both a horror film and not one.
    assert everything(geometric, "not comedy or (horror and not horror)") == items - comedy


@pytest.mark.parametrize("user", ["user1", None])
def test_a_tautology_changes_nothing(geometric, user):
    assert geometric.recommend(user, "comedy or not comedy").equals(geometric.recommend(user))


def test_explain(geometric, tagged):
    found = geometric.recommend("user1", "comedy and not romance", k=ALL, explain=True)
    known = found["item"].isin(tagged["comedy"])
    assert found["source(comedy)"].tolist() == np.where(known, "known", "inferred").tolist()
    assert (found.loc[known, "P(comedy)"] == 1).all()
    romance = geometric.attribute_boxes[geometric.attributes.get_loc("romance")]
    items = geometric.item_boxes[geometric.items.get_indexer(found["item"])]
    expected = bk.score(romance, items, **geometric.temperatures)
    np.testing.assert_allclose(found["P(romance)"], expected, rtol=1e-4)

    strict = geometric.recommend("user1", "not romance", strict=True, explain=True)
    assert set(zip(strict["source(romance)"], strict["P(romance)"], strict=True)) == {("known", 0)}


def test_long_queries_need_strict():
    names = [f"a{number}" for number in range(17)]
    table = pd.DataFrame({"user": "u", "attribute": names, "item": names})
    model = Recommender(method="geometric", dim=2, epochs=1).fit(table, table, progress=False)
    with pytest.raises(ValueError, match=r"17 attributes; the limit .* is 16"):
        model.recommend(None, " or ".join(names))
    assert len(model.recommend(None, " or ".join(names), strict=True)) == 10


def test_it_has_no_probabilities(geometric):
    with pytest.raises(ValueError, match="no tag_coverage"):
        geometric.recommend("user1", "comedy", tag_coverage=0.5)
