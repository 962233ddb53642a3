"""Fit boxes to the items of users and attributes."""

import itertools
import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

import boxkernels as bk
from boxkernels._recommending.ids import Positions
from boxkernels._recommending.item_sets import ItemSets
from boxkernels.nn import place_at_random
from boxkernels.recommender.boxes import Boxes, Temperatures
from boxkernels.recommender.settings import Settings
from boxkernels.recommender.validation import Validation

TEMPERATURES = Temperatures(intersection_temp=2.0, volume_temp=100.0)
NEGATIVE_WEIGHT = 3.0
# Tags met much more often than this in a fit are memorised, and missing ones no longer inferred.
ATTRIBUTE_PASSES, MAX_ATTRIBUTE_REPEATS = 30, 3
FINISHING_SHARE = 0.2
FINISHING_RATES = 0.3, 0.1
NEW_USER_STEPS, NEW_USER_BATCH, NEW_USER_RATE = 100, 32, 0.7


class Epoch(NamedTuple):
    objective: str
    loss: float
    validation_ndcg: float | None


class Phase(NamedTuple):
    loss: Literal["nce", "softmax"]
    rates: list[tuple[float, float]]  # At the start and the end of each epoch.


def train(
    users: ItemSets,
    attributes: ItemSets,
    settings: Settings,
    validation: Validation | None,
    device: torch.device,
    progress: bool,
) -> tuple[Boxes, list[Epoch]]:
    generator = torch.Generator().manual_seed(settings.seed)
    counts = len(users) + len(attributes), users.num_items
    tables = (torch.empty(count, 2, settings.dim, dtype=torch.float32) for count in counts)
    query_table, item_table = (place_at_random(t, 1.0, generator).to(device) for t in tables)
    trainer = bk.Trainer(query_table, item_table, seed=settings.seed, **TEMPERATURES)
    epochs = settings.epochs_for(len(users.items))
    pairs = _pairs(users, attributes, epochs, settings.attribute_weight)
    queries, items, weights = (tensor.to(device) for tensor in pairs)

    def snapshot() -> Boxes:
        user_table, attribute_table = query_table.clone().split([len(users), len(attributes)])
        return Boxes(user_table, attribute_table, item_table.clone(), TEMPERATURES)

    history: list[Epoch] = []
    best, best_ndcg = None, 0.0
    with tqdm(
        desc="Fitting",
        total=epochs * len(queries),
        unit=" pairs",
        unit_scale=True,
        disable=not progress,
    ) as bar:
        for phase in _phases(epochs, settings.learning_rate):
            phase_best, since_best = 0.0, 0
            for rates in phase.rates:
                loss = trainer.epoch(
                    queries,
                    items,
                    weights=weights,
                    loss=phase.loss,
                    negatives=settings.negatives,
                    negative_weight=NEGATIVE_WEIGHT if phase.loss == "nce" else 1.0,
                    batch_size=settings.batch_size_for(len(queries)),
                    learning_rate=rates,
                    progress=bar.update,
                )
                bar.set_postfix(epoch=len(history) + 1, loss=loss, refresh=False)
                if validation is None:
                    history.append(Epoch(phase.loss, loss, None))
                    continue
                boxes = snapshot()
                ndcg = validation.ndcg(boxes)
                history.append(Epoch(phase.loss, loss, ndcg))
                if ndcg > best_ndcg:
                    best, best_ndcg = boxes, ndcg
                phase_best, since_best = (
                    max(phase_best, ndcg),
                    0 if ndcg > phase_best else since_best + 1,
                )
                if since_best == validation.patience:
                    break
    return best or snapshot(), history


def fit_new_user(boxes: Boxes, liked: Positions, settings: Settings) -> Tensor:
    """A box `[1, 2, D]` that starts as the average user's and moves to take in the liked items."""
    user = boxes.users.mean(0, keepdim=True)
    trainer = bk.Trainer(
        user, boxes.items, seed=settings.seed, freeze_items=True, **boxes.temperatures
    )
    items = boxes.tensor(liked).repeat(math.ceil(NEW_USER_STEPS * NEW_USER_BATCH / len(liked)))
    trainer.epoch(
        torch.zeros_like(items),
        items,
        loss="softmax",
        negatives=settings.negatives,
        batch_size=NEW_USER_BATCH,
        learning_rate=(NEW_USER_RATE, 0.0),
    )
    return user


def _pairs(
    users: ItemSets, attributes: ItemSets, epochs: int, attribute_weight: float
) -> tuple[Tensor, ...]:
    """An epoch's rows of the query table, where attributes follow users, with items and weights."""
    repeats = min(max(round(ATTRIBUTE_PASSES / epochs), 1), MAX_ATTRIBUTE_REPEATS)
    queries = np.concatenate([users.rows(), *[attributes.rows() + len(users)] * repeats])
    items = np.concatenate([users.items, *[attributes.items] * repeats])
    weights = np.ones(len(items), dtype=np.float32)
    weights[len(users.items) :] = attribute_weight
    return tuple(map(torch.from_numpy, (queries, items, weights)))


def _phases(epochs: int, rate: float) -> list[Phase]:
    """The contrastive loss makes scores behave as probabilities; the softmax sharpens the order."""
    finishing = round(epochs * FINISHING_SHARE)
    falling = (rate * np.linspace(*FINISHING_RATES, finishing + 1)).tolist()
    return [
        Phase("nce", [(rate, rate)] * (epochs - finishing)),
        Phase("softmax", list(itertools.pairwise(falling))),
    ]
