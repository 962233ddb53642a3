"""Run either kind of training epoch by epoch, with progress, validation and checkpoints."""

import abc
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from tqdm.auto import tqdm

from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.boxes.base import Boxes
from boxkernels.recommender.training.checkpoint import Checkpoint
from boxkernels.recommender.training.validation import Validation

Trained = TypeVar("Trained", bound=Boxes)


class Epoch(NamedTuple):
    objective: str
    loss: float
    validation_ndcg: float | None


class Training(abc.ABC, Generic[Trained]):
    # Early stopping waits until NDCG is this many times the first epoch's.
    CLEAR_GAIN: ClassVar[float] = 1.0

    objectives: list[str]  # Of each epoch. Early stopping skips the rest of a run of like ones.
    pairs: int  # In an epoch.
    device: torch.device

    @abc.abstractmethod
    def epoch(self, number: int, progress: Callable[[int], object]) -> float:
        """Returns the loss."""

    @abc.abstractmethod
    def snapshot(self) -> list[Tensor]:
        """What `boxes` needs of the training as it stands. It is not a copy."""

    @abc.abstractmethod
    def boxes(self, snapshot: list[Tensor]) -> Trained: ...

    @abc.abstractmethod
    def store(self, contents: Contents) -> None: ...

    @abc.abstractmethod
    def restore(self, contents: Contents) -> None: ...

    def stored_list(self, contents: Contents, name: str) -> list[Tensor]:
        """The tensors that `store_list` wrote."""
        names = itertools.takewhile(
            contents.arrays.__contains__, (f"{name}{at}" for at in itertools.count())
        )
        return [torch.tensor(contents.arrays[name], device=self.device) for name in names]

    @staticmethod
    def store_list(contents: Contents, name: str, tensors: list[Tensor]) -> None:
        contents.put_tensors(**{f"{name}{at}": tensor for at, tensor in enumerate(tensors)})


@dataclass(eq=False)
class Schedule(Generic[Trained]):
    training: Training[Trained]
    validation: Validation | None = None
    best: list[Tensor] = field(default_factory=list)  # The snapshot that validated best.
    next_epoch: int = 0
    history: list[Epoch] = field(default_factory=list)

    def finish(self, checkpoint: Checkpoint | None = None, *, progress: bool = False) -> Trained:
        training = self.training
        if checkpoint:
            checkpoint.resume(self._restore)
        with tqdm(
            desc="Fitting",
            initial=self.next_epoch * training.pairs,
            total=len(training.objectives) * training.pairs,
            unit=" pairs",
            unit_scale=True,
            disable=not progress,
        ) as bar:
            for number, objective in list(enumerate(training.objectives))[self.next_epoch :]:
                if self._has_stalled(objective):
                    continue
                loss = training.epoch(number, bar.update)
                self.history.append(Epoch(objective, loss, self._validate()))
                self.next_epoch = number + 1
                bar.set_postfix(epoch=len(self.history), loss=loss, refresh=False)
                if checkpoint:
                    checkpoint.save_if_due(self._store)
            return training.boxes(self.best or training.snapshot())

    def _validate(self) -> float | None:
        if not self.validation:
            return None
        snapshot = self.training.snapshot()
        ndcg = self.validation.ndcg(self.training.boxes(snapshot))
        if all(ndcg > (epoch.validation_ndcg or 0) for epoch in self.history):
            self.best = [tensor.clone() for tensor in snapshot]
        return ndcg

    def _has_stalled(self, objective: str) -> bool:
        if not self.validation:
            return False
        patience = self.validation.patience
        every = [epoch.validation_ndcg or 0 for epoch in self.history]
        own = [epoch.validation_ndcg or 0 for epoch in self.history if epoch.objective == objective]
        if len(own) <= patience or max(every) < self.training.CLEAR_GAIN * every[0]:
            return False
        return max(own[-patience:]) <= max(own[:-patience])

    def _store(self, contents: Contents) -> None:
        self.training.store(contents)
        self.training.store_list(contents, "best", self.best)
        contents.settings.update(next_epoch=self.next_epoch, history=self.history)

    def _restore(self, contents: Contents) -> None:
        self.training.restore(contents)
        self.best = self.training.stored_list(contents, "best")
        self.next_epoch = contents.settings["next_epoch"]
        self.history = [Epoch(*epoch) for epoch in contents.settings["history"]]
