"""Fit boxes to the items of users and attributes."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

import boxkernels as bk
from boxkernels.nn import place_at_random
from boxkernels.recommender.base.fingerprint import fingerprint
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.storage import Contents, FilePath
from boxkernels.recommender.boxes import Boxes
from boxkernels.recommender.checkpoint import Checkpoint
from boxkernels.recommender.recipe import Pairs, phases, temperatures
from boxkernels.recommender.settings import Settings
from boxkernels.recommender.validation import Validation
from boxkernels.recommender.workers import Alone, Together

_CLEAR_GAIN = 1.1


class Epoch(NamedTuple):
    objective: str
    loss: float
    validation_ndcg: float | None


@dataclass(eq=False)
class Progress:
    """All that a fit changes as it goes. Each pair of tables is the queries' and the items'."""

    trainer: bk.Trainer
    tables: list[Tensor]
    means: list[Tensor] = field(default_factory=list)
    best: list[Tensor] = field(default_factory=list)  # On the validation pairs.
    averaged: int = 0
    next_epoch: int = 0  # Of those planned, some of which early stopping skips.
    history: list[Epoch] = field(default_factory=list)

    @property
    def model(self) -> list[Tensor]:
        return self.means or self.tables

    def average(self) -> None:
        self.averaged += 1
        self.means = self.means or [table.clone() for table in self.tables]
        for mean, table in zip(self.means, self.tables, strict=True):
            # Not lerp_, whose last bit depends on where the threads split it.
            mean += (table - mean).div_(self.averaged)

    def has_stalled(self, objective: str, patience: int) -> bool:
        """Never before there has been a clear gain, since boxes start on a plateau."""
        every = [epoch.validation_ndcg or 0 for epoch in self.history]
        own = [epoch.validation_ndcg or 0 for epoch in self.history if epoch.objective == objective]
        if len(own) <= patience or max(every) < _CLEAR_GAIN * every[0]:
            return False
        return max(own[-patience:]) <= max(own[:-patience])

    def store(self, contents: Contents) -> None:
        tensors = self.trainer.state_dict()
        for name in ("tables", "means", "best"):
            tensors |= {f"{name}{at}": table for at, table in enumerate(getattr(self, name))}
        contents.arrays.update({name: t.numpy(force=True) for name, t in tensors.items()})
        contents.settings.update(
            averaged=self.averaged, next_epoch=self.next_epoch, history=self.history
        )

    def restore(self, contents: Contents) -> None:
        device = self.tables[0].device
        tensors = {
            name: torch.tensor(array, device=device) for name, array in contents.arrays.items()
        }
        self.trainer.load_state_dict(tensors)
        for at, table in enumerate(self.tables):
            table.copy_(tensors[f"tables{at}"])
        self.means, self.best = (
            [tensors[f"{name}{at}"] for at in range(2) if f"{name}0" in tensors]
            for name in ("means", "best")
        )
        self.averaged, self.next_epoch = (
            contents.settings["averaged"],
            contents.settings["next_epoch"],
        )
        self.history = [Epoch(*epoch) for epoch in contents.settings["history"]]


def train(
    users: ItemSets,
    attributes: ItemSets,
    settings: Settings,
    device: torch.device,
    *,
    validation: Validation | None = None,
    checkpoint: FilePath | None = None,
    distributed: bool = False,
    progress: bool = False,
) -> tuple[Boxes, list[Epoch]]:
    epochs, softness = settings.epochs_for(len(users.items)), temperatures(settings.dim)
    pairs = Pairs.of(users, attributes, epochs).to(device)
    batch_size = settings.batch_size_for(len(pairs.queries))
    plan = phases(epochs, math.ceil(len(pairs.queries) / batch_size))
    generator = torch.Generator().manual_seed(settings.seed)
    tables = [
        place_at_random(torch.empty(rows, 2, settings.dim, dtype=torch.float32), 1.0, generator).to(
            device
        )
        for rows in (len(users) + len(attributes), users.num_items)
    ]

    @functools.cache
    def identity() -> str:
        held_out = (
            ()
            if validation is None
            else (validation.users, validation.targets, validation.patience)
        )
        sets = users.starts, users.items, attributes.starts, attributes.items
        return fingerprint(settings, device.type, *sets, *held_out)

    worker = Together(tables, len(users), identity()) if distributed else Alone()
    # A rank sees only its share of the steps, and must forget as much in them as one process would.
    betas = 0.9**worker.size, 0.999**worker.size
    trainer = bk.Trainer(*tables, betas=betas, seed=settings.seed + worker.rank, **softness)
    state = Progress(trainer, tables)
    saves = None if checkpoint is None else Checkpoint(checkpoint, identity(), worker)
    if saves:
        saves.resume(state.restore)

    def as_boxes(query_table: Tensor, item_table: Tensor) -> Boxes:
        user_table, attribute_table = query_table.split([len(users), len(attributes)])
        return Boxes(user_table, attribute_table, item_table, softness)

    size = len(pairs.queries)
    with tqdm(
        desc="Fitting",
        initial=state.next_epoch * size,
        total=len(plan) * size,
        unit=" pairs",
        unit_scale=True,
        disable=not progress or worker.rank > 0,
    ) as bar:
        for number, phase in list(enumerate(plan))[state.next_epoch :]:
            if validation and state.has_stalled(phase.loss, validation.patience):
                continue
            weights = pairs.weights.where(
                pairs.queries < len(users), phase.tag_factor * settings.attribute_weight
            )
            loss = worker.epoch(
                state.trainer,
                pairs._replace(weights=weights),
                number,
                loss=phase.loss,
                negatives=settings.negatives,
                negative_weight=phase.negative_weight,
                batch_size=batch_size,
                learning_rate=phase.rate_factor * settings.learning_rate,
                progress=bar.update,
            )
            if phase.is_averaged:
                state.average()
            ndcg = validation.ndcg(as_boxes(*state.model)) if validation else None
            if ndcg and all(ndcg > (epoch.validation_ndcg or 0) for epoch in state.history):
                state.best = [table.clone() for table in state.model]
            state.history.append(Epoch(phase.loss, loss, ndcg))
            state.next_epoch = number + 1
            bar.set_postfix(epoch=len(state.history), loss=loss, refresh=False)
            if saves:
                saves.save_if_due(state.store)
    return as_boxes(*(state.best or state.model)), state.history
