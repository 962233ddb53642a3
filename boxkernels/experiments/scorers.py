"""What a trained model offers the experiment."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.metrics import Batch, Ranker

Options = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Log probabilities `[rows, items]`, for some rows of the matrix in which attributes follow
    users."""

    log_scores: Callable[[Tensor], Tensor]
    # Ways to answer a whole query at once, by name.
    geometry: dict[str, Callable[[Batch], Ranker]] = field(default_factory=dict)
    # Whether a logit is a dot product, so that adding logits is adding vectors.
    is_linear: bool = False


class Run(NamedTuple):
    data: Matrices
    device: torch.device
    seed: int


# Yields after each epoch, for as long as it is asked to. A scorer holds only until the next.
Training = Callable[[Run, Options], Iterator[Scorer]]
