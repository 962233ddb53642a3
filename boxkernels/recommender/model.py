"""The recommender that users see."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from typing_extensions import Self

from boxkernels._ops.options import check_count, usable_device
from boxkernels.recommender.answers import Query, answer
from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.files import FilePath
from boxkernels.recommender.base.ids import Ids, OneOrMany
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.model import Fitted, Model
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.base.tables import read_relations
from boxkernels.recommender.boxes.base import Boxes, Temperatures
from boxkernels.recommender.learned import Learned
from boxkernels.recommender.settings import Method, Settings
from boxkernels.recommender.training.epochs import Epoch
from boxkernels.recommender.training.validation import Validation


class Recommender(Model[Learned]):
    """Recommends items to users under constraints such as `comedy and not romance`.

    Users, attributes and items become boxes in one space.

    Args:
        method: "calibrated" ranks by the user's liking times the probability that the item
            satisfies the query. "geometric" is the box paper's system, which ranks by the share of
            the item's box that lies in the whole query, and often breaks it.
        dim: The number of dimensions of a box.
        epochs: Passes over the data.
        seed: The same seed and data give the same model, whatever the order of the rows.
        device: Where to train and search: "cpu" or "cuda".

    Boxes are fitted by least squares. With "geometric", or with any of these settings, they are
    trained jointly with the tags by gradient descent, which is slower and ranks less well:

    Args:
        batch_size: Pairs per step. By default small data gets smaller batches.
        negatives: Random items to contrast with each pair.
        learning_rate: Adam's rate at the start.
        attribute_weight: How much a tag counts against an interaction.
    """

    NAME = "boxes"

    def __init__(
        self,
        *,
        method: Method = Settings.method,
        dim: int = Settings.dim,
        epochs: int | None = None,
        batch_size: int | None = None,
        negatives: int | None = None,
        learning_rate: float | None = None,
        attribute_weight: float | None = None,
        seed: int = Settings.seed,
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings = Settings(
            method, dim, epochs, batch_size, negatives, learning_rate, attribute_weight, seed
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
                ends each of its phases after `patience` epochs without a gain.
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
        learned = Learned.fit(
            users.sets,
            tags,
            self.settings,
            self.device,
            validation=held_out,
            checkpoint=checkpoint,
            distributed=distributed,
            progress=progress,
        )
        self._fit = Fitted(items, users, learned)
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
        tag_coverage: float | None = None,
        min_probability: float | None = None,
        strict: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Up to `k` items for each user, best first, as columns user, rank, item and score.

        With `where`, a column `probability` says how likely the item is to satisfy it, and the
        score is the user's liking times that.

        Args:
            users: One user, several, or None to take popularity for the liking.
            where: Attributes joined by `and`, `or`, `not` and parentheses, with quotes around
                names that have spaces. An item that its known tags rule out is never returned.
            candidates: Choose only among these items.
            exclude: Never return these items.
            exclude_seen: Leave out the items that the user had in `fit`.
            tag_coverage: The share of the true tags that the attribute table holds. The lower it
                is, the more are inferred. The default, 0.99, suits a complete table.
            min_probability: Leave out the items that are less likely than this to satisfy `where`,
                even if the list is then short. The default is 0.5, and falls to 0.25 as
                `tag_coverage` goes from 0.8 to 0.4.
            strict: Take the tags as complete: an item lacks every attribute it is not tagged with.
            explain: For each attribute `a` in `where`, add the columns `source(a)`, "known" or
                "inferred", and `P(a)`, the probability that the item has it.
        """
        query = Query.of(
            self.settings.method, where, tag_coverage, min_probability, strict, explain
        )
        request, boxes = self._request(users, k, candidates, exclude, exclude_seen), self._boxes
        audience = None
        if request.users is not None:
            audience = boxes.users[boxes.tensor(request.users)], boxes.likes.take(request.users)
        ranking, columns = answer(self._fitted, audience, query, request.k, request.exclusions)
        return ranking.frame("user", request.user_ids, self._fitted.items, columns)

    def recommend_for_new_user(
        self,
        liked: OneOrMany,
        where: str | None = None,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
        exclude_seen: bool = True,
        tag_coverage: float | None = None,
        min_probability: float | None = None,
        strict: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """`recommend` for someone known only by the items they liked. The model does not change."""
        query = Query.of(
            self.settings.method, where, tag_coverage, min_probability, strict, explain
        )
        seen, exclusions = self._new_user(liked, candidates, exclude, exclude_seen)
        audience = self._boxes.new_user(seen), seen
        ranking, columns = answer(self._fitted, audience, query, self._list_length(k), exclusions)
        return ranking.frame("user", None, self._fitted.items, columns)

    def similar_items(
        self,
        items: OneOrMany,
        *,
        k: int = 10,
        candidates: OneOrMany | None = None,
        exclude: OneOrMany | None = None,
    ) -> pd.DataFrame:
        """The items whose boxes are most like each one's: similar_to, rank, item, score."""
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
        """The keyword arguments with which `boxkernels.score` compares this model's boxes."""
        return self._boxes.temperatures.copy()

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch of the fit: objective, loss, validation_ndcg. It is not saved."""
        return pd.DataFrame(self._fitted.learned.history, columns=list(Epoch._fields))

    @classmethod
    def load(
        cls, path: FilePath, *, method: Method | None = None, device: torch.device | str = "cpu"
    ) -> Self:
        """Read a file that `save` wrote, on any device. Raises `ModelFileError` for any other.

        Jointly trained boxes can rank by either `method`; by default, it is the one in the file.
        """
        model = super().load(path)
        model.device = usable_device(device)
        if method == "geometric" and not model.settings.trains_jointly:
            raise ValueError(f'{path} was fitted by least squares; fit with method="geometric"')
        if method is not None:
            model.settings = dataclasses.replace(model.settings, method=method)
        model._fitted.learned.boxes = model._boxes.to(model.device)
        return model

    @property
    def _boxes(self) -> Boxes:
        return self._fitted.learned.boxes

    def _store(self, contents: Contents) -> None:
        contents.settings["training"] = dataclasses.asdict(self.settings)
        self._fitted.learned.store(contents)

    @classmethod
    def _restore(cls, contents: Contents, items: Ids, users: Relation) -> Self:
        model = cls(**dataclasses.asdict(Settings(**contents.settings["training"])))
        learned = Learned.restore(contents, items, users.sets, model.settings)
        model._fit = Fitted(items, users, learned)
        return model
