"""Who runs a fit's epochs: one process, or every rank of `torch.distributed`."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

import boxkernels as bk
from boxkernels.recommender.recipe import Pairs

T = TypeVar("T")

# Between exchanges, over all ranks. More would let them drift apart, and fewer would mostly wait.
STEPS_PER_ROUND = 64


class Alone:
    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Every rank's."""
        return [value]

    def epoch(self, trainer: bk.Trainer, pairs: Pairs, number: int, **options: Any) -> float:
        return trainer.epoch(pairs.queries, pairs.items, weights=pairs.weights, **options)


class Together(Alone):
    """In an epoch, each user belongs to one rank. The ranks take some steps alone, then merge their
    changes to the items and attributes that they touched. It ends with equal tables everywhere."""

    def __init__(self, tables: list[Tensor], users: int, identity: str) -> None:
        if not distributed.is_initialized():
            raise RuntimeError("distributed=True needs torch.distributed.init_process_group first")
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        if len(set(self.gather(identity))) > 1:
            raise ValueError("every rank must be given the same data and settings")
        queries, items = tables
        self._users, self._tables = users, (queries[:users], queries[users:], items)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        distributed.all_gather_object(values, value)
        return values

    def epoch(self, trainer: bk.Trainer, pairs: Pairs, number: int, **options: Any) -> float:
        generator = torch.Generator().manual_seed(number)
        pairs = self._share(pairs, generator)
        counts, first_attribute = self.gather(len(pairs.queries)), self._users
        users, attributes, items = map(_Replica, self._tables)
        rounds = math.ceil(sum(counts) / (STEPS_PER_ROUND * options["batch_size"]))
        order = torch.randperm(counts[self.rank], generator=generator)
        total, progress = 0.0, options.pop("progress")
        for chosen in order.to(pairs.queries.device).tensor_split(rounds):
            part = pairs.take(chosen)
            _, negatives = trainer.samples(len(chosen), options["negatives"])
            if len(chosen):
                total += len(chosen) * super().epoch(trainer, part, number, **options)
            progress(len(chosen) * self.size)
            items.merge(torch.cat([part.items, negatives.flatten()]))
            attributes.merge(part.queries[part.queries >= first_attribute] - first_attribute)
        users.merge(pairs.queries[pairs.queries < first_attribute])
        return math.fsum(self.gather(total)) / sum(counts)

    def _share(self, pairs: Pairs, generator: torch.Generator) -> Pairs:
        """Users are dealt afresh, or a rank's Adam might only ever meet a rare item as a negative.
        Attributes are too few to deal out whole."""
        device, is_user = pairs.queries.device, pairs.queries < self._users
        turns = torch.randint(self.size, is_user.shape, generator=generator).to(device)
        users = torch.randperm(self._users, generator=generator).to(device)
        turns[is_user] = users[pairs.queries[is_user]] % self.size
        return pairs.take(turns == self.rank)


class _Replica:
    """This rank's copy of a table, on which all ranks agree for now."""

    def __init__(self, table: Tensor) -> None:
        self._table, self._agreed = table, table.clone()

    def merge(self, touched: Tensor) -> None:
        """Apply every rank's changes. Only rows that some rank touched are sent."""
        marks = self._table.new_zeros(len(self._table), dtype=torch.uint8).index_fill_(
            0, touched, 1
        )
        distributed.all_reduce(marks, distributed.ReduceOp.MAX)
        rows = marks.nonzero()[:, 0]
        before = self._agreed[rows]
        changes = self._table[rows].sub_(before)
        distributed.all_reduce(changes)
        self._table[rows] = self._agreed[rows] = before.add_(changes)
