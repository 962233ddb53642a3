"""Train the models that boxes are compared with."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boxkernels.experiments.networks import LightGCN, Network, NeuMF, sampled_loss
from boxkernels.experiments.scorers import Options, Run, Scorer
from boxkernels.recommender.base.item_sets import ItemSets

# EASE inverts a dense matrix of items × items.
MAX_EASE_ITEMS = 30_000


def train_network(kind: type[Network], run: Run, options: Options) -> Iterator[Scorer]:
    data, device, share = run.data, run.device, options["attribute_share"]
    rows, items, weights = data.stacked(share / (1 - share))
    shape = len(data.users) + len(data.attributes), data.num_items
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        pairs = ItemSets.from_pairs(rows.numpy(), items.numpy(), shape)
        network = (
            LightGCN(pairs, options.get("layers", 3)) if kind is LightGCN else kind(pairs)
        ).to(device)
    rows, items, weights = (column.to(device) for column in (rows, items, weights))
    optimiser = torch.optim.AdamW(
        network.parameters(),
        options["learning_rate"],
        weight_decay=options.get("weight_decay", 0),
        fused=True,
    )
    generator = torch.Generator(device).manual_seed(run.seed)
    while True:
        order = torch.randperm(len(rows), generator=generator, device=device)
        for batch in order.split(options["batch_size"]):
            size = len(batch), 1 + options["negatives"]
            candidates = torch.randint(data.num_items, size, generator=generator, device=device)
            candidates[:, 0] = items[batch]
            losses = sampled_loss(
                network(rows[batch], candidates), options.get("negative_weight", 1)
            )
            optimiser.zero_grad()
            (losses * weights[batch]).mean().backward()
            optimiser.step()
        yield _network_scorer(network)


@torch.no_grad()
def _network_scorer(network: Network) -> Scorer:
    row_vectors, item_vectors = network.vectors()

    @torch.no_grad()
    def log_scores(rows: Tensor) -> Tensor:
        return functional.logsigmoid(network.all_logits(row_vectors[rows], item_vectors))

    return Scorer(log_scores, is_linear=not isinstance(network, NeuMF))


def train_ease(run: Run, options: Options) -> Iterator[Scorer]:
    """Steck (2019): each item's column is regressed on the others', in closed form.

    Users and attributes both are rows of the regression, which is solved once for each kind. An
    attribute is predicted as if its own row had been left out, or EASE would just recite it.
    """
    data, device = run.data, run.device
    if data.num_items > MAX_EASE_ITEMS:
        raise ValueError(f"EASE takes up to {MAX_EASE_ITEMS:,} items, not {data.num_items:,}")
    audience, tags = (_gram(sets, device) for sets in (data.users, data.attributes))

    def inverse(kind: str) -> Tensor:
        gram = audience + options[f"{kind}_tag_weight"] * tags
        gram.diagonal().add_(options[f"{kind}_ridge"])
        return torch.cholesky_inverse(torch.linalg.cholesky(gram))

    def dense(sets: ItemSets) -> Tensor:
        return torch.from_numpy(sets.dense()).to(audience)

    for_users = inverse("user")
    tag_estimates = leave_own_row_out(
        dense(data.attributes), inverse("attribute"), options["attribute_tag_weight"]
    )

    def log_scores(rows: Tensor) -> Tensor:
        estimates = tag_estimates[(rows - len(data.users)).clamp(min=0)]
        is_user = rows < len(data.users)
        known = dense(data.users.take(rows[is_user].numpy(force=True)))
        estimates[is_user] = known - known @ for_users / for_users.diagonal()
        # Least squares estimates a probability, but strays outside [0, 1]. This keeps the order.
        return functional.softplus(estimates, beta=100).tanh().clamp(1e-30, 1 - 1e-6).log()

    yield Scorer(log_scores)


def leave_own_row_out(rows: Tensor, inverse: Tensor, weight: float) -> Tensor:
    """EASE's estimates for some of its rows, which have `weight` in the Gram matrix that `inverse`
    inverts. Leaving a row out divides its residuals by one less its leverage."""
    projected = rows @ inverse
    residuals = projected / inverse.diagonal()
    leverage = weight * ((projected * rows).sum(1, keepdim=True) - projected * residuals)
    return rows - residuals / (1 - leverage).clamp(min=1e-6)


def train_popularity(run: Run, options: Options) -> Iterator[Scorer]:
    counts = np.bincount(run.data.users.items, minlength=run.data.num_items)
    shares = torch.tensor((counts + 1) / (len(run.data.users) + 2), dtype=torch.float32)
    log_shares = shares.log().to(run.device)
    yield Scorer(lambda rows: log_shares.expand(len(rows), -1))


def _gram(sets: ItemSets, device: torch.device) -> Tensor:
    gram = torch.zeros(sets.num_items, sets.num_items, device=device)
    for rows in np.array_split(np.arange(len(sets)), 1 + len(sets) * sets.num_items // 2**25):
        block = torch.from_numpy(sets.take(rows).dense()).to(device).float()
        gram.addmm_(block.T, block)
    return gram
