"""The shapes on which the score is measured, and the calls that are measured on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from baselines import COMPILED, KERNELS, compile_afresh
from torch import Tensor

import boxkernels as bk
from boxkernels import reference


class Regime(NamedTuple):
    intersection_temp: float
    volume_temp: float
    centre_deviation: float
    longest_side: float


TRAINED = Regime(2.0, 100.0, 10.0, 40.0)
COLD = Regime(0.01, 0.1, 0.25, 1.0)


@dataclass(frozen=True)
class Case:
    query: tuple[int, ...]
    item: tuple[int, ...]
    dim: int
    regime: Regime = TRAINED
    negated: bool = False  # The query is u & a & ~b, in place of u.
    backward: bool = True

    def __str__(self) -> str:
        cold = ", cold" if self.regime == COLD else ""
        return f"{list(self.query)} × {list(self.item)}, D = {self.dim}{cold}"

    @property
    def scores(self) -> torch.Size:
        return torch.Size(torch.broadcast_shapes(self.query, self.item))

    @property
    def output_bytes(self) -> int:
        return 4 * self.scores.numel()

    @property
    def input_bytes(self) -> int:
        boxes = torch.Size(self.query).numel() + torch.Size(self.item).numel()
        return 4 * 2 * self.dim * boxes


def paired(batch: int, dim: int) -> Case:
    return Case((batch,), (batch,), dim)


def sampled_items(batch: int, samples: int, dim: int, regime: Regime = TRAINED) -> Case:
    return Case((batch, 1), (batch, samples), dim, regime)


def sampled_queries(batch: int, samples: int, dim: int) -> Case:
    return Case((batch, samples), (batch, 1), dim)


def all_pairs(queries: int, items: int, dim: int, regime: Regime = TRAINED) -> Case:
    return Case((queries, 1), (1, items), dim, regime)


class Suite(NamedTuple):
    training: Sequence[Case]
    set_queries: Sequence[Case]
    bandwidth: Sequence[Case] = ()
    ranking: Case = all_pairs(256, 3705, 64)
    memory: Case = all_pairs(1024, 10_000, 64)


CPU_SUITE = Suite(
    training=[
        paired(32, 16),
        paired(1024, 64),
        paired(16_384, 128),
        sampled_items(64, 6, 64),
        sampled_items(1024, 6, 64),
        sampled_items(8192, 21, 64),
        sampled_items(2048, 11, 16),
        sampled_items(1024, 11, 50),
        sampled_items(256, 21, 512),
        sampled_queries(128, 6, 32),
        sampled_queries(2048, 11, 128),
        all_pairs(32, 32, 16),
        all_pairs(256, 1024, 64),
        all_pairs(64, 512, 256),
        sampled_items(1024, 6, 64, COLD),
        all_pairs(128, 512, 64, COLD),
    ],
    set_queries=[
        paired(4096, 64),
        sampled_items(1024, 6, 64),
        sampled_items(1024, 21, 64),
        all_pairs(256, 3705, 64),
    ],
)

# Far larger than an H100's L2 cache, and long enough to hide the launches.
_STREAMED = [
    sampled_items(262_144, 6, 64),
    sampled_items(65_536, 21, 64),
    sampled_items(8192, 21, 512),
]
# Less to compile than on the CPU, because compiling is most of the run.
CUDA_SUITE = Suite(
    training=[
        paired(1_048_576, 16),
        sampled_items(1024, 6, 64),
        *_STREAMED,
        sampled_queries(65_536, 11, 50),
        all_pairs(512, 3705, 64),
        sampled_items(65_536, 6, 128, COLD),
        all_pairs(512, 1024, 128, COLD),
    ],
    set_queries=[sampled_items(32_768, 21, 64), all_pairs(256, 3705, 64)],
    bandwidth=_STREAMED,
)

QUICK_SUITE = Suite(
    training=[sampled_queries(8, 3, 20), all_pairs(4, 8, 16, COLD)],
    set_queries=[sampled_items(8, 3, 16)],
    bandwidth=[sampled_items(8, 3, 16)],
    ranking=all_pairs(4, 8, 16),
    memory=all_pairs(64, 256, 16),
)


def prepare(
    contender: str, case: Case, device: torch.device, *, quick: bool
) -> Callable[[], Sequence[Tensor]]:
    """A call that returns the log scores and any gradients. All contenders get equal inputs."""
    generator = torch.Generator(device).manual_seed(0)

    def random_boxes(leading: tuple[int, ...]) -> Tensor:
        empty = torch.empty((2, *leading, case.dim), device=device)
        centre = empty[0].normal_(0, case.regime.centre_deviation, generator=generator)
        side = empty[1].uniform_(0, case.regime.longest_side, generator=generator)
        boxes = torch.stack([centre - side / 2, centre + side / 2], dim=-2)
        return boxes.requires_grad_(case.backward)

    leaves = 3 if case.negated else 1
    inputs = [random_boxes(leading) for leading in [case.item] + [case.query] * leaves]
    item, user, *others = inputs
    query = bk.Box(user) & bk.Box(others[0]) & ~bk.Box(others[1]) if others else user
    upstream = torch.randn(case.scores, generator=generator, device=device)
    log_score = bk.log_score if contender == KERNELS else reference.log_score
    intersection_temp, volume_temp = case.regime.intersection_temp, case.regime.volume_temp

    def evaluate(query: Tensor | bk.Box, item: Tensor) -> Tensor:
        return log_score(query, item, intersection_temp=intersection_temp, volume_temp=volume_temp)

    forward = compile_afresh(evaluate, quick=quick) if contender == COMPILED else evaluate

    def call() -> Sequence[Tensor]:
        output = forward(query, item)
        gradients = torch.autograd.grad(output, inputs, upstream) if case.backward else ()
        return output, *gradients

    return call
