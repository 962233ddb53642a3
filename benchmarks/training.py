"""An ordinary PyTorch training loop, cut into steps that can be timed."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from interactions import Interactions
from models import TEMPERATURES, BoxModel, Model, starting_boxes
from timing import Work
from torch import Tensor

import boxkernels as bk

NEGATIVES = 5

# From the data, and whether gradients are sparse.
ModelFactory = Callable[[Interactions, bool], Model]


class Training(NamedTuple):
    """`advance` is one step of a loop, or a whole epoch if `calls_per_epoch` is 1."""

    optimiser: str
    advance: Work
    calls_per_epoch: float = 1


def batches(data: Interactions, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless full batches of users and their candidates, with fresh negatives."""
    device = data.users.device
    order = torch.randperm(len(data), device=device)
    users, items = data.users[order], data.items[order]
    for start in itertools.cycle(range(0, len(data) - batch_size + 1, batch_size)):
        candidates = torch.randint(data.num_items, (batch_size, 1 + NEGATIVES), device=device)
        candidates[:, 0] = items[start : start + batch_size]
        yield users[start : start + batch_size], candidates


def pytorch_loops(
    make_model: ModelFactory, data: Interactions, batch_size: int, *, dense_only: bool = False
) -> list[Training]:
    """One loop per optimiser, since which is faster depends on the batch size and the device."""

    def loop(sparse: bool) -> Training:
        model = make_model(data, sparse).to(data.users.device)
        optimiser = (
            torch.optim.SparseAdam(model.parameters(), model.learning_rate)
            if sparse
            else torch.optim.Adam(model.parameters(), model.learning_rate, fused=True)
        )
        stream = batches(data, batch_size)

        def step() -> None:
            optimiser.zero_grad()
            model(*next(stream)).backward()
            optimiser.step()

        return Training("SparseAdam" if sparse else "fused Adam", step, len(data) / batch_size)

    return [loop(sparse) for sparse in ([False] if dense_only else [False, True])]


def fused_trainer(data: Interactions, batch_size: int) -> Training:
    users, items = starting_boxes(data)
    trainer = bk.Trainer(users, items, **TEMPERATURES)
    epoch = partial(
        trainer.epoch, data.users, data.items,
        negatives=NEGATIVES, batch_size=batch_size, learning_rate=BoxModel.learning_rate,
    )  # fmt: skip
    return Training("SparseAdam's rule", epoch)


def loss_and_gradients(
    make_model: ModelFactory, data: Interactions, batch: tuple[Tensor, Tensor]
) -> list[Tensor]:
    model = make_model(data, False).to(data.users.device)
    loss = model(*batch)
    return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]
