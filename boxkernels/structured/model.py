"""The structured recommender that users see."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from typing_extensions import Self

from boxkernels._ops.options import check_choice, check_count
from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Id, Ids, OneOrMany, Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.model import Fitted, Model
from boxkernels.recommender.base.neighbours import nearest_neighbours
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.base.tables import read_relations
from boxkernels.recommender.settings import NEIGHBOURS, SIMILARITY, Similarity
from boxkernels.structured.builders import BUILDERS, Builder, Expansion, Flat, ItemBased, Knowledge
from boxkernels.structured.clauses import Clause, Connective, Leaves, Or
from boxkernels.structured.layers import as_clause
from boxkernels.structured.ratings import LARGEST_RATING, may_be_ratings, mean_by_pair, read_ratings

_BATCH_CELLS = 2**24  # Users × items scored at a time.
_REASONS = 3


class StructuredCF(Model[Knowledge]):
    """Ranks items by how well they satisfy a user's profile, a soft Boolean query over the items
    that the user rated. There is nothing to train.

    Args:
        profile: How profiles are built: `Flat` (the default), `ItemBased`, `Expansion` or
            `Subprofiles`.
        similarity: "walk", how often a random walk through a user leads from one item to the
            other; "cosine" of their ratings; or "pearson" over the users who rated both.
        neighbours: How many of its most similar items each item keeps. Any other counts as 0.
    """

    NAME = "structured"

    def __init__(
        self,
        profile: Builder | None = None,
        *,
        similarity: Similarity = SIMILARITY,
        neighbours: int = NEIGHBOURS,
    ) -> None:
        self.builder = Flat() if profile is None else profile
        if type(self.builder) not in BUILDERS.values():
            names = ", ".join(f"{kind.__name__}()" for kind in BUILDERS.values())
            raise TypeError(f"profile must be one of {names}; got {profile!r}")
        check_choice("similarity", similarity, get_args(Similarity))
        self.similarity = similarity
        self.neighbours = check_count("neighbours", neighbours, 1)
        if isinstance(self.builder, Expansion) and self.builder.synonyms > neighbours:
            raise ValueError(
                f"synonyms are neighbours, so neighbours must be at least {self.builder.synonyms}"
            )

    def fit(
        self,
        ratings: pd.DataFrame,
        attributes: pd.DataFrame | None = None,
        *,
        user_column: str = "user",
        item_column: str = "item",
        rating_column: str | None = "rating",
        attribute_column: str = "attribute",
    ) -> Self:
        """Find each item's neighbours.

        Args:
            ratings: A row for each user and item. A repeated pair gets its mean rating.
            attributes: A row for each attribute and item. Only `Subprofiles` has a use for it.
            rating_column: Weights of 0 or more. With None, or with the default and no such column,
                every rating is 1.
        """
        items, users, tags = read_relations(
            ratings, attributes, user_column, item_column, attribute_column, name="ratings"
        )
        values = None
        if rating_column == "rating" and "rating" not in ratings:
            rating_column = next((c for c in ratings.columns if str(c).lower() == "rating"), None)
        if rating_column is not None:
            rows = IdColumn.read(ratings, "ratings", user_column, "user").positions(users.ids)
            rated = IdColumn.read(ratings, "ratings", item_column, "item").positions(items)
            column = IdColumn.select(ratings, "ratings", rating_column, "rating")
            values = mean_by_pair(users.sets, rows, rated, read_ratings(column))
        matrix = users.sets.matrix(values)
        if not np.ptp(matrix.data):
            if self.similarity == "pearson":
                raise ValueError('"pearson" needs ratings that differ; use "cosine"')
            if isinstance(self.builder, ItemBased):
                raise ValueError("item-based CF needs ratings that differ; use a flat profile")
        similarities = nearest_neighbours(matrix, self.similarity, self.neighbours)
        clusters = self.builder.cluster(similarities, tags.sets)
        self._fit = Fitted(items, users, Knowledge(matrix, similarities, self.similarity, clusters))
        return self

    def recommend(
        self,
        users: OneOrMany | None,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Up to `k` items for each user, best first, as columns user, rank, item and score.

        The arguments are those of `Recommender.recommend`. With None for `users`, items rank by
        popularity. `explain` adds `because`: the clauses that did most to earn the item its place.
        """
        request, fitted = self._request(users, k, candidates, exclude, exclude_seen), self._fitted
        if request.users is None:
            ranking = Ranking.from_scores(
                [fitted.users.popularity], 1, request.k, request.exclusions
            )
            because = {"because": np.full(len(ranking.items), "popularity", object)}
            return ranking.frame("user", None, fitted.items, because if explain else None)
        ratings = fitted.learned.ratings[request.users]
        return self._answer(ratings, request.user_ids, request.k, request.exclusions, explain)

    def recommend_for_new_user(
        self,
        liked: "OneOrMany | Mapping[Id, float]",
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        explain: bool = False,
    ) -> pd.DataFrame:
        """`recommend` for someone known only by some items, or by a dict from item to rating."""
        if isinstance(liked, pd.Series) and may_be_ratings(liked):
            raise TypeError(
                "liked may hold items or ratings; pass liked.tolist() or liked.to_dict()"
            )
        seen, exclusions = self._new_user(liked, candidates, exclude, exclude_seen)
        values = None
        if isinstance(liked, Mapping):
            given = read_ratings(pd.Series(liked, name="liked"))
            rated = self._fitted.items.positions(liked)
            values = mean_by_pair(seen, 0 * rated, rated, given)
        return self._answer(seen.matrix(values), None, self._list_length(k), exclusions, explain)

    def recommend_for_profile(
        self,
        profile: Clause,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        explain: bool = False,
    ) -> pd.DataFrame:
        """`recommend` for a profile of your own. The items that it names count as seen."""
        if not isinstance(profile, Clause):
            raise TypeError(
                f"profile must be an Or, And, Not or Item, got {type(profile).__name__}"
            )
        _, exclusions = self._new_user(profile.items(), candidates, exclude, exclude_seen)
        scores = profile.value(self._leaves(profile, np.arange(len(self.items)))).numpy()
        ranking = Ranking.from_scores([scores], 1, self._list_length(k), exclusions)
        return self._frame(ranking, None, [profile] if explain else None)

    def profile(self, user: Id) -> Clause:
        """The profile that was built for a user."""
        ratings = self._fitted.learned.ratings[self._fitted.users.ids.positions([user])]
        return next(self._profiles(ratings))

    def explain(self, user: Id | Clause, item: Id) -> pd.DataFrame:
        """A row for each outer clause of a user's profile, or of your own: its `weight`, its
        `value` for the item, and the `share` of the item's score that it earned, largest first."""
        profile = _as_connective(user if isinstance(user, Clause) else self.profile(user))
        leaves = self._leaves(profile, self._fitted.items.positions([item]))
        table = {
            "clause": profile.clauses,
            "weight": [clause.weight for clause in profile.clauses],
            "value": profile.parts(leaves)[0][:, 0].numpy(),
            "share": profile.shares(leaves)[:, 0].numpy(),
        }
        return pd.DataFrame(table).sort_values(
            "share", ascending=False, kind="stable", ignore_index=True
        )

    def _answer(
        self,
        ratings: csr_array,
        user_ids: "pd.Index[Any] | None",
        k: int,
        exclusions: Exclusions,
        explain: bool,
    ) -> pd.DataFrame:
        users, items = ratings.shape
        size = max(_BATCH_CELLS // items, 1)
        batches = (ratings[first : first + size] for first in range(0, users, size))
        rows = (
            row for batch in batches for row in self.builder.scores(batch, self._fitted.learned)
        )
        ranking = Ranking.from_scores(rows, users, k, exclusions)
        return self._frame(ranking, user_ids, self._profiles(ratings) if explain else None)

    def _frame(
        self, ranking: Ranking, user_ids: "pd.Index[Any] | None", profiles: Iterable[Clause] | None
    ) -> pd.DataFrame:
        extra: dict[str, NDArray[Any]] = {}
        if profiles is not None:
            reasons = []
            for number, profile in enumerate(map(_as_connective, profiles)):
                listed = ranking.items[slice(*ranking.lists.searchsorted([number, number + 1]))]
                for shares in profile.shares(self._leaves(profile, listed)).T.numpy():
                    strongest = np.argsort(-shares, kind="stable")[:_REASONS]
                    reasons.append(
                        ", ".join(str(profile.clauses[at]) for at in strongest if shares[at])
                    )
            extra["because"] = np.array(reasons, dtype=object)
        return ranking.frame("user", user_ids, self._fitted.items, extra)

    def _profiles(self, ratings: csr_array) -> Iterator[Clause]:
        layers, ids = (
            self.builder.layers(ratings, self._fitted.learned),
            self._fitted.items.tolist(),
        )
        return (as_clause(layers, row, ids) for row in range(ratings.shape[0]))

    def _leaves(self, profile: Clause, candidates: Positions) -> Leaves:
        named = list(dict.fromkeys(profile.items()))
        rows = self._fitted.learned.similarities[self._fitted.items.positions(named)]
        values = torch.from_numpy(rows[:, candidates].toarray())
        return dict(zip(named, values, strict=True)).__getitem__

    def _store(self, contents: Contents) -> None:
        known = self._fitted.learned
        ratings, similarities, clusters = known.ratings, known.neighbours, known.clusters
        kind = next(name for name, builder in BUILDERS.items() if builder is type(self.builder))
        contents.settings.update(
            profile=kind,
            profile_options=dataclasses.asdict(self.builder),
            similarity=self.similarity,
            neighbours=self.neighbours,
        )
        contents.put_sets("neighbour", ItemSets.of_matrix(similarities))
        contents.arrays.update(
            ratings=ratings.data, similarities=similarities.data, clusters=clusters
        )

    @classmethod
    def _restore(cls, contents: Contents, items: Ids, users: Relation) -> Self:
        settings = contents.settings
        builder = BUILDERS[settings["profile"]](**settings["profile_options"])
        model = cls(builder, similarity=settings["similarity"], neighbours=settings["neighbours"])
        similar = contents.sets("neighbour", len(items), len(items))
        if not (similar.sizes().all() and users.sets.sizes().all()):
            raise ValueError("a user or an item has an empty row")
        if len(similar.transposed().items) < len(similar.items):
            raise ValueError("an item has the same neighbour twice")
        known = Knowledge(
            users.sets.matrix(
                contents.array("ratings", np.float32, users.sets.items.shape, (0, LARGEST_RATING))
            ),
            similar.matrix(contents.array("similarities", np.float32, similar.items.shape, (0, 1))),
            model.similarity,
            contents.array("clusters", np.int64, (len(items),), (0, len(items) - 1)),
        )
        model._fit = Fitted(items, users, known)
        return model


def _as_connective(profile: Clause) -> Connective:
    return profile if isinstance(profile, Connective) else Or(profile)
