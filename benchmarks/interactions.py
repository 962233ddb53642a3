"""MovieLens-1M as index tensors, or a generated stand-in of its shape."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

NUM_USERS, NUM_ITEMS, NUM_PAIRS = 6_040, 3_706, 1_000_209


@dataclass(frozen=True)
class Interactions:
    source: str
    users: Tensor  # [pairs], from 0 to num_users - 1
    items: Tensor  # [pairs], from 0 to num_items - 1
    num_users: int
    num_items: int

    def __len__(self) -> int:
        return len(self.users)

    def __str__(self) -> str:
        sizes = f"{len(self):,} pairs, {self.num_users:,} users, {self.num_items:,} items"
        return f"{self.source}: {sizes}"


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the ml-1m folder or its parent (default: generated data of the same shape)",
    )


def load_interactions(folder: Path | None, device: torch.device) -> Interactions:
    if folder is None:
        source, pairs = "Generated data of MovieLens-1M's shape", _generate_pairs()
    else:
        source, pairs = "MovieLens-1M", _read_pairs(folder)
    (user_ids, users), (item_ids, items) = (
        ids.to(device).unique(return_inverse=True) for ids in pairs
    )
    return Interactions(source, users, items, len(user_ids), len(item_ids))


def _read_pairs(folder: Path) -> tuple[Tensor, Tensor]:
    # Imported here, so that generated data needs neither pandas nor pooch.
    from boxkernels.data import load_movielens_1m

    try:
        ratings = load_movielens_1m(folder).interactions
    except (FileNotFoundError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error
    return torch.tensor(ratings["user"].to_numpy()), torch.tensor(ratings["item"].to_numpy())


def _generate_pairs() -> tuple[Tensor, Tensor]:
    """Distinct pairs, with skewed activity and popularity, and tastes for a model to learn."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    taste = normal(NUM_USERS, 8) @ normal(8, NUM_ITEMS) / 4
    noise = normal(NUM_USERS, NUM_ITEMS)
    affinity = taste + noise + 0.6 * normal(NUM_USERS, 1) + 0.9 * normal(1, NUM_ITEMS)
    # Every user and every item gets at least one pair.
    everyone = torch.arange(NUM_USERS)
    affinity[everyone, everyone % NUM_ITEMS] = torch.inf
    chosen = affinity.flatten().topk(NUM_PAIRS, sorted=False).indices.sort().values
    return chosen // NUM_ITEMS, chosen % NUM_ITEMS
