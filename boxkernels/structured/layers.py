"""Many users' profiles at once, as sparse matrices, so that scoring them is matrix products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from boxkernels.recommender.base.ids import Id
from boxkernels.recommender.base.item_sets import sparse_tensor
from boxkernels.structured.clauses import Clause, Connective, Item, Or

# Beyond this, a power could underflow before its root is taken.
_LARGEST_PRODUCT_P = 6
# Below this share of nonzero similarities, a sparse product beats a dense one.
_SPARSE_SHARE = 0.02
_BLOCK_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Layer:
    """Clauses of one kind. Each row weighs some clauses of the layer below, or some items."""

    connective: type[Connective]  # `And` only at p = 1, where it is the same as `Or`.
    p: float
    weights: csr_array

    def normalised(self) -> "Layer":
        """With the weights raised to p and summing to 1; at p = ∞, with a largest of 1."""
        weights, sizes = self.weights.astype(np.float64), np.diff(self.weights.indptr)
        # A copy, since scipy would sort the indices of this one.
        weights.data /= np.repeat(weights.copy().max(axis=1).toarray().ravel(), sizes).clip(
            min=1e-300
        )
        if self.p <= _LARGEST_PRODUCT_P:
            weights.data **= self.p
            weights.data /= np.repeat(weights.sum(axis=1), sizes).clip(min=1)
        return replace(self, weights=weights.astype(np.float32))

    def apply(self, values: Tensor) -> Tensor:
        """From `[inputs, candidates]` to `[clauses, candidates]`. The layer must be normalised."""
        starts, inputs, weights = map(
            torch.from_numpy, (self.weights.indptr, self.weights.indices, self.weights.data)
        )
        matrix = sparse_tensor(starts, inputs, weights, self.weights.shape)
        if self.p == math.inf:
            return torch.sparse.mm(matrix, values, "amax")  # type: ignore[no-any-return]
        if self.p <= _LARGEST_PRODUCT_P:
            return _root(torch.sparse.mm(matrix, values.pow(self.p), "sum"), self.p)
        sizes = starts.diff().tolist()
        rows = zip(inputs.split(sizes), weights.split(sizes), strict=True)
        return torch.stack([Or.combine(values[at], w[:, None], p=self.p, dim=0) for at, w in rows])


def score(layers: Sequence[Layer], similarities: csr_array) -> NDArray[np.float32]:
    """`[profiles, items]`, for layers from the innermost out."""
    layers, items = _pruned(layers)
    layers, leaves = [layer.normalised() for layer in layers], similarities[items]
    first = layers[0]
    is_sparse = leaves.nnz < _SPARSE_SHARE * math.prod(leaves.shape)
    if is_sparse and len(layers) == 1 and first.p <= _LARGEST_PRODUCT_P:
        return _root(
            torch.from_numpy((first.weights @ leaves.power(first.p)).toarray()), first.p
        ).numpy()

    tallest = max(max(layer.weights.shape) for layer in layers)
    width = max(_BLOCK_CELLS // tallest, 64)
    # Made first: results kept between the blocks would stop the allocator from reusing them.
    scores = torch.empty(layers[-1].weights.shape[0], leaves.shape[1], dtype=torch.float32)
    for block, values in zip(scores.split(width, 1), _column_blocks(leaves, width), strict=True):
        for layer in layers:
            values = layer.apply(values)
        block.copy_(values)
    return scores.numpy()


def as_clause(layers: Sequence[Layer], row: int, ids: Sequence[Id], weight: float = 1.0) -> Clause:
    """One row of the outermost layer, written out."""
    if not layers:
        return Item(ids[row], weight)
    *below, layer = layers
    entries = slice(*layer.weights.indptr[row : row + 2])
    members = zip(layer.weights.indices[entries], layer.weights.data[entries], strict=True)
    clauses = [as_clause(below, member, ids, float(own)) for member, own in members]
    return layer.connective(*clauses, p=layer.p, weight=weight)


def _root(sums: Tensor, p: float) -> Tensor:
    sums.clamp_(max=1)
    return sums if p == 1 else sums.pow_(1 / p)


def _pruned(layers: Sequence[Layer]) -> tuple[list[Layer], NDArray[np.intp]]:
    """Without what no profile uses, and the items that are left."""
    kept: list[Layer] = []
    used = np.arange(layers[-1].weights.shape[0])
    for layer in reversed(layers):
        weights = layer.weights[used]
        present = np.bincount(weights.indices, minlength=weights.shape[1]) > 0
        used, columns = np.flatnonzero(present), (present.cumsum() - 1)[weights.indices]
        weights = csr_array((weights.data, columns, weights.indptr), (weights.shape[0], len(used)))
        kept.insert(0, replace(layer, weights=weights))
    return kept, used


def _column_blocks(matrix: csr_array, width: int) -> Iterator[Tensor]:
    if matrix.shape[1] <= width:
        yield torch.from_numpy(matrix.toarray())
        return
    columns = matrix.tocsc()
    for first in range(0, matrix.shape[1], width):
        yield torch.from_numpy(columns[:, first : first + width].toarray()).contiguous()
