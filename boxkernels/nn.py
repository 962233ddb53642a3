"""Trainable tables of boxes."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from boxkernels._ops.indices import sparse_rows

__all__ = ["BoxEmbedding", "SparseBoxEmbedding"]

Parameterization = Literal["corners", "lower_side"]

_STARTING_SIDE = 0.1  # As a share of the scale.


class BoxEmbedding(torch.nn.Module):
    """A lookup table of boxes, as `torch.nn.Embedding` is one of vectors.

    Args:
        num_boxes: The number of rows.
        dim: D.
        parameterization: What `weight` `[num_boxes, 2, D]` holds. "corners": the lower and the
            upper corner, free to cross. "lower_side": the lower corner, and a number whose
            softplus is the side, so that a box is never inverted.
        scale: Boxes start with sides of a tenth of this, placed at random in [0, scale]. It suits
            temperatures of up to τ = 2 × scale and ν = 100 × scale.
        sparse: Give `weight` a sparse gradient, for `torch.optim.SparseAdam`. Under
            `DistributedDataParallel`, use `SparseBoxEmbedding` instead.
    """

    weight: Tensor

    def __init__(
        self,
        num_boxes: int,
        dim: int,
        *,
        parameterization: Parameterization = "corners",
        scale: float = 0.01,
        sparse: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if parameterization not in ("corners", "lower_side"):
            raise ValueError(
                f'parameterization must be "corners" or "lower_side", got {parameterization!r}'
            )
        if num_boxes < 0 or dim < 1:
            raise ValueError(f"num_boxes must be >= 0 and dim >= 1, got {num_boxes} and {dim}")
        if not 0 < scale < torch.inf:
            raise ValueError(f"scale must be positive, got {scale}")
        self.num_boxes, self.dim = num_boxes, dim
        self.parameterization, self.scale, self.sparse = parameterization, scale, sparse
        self.weight = torch.nn.Parameter(torch.empty(num_boxes, 2, dim, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        place_at_random(self.weight, self.scale)
        if self.parameterization == "lower_side":
            self.weight[:, 1] = self.scale * math.log(math.expm1(_STARTING_SIDE))

    def forward(self, indices: Tensor) -> Tensor:
        """The boxes `[..., 2, D]` at indices `[...]`."""
        return self._corners(_lookup(self.weight, indices, self.sparse))

    def boxes(self) -> Tensor:
        """Every box, `[num_boxes, 2, D]`."""
        return self._corners(self.weight)

    def extra_repr(self) -> str:
        return f"{self.num_boxes}, {self.dim}, parameterization={self.parameterization!r}"

    def _corners(self, rows: Tensor) -> Tensor:
        if self.parameterization == "corners":
            return rows
        lower, raw_side = rows.unbind(-2)
        return torch.stack([lower, lower + functional.softplus(raw_side, 1 / self.scale)], -2)


class _PassesForEmbedding(torch.nn.Embedding):
    def __init__(self) -> None:
        torch.nn.Module.__init__(self)


class SparseBoxEmbedding(BoxEmbedding, _PassesForEmbedding):
    """`BoxEmbedding(sparse=True)` that also counts as a `torch.nn.Embedding`, the only module from
    which `DistributedDataParallel` expects a sparse gradient."""

    def __init__(self, num_boxes: int, dim: int, **options: Any) -> None:
        super().__init__(num_boxes, dim, sparse=True, **options)


def place_at_random(
    boxes: Tensor, scale: float, generator: torch.Generator | None = None
) -> Tensor:
    """Fill `boxes` `[N, 2, D]` with small cubes inside [0, scale], as training starts from."""
    lower, upper = boxes.unbind(1)
    lower.uniform_(0, (1 - _STARTING_SIDE) * scale, generator=generator)
    upper.copy_(lower + _STARTING_SIDE * scale)
    return boxes


def _lookup(table: Tensor, indices: Tensor, sparse: bool) -> Tensor:
    if sparse:
        return _SparseLookup.apply(table, indices)  # type: ignore[no-any-return]
    return functional.embedding(indices, table.flatten(1)).view(*indices.shape, *table.shape[1:])


class _SparseLookup(torch.autograd.Function):
    """torch's own sparse lookup takes only matrices, and a sparse gradient cannot be reshaped."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(indices)
        ctx.table_shape = table.shape
        return _lookup(table, indices, sparse=False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (indices,) = ctx.saved_tensors
        return sparse_rows(indices.clone(), upstream, ctx.table_shape), None
