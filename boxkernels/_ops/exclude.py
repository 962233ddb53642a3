"""Bring the forms of `exclude` into the three that csrc/core/search.h reads."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops.arguments import broadcasts_to
from boxkernels._ops.indices import check_index_range, check_index_tensor

Exclude = Tensor | list[Tensor] | tuple[Tensor, ...] | None


class Exclusions(NamedTuple):
    for_all: Tensor | None  # bool [M]
    per_query: Tensor | None  # bool [Q, M]
    keys: Tensor | None  # query × M + item, ascending


def read_exclusions(exclude: Exclude, batch: tuple[int, ...], items: Tensor) -> Exclusions:
    parts = [] if exclude is None else exclude if isinstance(exclude, (list, tuple)) else [exclude]
    size, queries = len(items), math.prod(batch)
    for_all, per_query, keys = [], [], []
    for part in parts:
        _check_part(part, batch, items)
        shared = math.prod(part.shape[:-1]) == 1
        if part.layout != torch.strided:
            keys.append(_sparse_keys(part, size))
        elif part.dtype == torch.bool:
            if shared:
                for_all.append(part.reshape(size))
            else:
                per_query.append(part.expand(*batch, size))
        elif shared:
            # The padding, -1, falls on the spare last place.
            mask = part.new_zeros(size + 1, dtype=torch.bool)
            for_all.append(mask.index_put_((part.flatten().long(),), mask.new_ones(()))[:size])
        else:
            indices = part.expand(*batch, -1).reshape(queries, part.shape[-1]).long()
            starts = torch.arange(queries, device=items.device)[:, None] * size
            keys.append((starts + indices)[indices >= 0])
    lists = sum(part.dim() == 1 and part.dtype != torch.bool for part in parts)
    if lists > 1 and queries > 1:
        raise ValueError(
            "exclude has several lists of indices. For one list per query, pad them with -1 into "
            "[..., E]; to exclude them all from every query, concatenate them"
        )
    return Exclusions(_either(for_all), _either(per_query), _ascending(keys))


def _check_part(part: Tensor, batch: tuple[int, ...], items: Tensor) -> None:
    if not isinstance(part, Tensor):
        raise TypeError(f"exclude must be a tensor or a list of them, got {type(part).__name__}")
    if part.device != items.device:
        raise ValueError(f"exclude is on {part.device} but the items are on {items.device}")
    if part.layout != torch.strided:
        if part.shape != (shape := (math.prod(batch), len(items))) or part.dense_dim():
            raise ValueError(
                f"a sparse exclude must have shape {list(shape)}, got {list(part.shape)}"
            )
        return
    if part.dim() == 0 or not broadcasts_to(part.shape[:-1], batch):
        raise ValueError(
            f"exclude {list(part.shape)} must be [..., M] or [..., E], with leading dimensions "
            f"that broadcast to the queries' {list(batch)}"
        )
    if part.dtype != torch.bool:
        check_index_tensor("exclude", part, items)
        check_index_range("exclude", part, len(items), least=-1)
    elif part.shape[-1] != len(items):
        raise ValueError(
            f"a mask in exclude must have {len(items):,} columns, got {part.shape[-1]:,}"
        )


def _sparse_keys(matrix: Tensor, size: int) -> Tensor:
    indices: Tensor = matrix.to_sparse_coo()._indices()
    rows, columns = indices.unbind()
    check_index_range("exclude", columns, size)
    return rows * size + columns


def _either(masks: list[Tensor]) -> Tensor | None:
    return functools.reduce(torch.logical_or, masks).contiguous() if masks else None


def _ascending(parts: list[Tensor]) -> Tensor | None:
    if not parts:
        return None
    keys = torch.cat(parts)
    return keys.sort().values if (keys[1:] < keys[:-1]).any() else keys
