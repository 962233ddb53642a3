"""The paper's vector baselines, as modules from `rows [B]` and `items [B, K]` to logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxkernels.recommender.base.item_sets import ItemSets, sparse_tensor

DIM = 128  # As many numbers as a box of 64 dimensions.


class Network(nn.Module):
    def __init__(self, pairs: ItemSets, sparse: bool = False) -> None:
        super().__init__()
        self.rows, self.items = (nn.Embedding(count, DIM, sparse=sparse) for count in pairs.shape)
        for table in (self.rows, self.items):
            nn.init.normal_(table.weight, std=0.1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        """Of every row and every item."""
        return self.rows.weight, self.items.weight

    def all_logits(self, rows: Tensor, items: Tensor) -> Tensor:
        """From vectors `[B, DIM]` and `[M, DIM]`, `[B, M]`."""
        return rows @ items.T

    def forward(self, rows: Tensor, items: Tensor) -> Tensor:
        return _dot(self.rows(rows)[:, None], self.items(items))


class MatrixFactorisation(Network):
    """A dot product. Any bias is learned as one of its dimensions."""


class NeuMF(Network):
    """He et al. (2017): half of each vector goes to a weighted dot product, half to an MLP."""

    def __init__(self, pairs: ItemSets, sparse: bool = False) -> None:
        super().__init__(pairs, sparse)
        half = DIM // 2
        self.product_weights = nn.Parameter(torch.ones(half))
        # Together, the first layer. Apart, each is applied once per vector rather than per pair.
        self.row_layer, self.item_layer = nn.Linear(half, half), nn.Linear(half, half, bias=False)
        self.tower = nn.Sequential(
            nn.ReLU(), nn.Linear(half, half // 2), nn.ReLU(), nn.Linear(half // 2, 1)
        )

    def all_logits(self, rows: Tensor, items: Tensor) -> Tensor:
        height = max(2**20 // len(items), 1)
        return torch.cat([self._logits(some[:, None], items) for some in rows.split(height)])

    def forward(self, rows: Tensor, items: Tensor) -> Tensor:
        return self._logits(self.rows(rows)[:, None], self.items(items))

    def _logits(self, rows: Tensor, items: Tensor) -> Tensor:
        row_factors, row_inputs = rows.chunk(2, -1)
        item_factors, item_inputs = items.chunk(2, -1)
        hidden: Tensor = self.tower(self.row_layer(row_inputs) + self.item_layer(item_inputs))
        return hidden[..., 0] + _dot(row_factors * self.product_weights, item_factors)


class LightGCN(Network):
    """He et al. (2020): a dot product of vectors that are averaged over the graph of pairs."""

    graph: Tensor

    def __init__(self, pairs: ItemSets, layers: int = 3) -> None:
        super().__init__(pairs)
        self.layers = layers
        by_item, rows = pairs.transposed(), len(pairs)
        starts = torch.cat(
            [torch.tensor(pairs.starts[:-1]), len(pairs.items) + torch.tensor(by_item.starts)]
        )
        columns = torch.cat([rows + torch.tensor(pairs.items), torch.tensor(by_item.items)])
        degrees = starts.diff()
        weights = (degrees.repeat_interleave(degrees) * degrees[columns]).rsqrt()
        graph = sparse_tensor(starts, columns, weights, (len(degrees), len(degrees)))
        self.register_buffer("graph", graph, persistent=False)

    def vectors(self) -> tuple[Tensor, Tensor]:
        total = layer = torch.cat(super().vectors())
        for _ in range(self.layers):
            layer = _SymmetricProduct.apply(self.graph, layer)
            total = total + layer
        rows, items = (total / (self.layers + 1)).split(
            [len(self.rows.weight), len(self.items.weight)]
        )
        return rows, items

    def forward(self, rows: Tensor, items: Tensor) -> Tensor:
        row_vectors, item_vectors = self.vectors()
        return _dot(
            functional.embedding(rows[:, None], row_vectors),
            functional.embedding(items, item_vectors),
        )


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)


class _SymmetricProduct(torch.autograd.Function):
    """torch's own backward pass would transpose the graph at every step."""

    @staticmethod
    def forward(ctx: Any, graph: Tensor, vectors: Tensor) -> Tensor:
        ctx.graph = graph
        return graph @ vectors

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, ctx.graph @ upstream


def sampled_loss(logits: Tensor, negative_weight: float = 1.0) -> Tensor:
    """`[B]`, from each row's logits for its item and then its negatives. It is the boxes' loss."""
    negatives = functional.softplus(logits[:, 1:]).mean(1)
    return functional.softplus(-logits[:, 0]) + negative_weight * negatives
