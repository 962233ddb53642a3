"""Items prepared for search."""

from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops import extension
from boxkernels._ops.arguments import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    check_table,
    check_temperatures,
    result_dtype,
)
from boxkernels._ops.precision import precision_for
from boxkernels.geometry import log_volume

__all__ = ["Catalogue"]

_TILE = 32  # kBoundTile in csrc/core/search.h


class Searchable(NamedTuple):
    """A catalogue as csrc/binding/search_call.h reads it."""

    items: Tensor
    float64: bool
    tau: Temperature
    nu: Temperature
    gumbel_shift: bool
    order: Tensor | None = None
    bounds: Tensor | None = None

    @staticmethod
    def of(items: Tensor, tau: Temperature, nu: Temperature, gumbel_shift: bool) -> "Searchable":
        check_table("items", items)
        check_temperatures(tau, nu, items)
        if not (items.is_cpu or items.is_cuda):
            raise ValueError(f"items must be on the CPU or a CUDA device, not {items.device}")
        tau, nu = (t.detach().clone() if isinstance(t, Tensor) else t for t in (tau, nu))
        float64 = precision_for(result_dtype([items]), tau, nu) == torch.float64
        return Searchable(items.detach().resolve_neg(), float64, tau, nu, bool(gumbel_shift))

    @property
    def precision(self) -> torch.dtype:
        return torch.float64 if self.float64 else torch.float32

    def with_bounds(self) -> "Searchable":
        # Small items fit inside more queries. Met first, they raise the bar early, and items that
        # share a tile tend to fall below it together.
        volumes = log_volume(
            self.items,
            intersection_temp=self.tau,
            volume_temp=self.nu,
            gumbel_shift=self.gumbel_shift,
        )
        size, _, dims = self.items.shape
        bounds = self.items.new_empty((-(-size // _TILE), dims, 3, _TILE), dtype=self.precision)
        prepared = self._replace(order=volumes.argsort(), bounds=bounds)
        extension.kernels(self.items).prepare(prepared)
        return prepared


class Catalogue:
    """Items `[M, 2, D]` prepared once, so that `topk` and `rank` can skip most of them.

    It is a snapshot, 2.5 times the size of float32 items, which later changes to them do not reach.
    The temperatures are as in `score`, and apply to every search of this catalogue.
    """

    def __init__(
        self,
        items: Tensor,
        *,
        intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
        volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
        gumbel_shift: bool = False,
    ) -> None:
        view = Searchable.of(items, intersection_temp, volume_temp, gumbel_shift)
        snapshot = view.items.clone(memory_format=torch.contiguous_format)
        self._searchable = view._replace(items=snapshot).with_bounds()

    def __len__(self) -> int:
        return len(self._searchable.items)

    def __repr__(self) -> str:
        items = self._searchable.items
        return f"Catalogue({len(items):,} items, D={items.shape[-1]}, device={items.device})"
