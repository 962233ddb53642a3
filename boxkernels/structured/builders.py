"""The ways to build a user's profile from their ratings."""

import abc
import functools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from boxkernels._ops.options import check_choice, check_count
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.neighbours import with_values
from boxkernels.recommender.settings import Similarity
from boxkernels.structured import clustering, layers
from boxkernels.structured.clauses import And, Or
from boxkernels.structured.connectives import check_p
from boxkernels.structured.layers import Layer


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What profiles are built from, beside the user's own ratings."""

    sizes: Positions  # How many ratings each user has.
    neighbours: csr_array  # As in `Neighbours`.
    similarity: Similarity
    clusters: Positions  # Of each item.

    @functools.cached_property
    def similarities(self) -> csr_array:
        """`[rated item, candidate]`. A walk starts at the rated item. For the symmetric measures,
        it ranks far better if it is each candidate that keeps only its nearest neighbours."""
        return self.neighbours.copy() if self.similarity == "walk" else self.neighbours.T.tocsr()


@dataclass(frozen=True)
class Builder(abc.ABC):
    @abc.abstractmethod
    def layers(self, ratings: csr_array, known: Knowledge) -> list[Layer]:
        """From the innermost out. The last has a row for each row of `ratings`."""

    def scores(self, ratings: csr_array, known: Knowledge) -> NDArray[np.float32]:
        return layers.score(self.layers(ratings, known), known.similarities)

    def cluster(self, similarities: csr_array, attributes: ItemSets) -> Positions:
        return np.zeros(similarities.shape[0], np.int64)


@dataclass(frozen=True)
class Flat(Builder):
    """One `or(p)` over the rated items, weighted by rating."""

    p: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(p=check_p(self.p))

    def layers(self, ratings: csr_array, known: Knowledge) -> list[Layer]:
        return [Layer(Or, self.p, ratings)]


@dataclass(frozen=True)
class ItemBased(Builder):
    """Plain item-based CF, the poster's baseline. The score is a predicted rating, `Σ r s / Σ s`:
    that of its `or(1)` profile, but divided by the similarities rather than the ratings, which
    changes the order. It is rounded to 1e-5 of the user's top rating."""

    def layers(self, ratings: csr_array, known: Knowledge) -> list[Layer]:
        return [Layer(Or, 1, ratings)]

    def scores(self, ratings: csr_array, known: Knowledge) -> NDArray[np.float32]:
        rated = with_values(ratings, np.ones_like(ratings.data))
        weighted, plain = (Builder.scores(self, matrix, known) for matrix in (ratings, rated))
        top = ratings.max(axis=1).toarray().reshape(-1, 1).clip(min=1e-30)
        mean = (ratings.sum(axis=1) / rated.sum(axis=1)).astype(np.float32)[:, None]
        # Many predictions are exactly the top rating, and rounding error must not order those.
        return np.asarray((weighted / np.where(plain > 0, plain, 1) * (mean / top)).round(5) * top)


@dataclass(frozen=True)
class Expansion(Builder):
    """A clause for each rated item and its synonyms, weighted by the rating.

    Attributes:
        synonyms: How many of its most similar items join each rated one.
        outer: "and" is `and(1)` over `or(∞)` clauses; "or" is `or(∞)` over `and(1)` clauses.
        only_below: Expand only users with fewer ratings than the "mean" or the "median" user.
    """

    synonyms: int = 5
    outer: Literal["and", "or"] = "and"
    only_below: Literal["mean", "median"] | None = None

    def __post_init__(self) -> None:
        vars(self).update(synonyms=check_count("synonyms", self.synonyms, 0))
        check_choice("outer", self.outer, ("and", "or"))
        check_choice("only_below", self.only_below, ("mean", "median", None))

    def layers(self, ratings: csr_array, known: Knowledge) -> list[Layer]:
        # The first clauses hold each item alone, and the rest each item with its synonyms.
        similar, items = known.neighbours, ratings.shape[1]
        sizes = np.diff(similar.indptr).clip(max=min(self.synonyms, items) + 1)
        ends = sizes.cumsum()
        entries = np.repeat(similar.indptr[:-1] - (ends - sizes), sizes) + np.arange(ends[-1])
        members = np.concatenate([np.arange(items), similar.indices[entries]])
        inner = ItemSets(np.concatenate([np.arange(items + 1), items + ends]), members, items)

        average = np.mean if self.only_below == "mean" else np.median
        limit = average(known.sizes) if self.only_below else math.inf
        counts = np.diff(ratings.indptr)
        expanded = np.repeat(counts < limit, counts)
        outer = ItemSets(ratings.indptr, ratings.indices + items * expanded, 2 * items)
        either, mean = (
            Layer(Or, math.inf, inner.matrix()),
            Layer(And, 1, outer.matrix(ratings.data)),
        )
        if self.outer == "and":
            return [either, mean]
        return [replace(mean, weights=either.weights), replace(either, weights=mean.weights)]


@dataclass(frozen=True)
class Subprofiles(Builder):
    """`or(outer_p)` over clusters of the user's items, each an `or(inner_p)` weighted by rating.

    Attributes:
        by: Cluster the catalogue on its "attributes", such as genres, or on "similarities".
        method: "k-means" makes `clusters` of them; "x-means" makes at most that many.
    """

    by: Literal["attributes", "similarities"] = "similarities"
    method: Literal["k-means", "x-means"] = "k-means"
    clusters: int = 50
    outer_p: float = 1.0
    inner_p: float = 2.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("by", self.by, ("attributes", "similarities"))
        check_choice("method", self.method, ("k-means", "x-means"))
        vars(self).update(
            clusters=check_count("clusters", self.clusters, 1),
            outer_p=check_p(self.outer_p, "outer_p"),
            inner_p=check_p(self.inner_p, "inner_p"),
            seed=check_count("seed", self.seed, 0),
        )

    def cluster(self, similarities: csr_array, attributes: ItemSets) -> Positions:
        if self.by == "attributes" and not len(attributes):
            raise ValueError('subprofiles by "attributes" need a table of attributes')
        features = attributes.transposed().matrix() if self.by == "attributes" else similarities
        find = clustering.k_means if self.method == "k-means" else clustering.x_means
        return find(features, self.clusters, self.seed)

    def layers(self, ratings: csr_array, known: Knowledge) -> list[Layer]:
        entries, count = ratings.tocoo(), int(known.clusters.max()) + 1
        keys, clauses = np.unique(
            entries.row.astype(np.int64) * count + known.clusters[entries.col], return_inverse=True
        )
        inner = csr_array((entries.data, (clauses, entries.col)), (len(keys), ratings.shape[1]))
        outer = ItemSets.from_pairs(
            keys // count, np.arange(len(keys)), (ratings.shape[0], len(keys))
        )
        return [Layer(Or, self.inner_p, inner), Layer(Or, self.outer_p, outer.matrix())]


# As model files and the command line name them.
BUILDERS: dict[str, type[Builder]] = {
    "flat": Flat,
    "item-based": ItemBased,
    "expansion": Expansion,
    "subprofiles": Subprofiles,
}
