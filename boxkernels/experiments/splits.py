"""The box paper's Algorithms 1 and 2: held-out pairs, and the queries that they answer."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxkernels._ops.options import check_amount, check_choice, check_count
from boxkernels.experiments.matrices import Matrices
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets

QUERY_KINDS = SIMPLE, INTERSECTION, DIFFERENCE = "u∧a", "u∧a1∧a2", "u∧a1∧¬a2"
# Which of a target's pairs are put back into training, from the weakest test to the real one.
SPECTRUM = "both", "user pair", "tag", "neither"


@dataclass(frozen=True)
class Protocol:
    """How a split is drawn.

    Attributes:
        draws: How many (user, attribute, item) triples Algorithm 1 draws.
        pool: Draw only within this many attribute pairs. None gives the printed algorithm, which
            holds out most tags of the popular items.
        pool_by: "weight" picks the pool with Algorithm 1's own probabilities. "uniform" picks it
            evenly, and draws each of its pairs once before the others.
        alpha: A pair of attributes is trivial if it keeps this share of either one's items.
        epsilon: And it is not viable unless it keeps more than this many.
    """

    draws: int
    pool: int | None = None
    pool_by: Literal["weight", "uniform"] = "weight"
    alpha: float = 0.6
    epsilon: int = 10

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 1)
        check_count("epsilon", self.epsilon, 0)
        check_amount("alpha", self.alpha)
        if self.pool is not None:
            check_count("pool", self.pool, 1)
        check_choice("pool_by", self.pool_by, ("weight", "uniform"))

    @classmethod
    def scaled_to(cls, data: Matrices) -> "Protocol":
        """MovieLens-1M's shares: 4% of the interactions, 40,000 at most, and 13% of the tags."""
        draws = min(len(data.users.items) // 25, MOVIELENS_1M.draws)
        return cls(max(draws, 1), max(round(0.13 * len(data.attributes.items)), 1))


# Fits to the paper's Tables 1 and 2. Its own settings are not published.
MOVIELENS_1M = Protocol(draws=40_000, pool=1_545)
LASTFM = Protocol(draws=10_240, pool=4_240, pool_by="uniform", alpha=0.3)


class Queries(NamedTuple):
    """Rows of `user & wanted... & ~unwanted...`, by user, each with one held-out answer."""

    users: Positions  # [rows]
    wanted: Positions  # [rows, 1 or 2]
    unwanted: Positions  # [rows, 0 or 1]
    targets: Positions  # [rows]

    def take(self, rows: Positions | slice) -> "Queries":
        return Queries._make(column[rows] for column in self)

    def sample(self, most: int | None) -> "Queries":
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.users))[:most]))


@dataclass(frozen=True, eq=False)
class Split:
    full: Matrices
    train: Matrices
    held_out: Matrices
    queries: dict[str, Queries]  # By kind.

    def training_with(self, seen: str) -> Matrices:
        """For one of `SPECTRUM`."""
        users = (self.full if seen in ("both", "user pair") else self.train).users
        return Matrices(users, (self.full if seen in ("both", "tag") else self.train).attributes)


def make_split(data: Matrices, protocol: Protocol, seed: int) -> Split:
    users, attributes, items = _draw_triples(data, protocol, np.random.default_rng(seed))
    held_out = Matrices(
        ItemSets.from_pairs(users, items, data.users.shape),
        ItemSets.from_pairs(attributes, items, data.attributes.shape),
    )
    simple = Queries(users, attributes[:, None], np.empty((len(users), 0), np.int64), items)
    queries = {
        SIMPLE: simple,
        INTERSECTION: _complex_queries(data, held_out, protocol, negated=False),
        DIFFERENCE: _complex_queries(data, held_out, protocol, negated=True),
    }
    return Split(data, data.without(held_out), held_out, queries)


def _draw_triples(data: Matrices, protocol: Protocol, rng: np.random.Generator) -> Positions:
    """Algorithm 1, as distinct triples `[3, rows]`."""
    fans = data.users.transposed()
    attributes, items = data.attributes.rows(), data.attributes.items
    popularity = fans.sizes()[items]
    eligible = np.flatnonzero(popularity)
    if not len(eligible):
        raise ValueError(
            "no tag is left on an item that has interactions; "
            "the tables are too small, or draws and pool too large"
        )
    # P(attribute) × P(item | attribute), up to a constant.
    totals = np.bincount(attributes, popularity).clip(min=1)
    weights = data.attributes.sizes()[attributes] * popularity / totals[attributes]

    def shares(pairs: Positions) -> NDArray[np.float64]:
        return np.asarray(weights[pairs] / weights[pairs].sum())

    pool, certain = eligible, eligible[:0]
    if protocol.pool is not None:
        size = min(protocol.pool, len(eligible))
        uniform = protocol.pool_by == "uniform"
        pool = rng.choice(eligible, size, replace=False, p=None if uniform else shares(eligible))
        certain = pool[: protocol.draws] if uniform else certain
    pairs = np.concatenate(
        [certain, rng.choice(pool, protocol.draws - len(certain), p=shares(pool))]
    )

    # A user of the item, in proportion to their activity.
    reach = np.concatenate([[0], data.users.sizes()[fans.items].cumsum()])
    picks = rng.integers(reach[fans.starts[items[pairs]]], reach[fans.starts[items[pairs] + 1]])
    users = fans.items[np.searchsorted(reach, picks, side="right") - 1]
    return np.unique(np.stack([users, attributes[pairs], items[pairs]]), axis=1)


def meaningful_pairs(attributes: ItemSets, protocol: Protocol, negated: bool) -> NDArray[np.bool_]:
    """`[a1, a2]`: whether a1 & a2, or a1 & ~a2, is viable and not trivial."""
    tags = attributes.matrix()
    first = second = attributes.sizes()
    kept = (tags @ tags.T).toarray()
    if negated:
        kept, second = first[:, None] - kept, attributes.num_items - second
    smaller = np.minimum(first[:, None], second)
    return np.asarray((kept > protocol.epsilon) & (kept < protocol.alpha * smaller))


def _complex_queries(
    data: Matrices, held_out: Matrices, protocol: Protocol, negated: bool
) -> Queries:
    """Algorithm 2."""
    hidden = held_out.attributes.transposed()
    items, first = hidden.rows(), hidden.items
    suits = ~data.attributes.dense() if negated else held_out.attributes.dense()
    meaningful = meaningful_pairs(data.attributes, protocol, negated)
    if not negated:
        meaningful = np.triu(meaningful, 1)  # a1 & a2 is the same query as a2 & a1.
    entries, second = (meaningful[first] & suits.T[items]).nonzero()

    # Each held-out user pair meets every attribute pair of its item.
    starts = np.searchsorted(items[entries], np.arange(data.num_items + 1))
    joined = ItemSets(starts, np.arange(len(entries)), len(entries)).take(held_out.users.items)
    attributes = np.stack([first[entries], second], axis=1)[joined.items]
    wanted, unwanted = np.split(attributes, [2 - negated], axis=1)
    rows = joined.rows()
    return Queries(held_out.users.rows()[rows], wanted, unwanted, held_out.users.items[rows])
