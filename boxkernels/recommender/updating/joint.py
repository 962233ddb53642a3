"""Update jointly trained boxes: new items go among their like, and stale queries are trained."""

import dataclasses

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import boxkernels as bk
from boxkernels.recommender.base.changes import Change, Mask, Rows
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.boxes.base import carried
from boxkernels.recommender.boxes.joint import JointBoxes

# Each step trains every chosen box on this many of its items.
_DRAWS = 4
# The steps and the first rate, for a new box and for one that was trained before.
_NEW, _KNOWN = (300, 0.7), (30, 0.5)


def update_joint_boxes(boxes: JointBoxes, change: Change) -> JointBoxes:
    likes, tags = change.tables.users.strengths, change.tables.attributes.sets
    liked, items = likes.only_likes(), carried(boxes.items, change.items)
    is_unliked = likes.counts() == 0
    is_new = change.items.origins < 0
    lost_all = is_unliked & change.items.stale
    _place(items, is_new | change.first_liked | lost_all, liked, tags, boxes.items.mean(0))
    placed = dataclasses.replace(boxes, items=items, likes=likes)
    # With no attribute to go by, a new one starts as the average user.
    average = (boxes.attributes if len(boxes.attributes) else boxes.users).mean(0)
    return dataclasses.replace(
        placed,
        users=_trained(placed, boxes.users, change.users, liked, boxes.users.mean(0)),
        attributes=_trained(placed, boxes.attributes, change.attributes, tags, average),
    )


def _place(items: Tensor, unplaced: Mask, likes: ItemSets, tags: ItemSets, average: Tensor) -> None:
    """Each goes to the mean of the other items of its users and of its attributes."""
    if not unplaced.any():
        return
    corners = items.flatten(1).numpy(force=True)
    sums = np.tile(average.flatten().numpy(force=True) * 1e-3, (unplaced.sum(), 1))
    counts = np.full(len(sums), 1e-3, np.float32)
    for sets in (likes, tags):
        holders = sets.take(np.flatnonzero(sets.among(unplaced).sizes()))
        others = holders.only(~unplaced[holders.items])
        own = holders.among(unplaced).matrix().T
        sums += own @ _means(others, corners)
        counts += own @ (others.sizes() > 0)
    means = torch.from_numpy(sums / counts[:, None]).to(items)
    items[torch.as_tensor(unplaced, device=items.device)] = means.view(-1, *items.shape[1:])


def _means(sets: ItemSets, corners: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(sets.matrix() @ corners / sets.sizes().clip(min=1)[:, None], np.float32)


def _trained(
    boxes: JointBoxes, before: Tensor, rows: Rows, sets: ItemSets, start: Tensor
) -> Tensor:
    """The users' or the attributes' boxes, with the items held still."""
    table, is_new = carried(before, rows), rows.origins < 0
    table[boxes.tensor(is_new)] = start
    random = np.random.default_rng(boxes.settings.seed)
    for marked, (steps, rate) in ((is_new, _NEW), (rows.stale & ~is_new, _KNOWN)):
        chosen = np.flatnonzero(marked & (sets.sizes() > 0))
        if not len(chosen):
            continue
        own, moving = sets.take(chosen), table[boxes.tensor(chosen)]
        trainer = bk.Trainer(
            moving, boxes.items, seed=boxes.settings.seed, freeze_items=True, **boxes.temperatures
        )
        owners = np.repeat(np.arange(len(own)), _DRAWS)
        for step in range(steps):
            entries = random.integers(own.starts[owners], own.starts[owners + 1])
            trainer.epoch(
                boxes.tensor(owners),
                boxes.tensor(own.items[entries]),
                weights=None if own.values is None else boxes.tensor(own.values[entries]),
                loss="softmax",
                negatives=boxes.settings.descent.negatives,
                batch_size=min(len(owners), 2**14),
                learning_rate=rate * (1 - step / steps),
            )
        table[boxes.tensor(chosen)] = moving
    return table
