"""The recommender that users see."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import Self

from boxkernels._ops.options import check_amount, check_count, usable_device
from boxkernels.query import Box
from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Ids, OneOrMany, Positions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.model import Fitted, Model
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents, FilePath
from boxkernels.recommender.base.tables import read_relations
from boxkernels.recommender.boxes import Boxes, Temperatures
from boxkernels.recommender.constraint import Constraint
from boxkernels.recommender.new_user import fit_new_user
from boxkernels.recommender.settings import Settings
from boxkernels.recommender.training import Epoch, train
from boxkernels.recommender.validation import Validation


class _Learned(NamedTuple):
    attributes: Relation
    boxes: Boxes
    history: list[Epoch]


class Recommender(Model[_Learned]):
    """Recommends items to users under constraints such as `comedy and not romance`.

    Users, attributes and items become boxes in one space. An item's score is the share of its box
    that lies inside the user's and satisfies the constraint, so missing tags are inferred.

    Args:
        dim: The number of dimensions of a box.
        epochs: Passes over the data. By default small data gets more.
        batch_size: Pairs per step. By default small data gets smaller batches.
        negatives: Random items to contrast with each pair.
        learning_rate: Adam's rate at the start.
        attribute_weight: How much a tag counts against an interaction. Higher keeps closer to the
            known tags, and infers fewer.
        seed: The same seed and data give the same model, whatever the order of the rows.
        device: Where to train and search: "cpu" or "cuda".
    """

    NAME = "boxes"

    def __init__(
        self,
        *,
        dim: int = 128,
        epochs: int | None = None,
        batch_size: int | None = None,
        negatives: int = 8,
        learning_rate: float = 0.08,
        attribute_weight: float = 1.6,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings = Settings(
            dim, epochs, batch_size, negatives, learning_rate, attribute_weight, seed
        )
        self.device = usable_device(device)

    def fit(
        self,
        interactions: pd.DataFrame,
        attributes: pd.DataFrame | None = None,
        *,
        validation: pd.DataFrame | None = None,
        patience: int = 3,
        user_column: str = "user",
        item_column: str = "item",
        attribute_column: str = "attribute",
        progress: bool = True,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
    ) -> Self:
        """Train from scratch. Ids are strings or integers, and repeated rows count once.

        Args:
            interactions: A row for each user and item that they liked. Other columns are ignored.
            attributes: A row for each attribute and item known to have it. It may be incomplete.
            validation: Held-out interactions. Training keeps the epoch that ranks them best, and
                ends each of its two phases after `patience` epochs without a gain.
            progress: Show a progress bar on standard error.
            checkpoint: A file to save to after an epoch, at most twice a minute. If it exists,
                the fit resumes from it and ends as an unbroken one would. It is left in place.
            distributed: Train one model together with every rank of `torch.distributed`, all of
                which must make the same call.
        """
        patience = check_count("patience", patience, 1)
        items, users, tags = read_relations(
            interactions, attributes, user_column, item_column, attribute_column
        )
        held_out = None
        if validation is not None:
            held_out = Validation.from_columns(
                IdColumn.read(validation, "validation", user_column, "user"),
                IdColumn.read(validation, "validation", item_column, "item"),
                users,
                items,
                patience,
            )
        boxes, history = train(
            users.sets,
            tags.sets,
            self.settings,
            self.device,
            validation=held_out,
            checkpoint=checkpoint,
            distributed=distributed,
            progress=progress,
        )
        self._fit = Fitted(items, users, _Learned(tags, boxes, history))
        return self

    def recommend(
        self,
        users: OneOrMany | None,
        where: str | None = None,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        strict: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Up to `k` items for each user, best first, as columns user, rank, item and score.

        Args:
            users: One user, several, or None to rank by `where` alone. With no user and nothing
                to infer, items rank by popularity.
            where: Attributes joined by `and`, `or`, `not` and parentheses, with quotes around
                names that have spaces. An item that its known tags rule out is never returned.
            candidates: Choose only among these items.
            exclude: Never return these items.
            exclude_seen: Leave out the items that the user had in `fit`.
            strict: Take the tags as complete: an item lacks every attribute it is not tagged with.
            explain: For each attribute `a` in `where`, add the columns `source(a)`, "known" or
                "inferred", and `P(a)`, the probability that the item has it.
        """
        request = self._request(users, k, candidates, exclude, exclude_seen)
        boxes = self._boxes
        user_boxes = None if request.users is None else boxes.users[boxes.tensor(request.users)]
        return self._answer(
            user_boxes, request.user_ids, request.k, request.exclusions, where, strict, explain
        )

    def recommend_for_new_user(
        self,
        liked: OneOrMany,
        where: str | None = None,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        strict: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """`recommend` for someone known only by the items they liked. The model does not change."""
        seen, exclusions = self._new_user(liked, candidates, exclude, exclude_seen)
        user_box = fit_new_user(self._boxes, seen.items, self.settings)
        return self._answer(
            user_box, None, self._list_length(k), exclusions, where, strict, explain
        )

    def similar_items(
        self,
        items: OneOrMany,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
    ) -> pd.DataFrame:
        """The items whose boxes overlap most with each one's: similar_to, rank, item, score."""
        ids = self._fitted.items
        positions = ids.positions(items)
        themselves = ItemSets(np.arange(len(positions) + 1), positions, len(ids))
        ranking = Ranking.from_scores(
            map(self._boxes.similarities, positions.tolist()),
            len(positions),
            self._list_length(k),
            Exclusions.of(ids, candidates, exclude, themselves),
        )
        return ranking.frame("similar_to", ids.index.take(positions), ids)

    @property
    def attributes(self) -> "pd.Index[Any]":
        """The names of the attributes, in the model's order."""
        return self._fitted.learned.attributes.ids.index

    @property
    def user_boxes(self) -> Tensor:
        """A copy of the users' boxes, `[len(users), 2, dim]`."""
        return self._boxes.users.clone()

    @property
    def attribute_boxes(self) -> Tensor:
        """A copy of the attributes' boxes, `[len(attributes), 2, dim]`."""
        return self._boxes.attributes.clone()

    @property
    def item_boxes(self) -> Tensor:
        """A copy of the items' boxes, `[len(items), 2, dim]`."""
        return self._boxes.items.clone()

    @property
    def temperatures(self) -> Temperatures:
        """The keyword arguments with which `boxkernels.score` gives this model's scores."""
        return self._boxes.temperatures.copy()

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch of the fit: objective, loss, validation_ndcg. It is not saved."""
        return pd.DataFrame(self._fitted.learned.history, columns=list(Epoch._fields))

    @classmethod
    def load(cls, path: FilePath, *, device: torch.device | str = "cpu") -> Self:
        """Read a file that `save` wrote, on any device. Raises `ModelFileError` for any other."""
        model = super().load(path)
        model.device = usable_device(device)
        learned = model._fitted.learned._replace(boxes=model._boxes.to(model.device))
        model._fit = dataclasses.replace(model._fitted, learned=learned)
        return model

    @property
    def _boxes(self) -> Boxes:
        return self._fitted.learned.boxes

    def _answer(
        self,
        user_boxes: Tensor | None,
        user_ids: "pd.Index[Any] | None",
        k: int,
        exclusions: Exclusions,
        where: str | None,
        strict: bool,
        explain: bool,
    ) -> pd.DataFrame:
        fitted, boxes = self._fitted, self._boxes
        query = None if user_boxes is None else Box(user_boxes)
        constraint = None
        if where is not None:
            constraint = Constraint.bind(where, fitted.learned.attributes, strict)
            exclusions = exclusions.adding(constraint.ruled_out())
            if constraint.needs_inference:
                leaves = [Box(boxes.attributes[at]) for at in constraint.attributes.tolist()]
                wanted = constraint.where.apply(leaves)
                query = wanted if query is None else query & wanted
        if query is None:
            ranking = Ranking.from_scores([fitted.users.popularity], 1, k, exclusions)
        else:
            ranking = boxes.best(query, k, exclusions)
        evidence = self._evidence(constraint, ranking.items) if explain and constraint else None
        return ranking.frame("user", user_ids, fitted.items, evidence)

    def _evidence(self, constraint: Constraint, items: Positions) -> dict[str, NDArray[Any]]:
        columns: dict[str, NDArray[Any]] = {}
        for number, name in enumerate(constraint.where.names):
            tagged = constraint.tagged(number, items)
            known = tagged | constraint.strict
            inferred = self._boxes.membership(int(constraint.attributes[number]), items)
            columns[f"source({name})"] = np.where(known, "known", "inferred")
            columns[f"P({name})"] = np.where(known, tagged, inferred)
        return columns

    def _store(self, contents: Contents) -> None:
        self._fitted.learned.attributes.store(contents)
        boxes = self._boxes
        contents.settings["training"] = dataclasses.asdict(self.settings)
        contents.settings["temperatures"] = boxes.temperatures
        tables = {"user": boxes.users, "attribute": boxes.attributes, "item": boxes.items}
        for kind, table in tables.items():
            contents.arrays[f"{kind}_boxes"] = table.numpy(force=True)

    @classmethod
    def _restore(cls, contents: Contents, items: Ids, users: Relation) -> Self:
        model = cls(**dataclasses.asdict(Settings(**contents.settings["training"])))
        attributes = Relation.restore(contents, "attribute", items)

        def table(ids: Ids) -> Tensor:
            shape = len(ids), 2, model.settings.dim
            return torch.tensor(contents.array(f"{ids.kind}_boxes", np.float32, shape))

        stored = contents.settings["temperatures"]
        temperatures = Temperatures(
            intersection_temp=check_amount("intersection_temp", stored["intersection_temp"]),
            volume_temp=check_amount("volume_temp", stored["volume_temp"]),
        )
        boxes = Boxes(table(users.ids), table(attributes.ids), table(items), temperatures)
        model._fit = Fitted(items, users, _Learned(attributes, boxes, []))
        return model
