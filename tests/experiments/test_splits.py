import dataclasses
import itertools
import os

import numpy as np
import pytest

from boxkernels import data
from boxkernels.experiments import LASTFM, MOVIELENS_1M, Matrices, Protocol, make_split
from boxkernels.experiments.selection import Validation
from boxkernels.experiments.splits import DIFFERENCE, INTERSECTION, SIMPLE
from boxkernels.recommender.base.item_sets import ItemSets

FOLDER = os.environ.get("BOXKERNELS_DATA")


def pairs(sets):
    return set(zip(sets.rows().tolist(), sets.items.tolist(), strict=True))


def rows(queries):
    return sorted(map(tuple, np.column_stack(queries).tolist()))


def test_no_held_out_pair_reaches_training_or_validation(split, protocol):
    validation = Validation.carve(split.train, protocol, 0).split
    for kind in ("users", "attributes"):
        full, held_out, fitted, validated = (
            pairs(getattr(part, kind))
            for part in (split.full, split.held_out, validation.train, validation.held_out)
        )
        assert min(map(len, (held_out, fitted, validated))) > 0
        assert held_out | fitted | validated == full
        assert len(held_out) + len(fitted) + len(validated) == len(full)
        assert pairs(getattr(split.train, kind)) == full - held_out
    for users, wanted, _, targets in split.queries.values():
        assert split.held_out.users.contains(users, targets).all()
        assert all(split.held_out.attributes.contains(column, targets).all() for column in wanted.T)


def test_algorithm_2_as_printed(split, protocol):
    tags = [set(split.full.attributes[a]) for a in range(len(split.full.attributes))]
    hidden, everything = pairs(split.held_out.attributes), set(range(split.full.num_items))

    def meaningful(first, second):
        return (
            protocol.epsilon < len(first & second) < protocol.alpha * min(len(first), len(second))
        )

    both, but = [], []
    for (user, item), (a, b) in itertools.product(
        pairs(split.held_out.users), itertools.permutations(range(len(tags)), 2)
    ):
        if (a, item) in hidden and (b, item) in hidden and a < b and meaningful(tags[a], tags[b]):
            both.append((user, a, b, item))
        if (
            (a, item) in hidden
            and item not in tags[b]
            and meaningful(tags[a], everything - tags[b])
        ):
            but.append((user, a, b, item))
    assert min(len(both), len(but)) > 10
    assert rows(split.queries[INTERSECTION]) == sorted(both)
    assert rows(split.queries[DIFFERENCE]) == sorted(but)


def test_algorithm_1_draws_with_the_printed_probabilities():
    liked, tagged = np.array([[1, 1, 1], [1, 0, 0], [1, 1, 0]]), np.array([[1, 1, 0], [0, 0, 1]])
    matrices = Matrices(*(ItemSets.from_pairs(*m.nonzero(), m.shape) for m in (liked, tagged)))
    item_given_tag, user_given_item = tagged * liked.sum(0), liked * liked.sum(1)[:, None]
    expected = np.einsum(
        "a,am,um->uam",
        tagged.sum(1) / tagged.sum(),
        item_given_tag / item_given_tag.sum(1)[:, None],
        user_given_item / user_given_item.sum(0),
    )
    counts = np.zeros_like(expected)
    for seed in range(2000):
        counts[rows(make_split(matrices, Protocol(1), seed).queries[SIMPLE])[0]] += 1
    np.testing.assert_allclose(counts / 2000, expected, atol=0.025)


def test_seeds_and_pools(split, protocol):
    again, other = (make_split(split.full, protocol, seed).queries[SIMPLE] for seed in (0, 1))
    assert rows(split.queries[SIMPLE]) == rows(again) != rows(other)
    uniform, printed = (
        len(
            make_split(
                split.full, dataclasses.replace(protocol, **change), 0
            ).held_out.attributes.items
        )
        for change in ({"pool_by": "uniform"}, {"pool": None})
    )
    assert len(split.held_out.attributes.items) <= uniform == protocol.pool < printed


@pytest.mark.skipif(not FOLDER, reason="BOXKERNELS_DATA names no data folder")
@pytest.mark.parametrize(
    ("load", "protocol", "counts"),
    [
        (data.paper_movielens_1m, MOVIELENS_1M, (36_655, 1_545)),
        (data.paper_lastfm, LASTFM, (8_857, 4_240)),
    ],
)
def test_splits_come_near_table_1(load, protocol, counts):
    dataset = load(FOLDER)
    held_out = make_split(
        Matrices.from_tables(dataset.interactions, dataset.attributes), protocol, 0
    ).held_out
    assert (len(held_out.users.items), len(held_out.attributes.items)) == pytest.approx(
        counts, rel=0.06
    )
