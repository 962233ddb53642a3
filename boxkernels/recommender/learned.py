"""All that a `Recommender` learns: its boxes, and how to infer tags."""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch

from boxkernels.recommender.base.files import FilePath
from boxkernels.recommender.base.fingerprint import fingerprint
from boxkernels.recommender.base.ids import Ids
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.relation import Relation
from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.boxes.base import Boxes
from boxkernels.recommender.boxes.factored import FactorBoxes
from boxkernels.recommender.boxes.joint import JointBoxes
from boxkernels.recommender.queries.tags import TagModel
from boxkernels.recommender.settings import Settings
from boxkernels.recommender.training.checkpoint import Checkpoint
from boxkernels.recommender.training.epochs import Epoch, Schedule, Training
from boxkernels.recommender.training.factoring import Factoring, item_factors
from boxkernels.recommender.training.joint import JointTraining
from boxkernels.recommender.training.memory import check_memory
from boxkernels.recommender.training.ranks import Ranks
from boxkernels.recommender.training.validation import Validation


@dataclass(eq=False)
class Learned:
    attributes: Relation
    boxes: Boxes
    history: list[Epoch] = field(default_factory=list)
    _tag_model: TagModel | None = None

    @classmethod
    def fit(
        cls,
        likes: ItemSets,
        attributes: Relation,
        settings: Settings,
        device: torch.device,
        *,
        validation: Validation | None,
        checkpoint: FilePath | None,
        distributed: bool,
        progress: bool,
    ) -> "Learned":
        """`Recommender.fit` describes the options."""
        tags = attributes.sets
        check_memory(settings, sum(likes.shape) + len(tags), len(likes.items), device)

        @functools.cache
        def identity() -> str:
            held_out = (
                ()
                if validation is None
                else (validation.users, validation.targets, validation.patience)
            )
            sets = likes.starts, likes.items, tags.starts, tags.items
            return fingerprint(settings, device.type, *sets, *held_out)

        ranks = Ranks.of_process_group(device, identity()) if distributed else Ranks(device)
        saves = None if checkpoint is None else Checkpoint(checkpoint, identity(), ranks)
        kind = JointTraining if settings.trains_jointly else Factoring
        training: Training[Any] = kind(likes, tags, settings, ranks)
        schedule = Schedule(training, validation)
        learned = cls(
            attributes,
            schedule.finish(saves, progress=progress and ranks.rank == 0),
            schedule.history,
        )
        if settings.method == "calibrated":
            learned.tag_model()  # So that the first query need not wait for it.
        return learned

    def tag_model(self) -> TagModel:
        """Fitted at first use for boxes that were saved without one."""
        if self._tag_model is None:
            boxes = self.boxes
            # Jointly trained boxes have seen every tag, so they would never doubt a missing one.
            factors = (
                boxes.item_factors
                if isinstance(boxes, FactorBoxes)
                else functools.partial(item_factors, boxes.likes, device=boxes.items.device)
            )
            self._tag_model = TagModel.fit(factors, boxes.likes, self.attributes.sets)
        return self._tag_model

    def store(self, contents: Contents) -> None:
        self.attributes.store(contents)
        self.boxes.store(contents)
        if self._tag_model:
            self._tag_model.store(contents)

    @classmethod
    def restore(
        cls, contents: Contents, items: Ids, likes: ItemSets, settings: Settings
    ) -> "Learned":
        attributes = Relation.restore(contents, "attribute", items)
        shared = Boxes.stored_fields(contents, likes, len(attributes.ids), settings.dim)
        boxes = (
            JointBoxes(**shared, settings=settings)
            if settings.trains_jointly
            else FactorBoxes.restore(contents, shared)
        )
        has_tag_model = "tag_features" in contents.settings
        return cls(
            attributes,
            boxes,
            [],
            TagModel.restore(contents, attributes.sets) if has_tag_model else None,
        )
