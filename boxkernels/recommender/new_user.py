"""Fit a box for someone who was not in the data."""

import math

import torch
from torch import Tensor

import boxkernels as bk
from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.boxes import Boxes
from boxkernels.recommender.settings import Settings

STEPS, BATCH_SIZE, RATE = 100, 32, 0.7


def fit_new_user(boxes: Boxes, liked: Positions, settings: Settings) -> Tensor:
    """A box `[1, 2, D]` that starts as the average user's and moves to take in the liked items."""
    user = boxes.users.mean(0, keepdim=True)
    trainer = bk.Trainer(
        user, boxes.items, seed=settings.seed, freeze_items=True, **boxes.temperatures
    )
    items = boxes.tensor(liked).repeat(math.ceil(STEPS * BATCH_SIZE / len(liked)))
    trainer.epoch(
        torch.zeros_like(items),
        items,
        loss="softmax",
        negatives=settings.negatives,
        batch_size=BATCH_SIZE,
        learning_rate=(RATE, 0.0),
    )
    return user
