"""The base of every recommender."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd
from typing_extensions import Self

from boxkernels._ops.options import check_count
from boxkernels.recommender.base import storage
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.files import FilePath
from boxkernels.recommender.base.ids import Ids, OneOrMany, Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents, ModelFileError

Learned = TypeVar("Learned")


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Learned]):
    """Everything that `fit` produces, so that a failed fit leaves the last one in place."""

    items: Ids
    users: Relation
    learned: Learned


@dataclass(frozen=True, eq=False)
class Request:
    users: Positions | None
    user_ids: "pd.Index[Any] | None"
    k: int
    exclusions: Exclusions


class Model(abc.ABC, Generic[Learned]):
    NAME: ClassVar[str]  # As model files give it.

    _fit: Fitted[Learned] | None = None

    @property
    def users(self) -> "pd.Index[Any]":
        """The ids of the users, in the model's order."""
        return self._fitted.users.ids.index

    @property
    def items(self) -> "pd.Index[Any]":
        """The ids of the items, in the model's order."""
        return self._fitted.items.index

    def save(self, path: FilePath) -> None:
        """Write one safetensors file. If that fails, any older file there stays whole."""
        contents = Contents(self.NAME)
        contents.put_ids(self._fitted.items)
        self._fitted.users.store(contents)
        self._store(contents)
        storage.write(path, contents)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. Raises `ModelFileError` for any other."""
        contents = storage.read(path)
        if contents.model != cls.NAME:
            raise ModelFileError(f"{path} holds a {contents.model!r} model, not a {cls.NAME!r} one")
        with storage.reporting_damage(path):
            items = contents.ids("item")
            return cls._restore(contents, items, Relation.restore(contents, "user", items))

    @abc.abstractmethod
    def _store(self, contents: Contents) -> None:
        """Add the settings and what was learned."""

    @classmethod
    @abc.abstractmethod
    def _restore(cls, contents: Contents, items: Ids, users: Relation) -> Self: ...

    @property
    def _fitted(self) -> Fitted[Learned]:
        if self._fit is None:
            raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit or load first")
        return self._fit

    def _request(
        self,
        users: OneOrMany | None,
        k: int,
        candidates: OneOrMany | None,
        exclude: OneOrMany | None,
        exclude_seen: bool,
    ) -> Request:
        """Check the arguments of `recommend`, and turn its ids into positions."""
        fitted = self._fitted
        positions = ids = seen = None
        if users is not None:
            positions = fitted.users.ids.positions(users)
            ids = fitted.users.ids.index.take(positions)
            seen = fitted.users.sets.take(positions) if exclude_seen else None
        exclusions = Exclusions.of(fitted.items, candidates, exclude, seen)
        return Request(positions, ids, self._list_length(k), exclusions)

    def _new_user(
        self,
        liked: OneOrMany,
        candidates: OneOrMany | None,
        exclude: OneOrMany | None,
        exclude_seen: bool,
    ) -> tuple[ItemSets, Exclusions]:
        """The same for someone known only by their items, which come back as a single set."""
        items = self._fitted.items
        positions = np.unique(items.positions(liked))
        if not len(positions):
            raise ValueError("liked has no items; use recommend(None) for someone with no history")
        seen = ItemSets(np.array([0, len(positions)]), positions, len(items))
        return seen, Exclusions.of(items, candidates, exclude, seen if exclude_seen else None)

    def _list_length(self, k: int) -> int:
        return min(check_count("k", k, 0), len(self._fitted.items))
