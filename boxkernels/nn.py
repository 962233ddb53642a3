"""Trainable tables of boxes."""

import math
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import Self

from boxkernels._ops.arguments import BOX_DTYPES, check_table
from boxkernels._ops.indices import sparse_rows
from boxkernels._ops.options import check_choice
from boxkernels._ops.raw_weights import note_raw_weight
from boxkernels._ops.torch_internals import in_transform, may_have_tangent

__all__ = ["BoxEmbedding", "SparseBoxEmbedding"]

Parameterization = Literal["corners", "lower_side"]
# A state dict records its parameterization by its place here, so new ones go last.
_PARAMETERIZATIONS = get_args(Parameterization)
_TO_LOAD_ANYWAY = ". To load it unchecked, delete the state dict's _extra_state entry"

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
        check_choice("parameterization", parameterization, _PARAMETERIZATIONS)
        if num_boxes < 0 or dim < 1:
            raise ValueError(f"num_boxes must be >= 0 and dim >= 1, got {num_boxes} and {dim}")
        if not 0 < scale < torch.inf:
            raise ValueError(f"scale must be positive, got {scale}")
        self.num_boxes, self.dim = num_boxes, dim
        self.parameterization, self.scale, self.sparse = parameterization, scale, sparse
        self.weight = torch.nn.Parameter(torch.empty(num_boxes, 2, dim, device=device, dtype=dtype))
        self.reset_parameters()
        self._note_weight()

    @classmethod
    def from_pretrained(cls, boxes: Tensor, freeze: bool = True, **options: Any) -> Self:
        """A table whose weight is the corners `boxes` `[N, 2, D]` themselves, not a copy.

        It is not trained unless `freeze` is False. The options are those of the constructor.
        """
        check_table("boxes", boxes)
        module = cls(
            len(boxes), boxes.shape[-1], parameterization="corners", device="meta", **options
        )
        module.weight = torch.nn.Parameter(boxes.detach(), requires_grad=not freeze)
        return module

    @torch.no_grad()
    def reset_parameters(self) -> None:
        place_at_random(self.weight, self.scale)
        if self.parameterization == "lower_side":
            self.weight[:, 1] = self.scale * math.log(math.expm1(_STARTING_SIDE))

    def forward(self, indices: Tensor) -> Tensor:
        """The boxes `[..., 2, D]` at indices `[...]`."""
        return self._corners(_lookup(self.weight, indices, self.sparse))

    def look_up(self, indices: Tensor, *, sparse: bool) -> Tensor:
        """The same, with a gradient that is sparse or not whatever the module's own setting."""
        return self._corners(_lookup(self.weight, indices, sparse))

    def boxes(self) -> Tensor:
        """Every box, `[num_boxes, 2, D]`."""
        return self._corners(self.weight)

    def extra_repr(self) -> str:
        return f"{self.num_boxes}, {self.dim}, parameterization={self.parameterization!r}"

    def get_extra_state(self) -> Tensor:
        """What `weight` means. It is a tensor, since some file formats hold nothing else."""
        # The scale of plain corners only says where they started.
        scale = 0.0 if self.parameterization == "corners" else self.scale
        place = _PARAMETERIZATIONS.index(self.parameterization)
        return torch.tensor([place, scale], dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        if state.is_meta:
            return
        place, scale = state.tolist()
        if round(place) not in range(len(_PARAMETERIZATIONS)):
            raise RuntimeError(f"the stored weight's parameterization is unknown{_TO_LOAD_ANYWAY}")
        stored = _PARAMETERIZATIONS[round(place)]
        # A state dict may have been cast to a narrower dtype, and back again.
        own_scales = [self.get_extra_state()[1].to(dtype).item() for dtype in BOX_DTYPES]
        same_scale = any(math.isclose(scale, own, rel_tol=1e-6) for own in own_scales)
        if stored != self.parameterization or not (stored == "corners" or same_scale):
            with_scale = "" if stored == "corners" else f", scale={scale:.7g}"
            raise RuntimeError(
                "the stored weight would mean other boxes here; load it into a BoxEmbedding with "
                f"parameterization={stored!r}{with_scale}{_TO_LOAD_ANYWAY}"
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        # A bare weight is taken at its word, and a record without a weight describes nothing.
        key = f"{prefix}_extra_state"
        if key not in state_dict or not any(
            name.startswith(prefix) and name != key for name in state_dict
        ):
            state_dict[key] = self.get_extra_state()
        self.set_extra_state(state_dict[key])  # torch would copy the weight first.
        super()._load_from_state_dict(state_dict, prefix, *others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._note_weight()

    def _note_weight(self) -> None:
        if self.parameterization != "corners":
            note_raw_weight(self)

    def _corners(self, rows: Tensor) -> Tensor:
        if self.parameterization == "corners":
            return rows
        lower, raw_side = rows.unbind(-2)
        return torch.stack([lower, lower + functional.softplus(raw_side, 1 / self.scale)], -2)


class _PassesForEmbedding(torch.nn.Embedding):
    """The attributes that code written for a `torch.nn.Embedding` reads."""

    num_boxes: int
    dim: int
    padding_idx, max_norm, norm_type, scale_grad_by_freq = None, None, 2.0, False

    def __init__(self) -> None:
        torch.nn.Module.__init__(self)

    @property
    def num_embeddings(self) -> int:  # type: ignore[override]
        return self.num_boxes

    @property
    def embedding_dim(self) -> int:  # type: ignore[override]
        return self.dim


class SparseBoxEmbedding(BoxEmbedding, _PassesForEmbedding):  # type: ignore[misc]
    """`BoxEmbedding(sparse=True)` that also counts as a `torch.nn.Embedding`, the only module from
    which `DistributedDataParallel` expects a sparse gradient. NCCL cannot reduce one, so use
    the gloo back end."""

    def __init__(self, num_boxes: int, dim: int, **options: Any) -> None:
        if not options.pop("sparse", True):
            raise ValueError("a SparseBoxEmbedding is always sparse; use BoxEmbedding")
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
    # torch.func and forward mode have no sparse derivatives.
    if sparse and not (in_transform() or may_have_tangent((table,))):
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
