"""Hit rates and constraint precision for set queries, over the whole catalogue."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.splits import Queries

CUTOFFS = 10, 20, 50
LIST_LENGTH = 10
MISS = 2**62  # The rank of a target that a method would never return.
_BATCH_CELLS = {"cpu": 2**21, "cuda": 2**26}  # Queries × items.


class Batch(NamedTuple):
    """`Queries` on a device. Row r's user is `distinct_users[users[r]]`."""

    distinct_users: Tensor
    users: Tensor
    wanted: Tensor
    unwanted: Tensor
    targets: Tensor


class Ranker(Protocol):
    """One method's order of the items, for each query of a batch. `excluded` is `[rows, items]`."""

    def ranks(self, targets: Tensor, excluded: Tensor) -> Tensor:
        """From 1, with ties against the target, which is ranked even if it is excluded."""

    def best(self, k: int, excluded: Tensor) -> Tensor:
        """Items `[rows, k]`, with -1 where a list is short."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one method did on each row of some queries."""

    ranks: Tensor  # Under the paper's masking: only the query's other true answers are left out.
    unseen_ranks: Tensor  # With the user's training items left out too.
    listed: Tensor  # The length of the list of unseen items.
    satisfying: Tensor  # How many of those truly satisfy the query's attributes.

    def summary(self) -> dict[str, float]:
        """Percentages."""
        shares = {f"HR@{k}": (self.ranks <= k).double().mean() for k in CUTOFFS}
        shares |= {f"unseen HR@{k}": (self.unseen_ranks <= k).double().mean() for k in CUTOFFS}
        shares["precision"] = self.satisfying.sum() / self.listed.sum().clamp(min=1)
        return {name: 100 * float(share) for name, share in shares.items()}


def measure(
    methods: Callable[[Batch], Mapping[str, Ranker]],
    queries: Queries,
    full: Matrices,
    train: Matrices,
    device: torch.device,
    *,
    use_known_tags: bool = True,
) -> dict[str, Outcome]:
    """With `use_known_tags`, no method returns an item that training tags as unwanted."""
    true_tags, known_tags = (
        torch.from_numpy(m.attributes.dense()).to(device) for m in (full, train)
    )
    parts: dict[str, list[Tensor]] = {}
    for batch in _batches(queries, full.num_items, device):
        distinct = batch.distinct_users.numpy(force=True)
        liked, seen = (
            torch.from_numpy(m.users.take(distinct).dense()).to(device)[batch.users]
            for m in (full, train)
        )
        satisfies = true_tags[batch.wanted[:, 0]]
        for attribute in batch.wanted.T[1:]:
            satisfies &= true_tags[attribute]
        ruled_out = torch.zeros_like(seen)
        for attribute in batch.unwanted.T:
            satisfies &= ~true_tags[attribute]
            if use_known_tags:
                ruled_out |= known_tags[attribute]
        masked = (liked & satisfies) | ruled_out
        masked_or_seen, unlistable = masked | seen, ruled_out | seen
        for name, ranker in methods(batch).items():
            best = ranker.best(min(LIST_LENGTH, full.num_items), unlistable)
            columns = (
                ranker.ranks(batch.targets, masked),
                ranker.ranks(batch.targets, masked_or_seen),
                (best >= 0).sum(1),
                (satisfies.gather(1, best.clamp(min=0)) & (best >= 0)).sum(1),
            )
            parts.setdefault(name, []).append(torch.stack(columns))
    return {name: Outcome(*torch.cat(found, 1).cpu()) for name, found in parts.items()}


def _batches(queries: Queries, num_items: int, device: torch.device) -> Iterator[Batch]:
    size = max(_BATCH_CELLS[device.type] // num_items, 1)
    for first in range(0, len(queries.users), size):
        users, *others = queries.take(slice(first, first + size))
        columns = (*np.unique(users, return_inverse=True), *others)
        yield Batch._make(torch.tensor(column, device=device) for column in columns)
