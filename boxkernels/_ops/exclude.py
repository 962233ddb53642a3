"""Bring the forms of `exclude` into those that the kernels and the reference read.

An operator takes it as `pairs`, the (query, item) entries `[2, E]` of all its sparse matrices, and
`parts`, its masks and lists of indices.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops.arguments import broadcasts_to
from boxkernels._ops.indices import check_index_range, check_index_tensor
from boxkernels._ops.torch_internals import stored_positions

Exclude = Tensor | list[Tensor] | tuple[Tensor, ...] | None


class ExcludedPairs(NamedTuple):
    """As in csrc/core/search/problem.h."""

    for_all: Tensor | None  # bool [M]
    per_query: Tensor | None  # bool [Q, M]
    keys: Tensor | None  # query × M + item, ascending


def split_exclude(
    exclude: Exclude, items: Tensor, count_queries: Callable[[], int]
) -> tuple[Tensor | None, list[Tensor]]:
    """`pairs` and `parts`."""
    given = [] if exclude is None else exclude if isinstance(exclude, (list, tuple)) else [exclude]
    pairs, parts = [], []
    for part in given:
        if not isinstance(part, Tensor):
            raise TypeError(
                f"exclude must be a tensor or a list of them, got {type(part).__name__}"
            )
        if part.layout == torch.strided:
            parts.append(part)
        elif part.shape != (shape := (count_queries(), items.shape[0])) or part.dense_dim():
            raise ValueError(
                f"a sparse exclude must have shape {list(shape)}, got {list(part.shape)}"
            )
        else:
            pairs.append(stored_positions(part))
    lists = sum([part.dim() == 1 and part.dtype != torch.bool for part in parts])
    if lists > 1 and count_queries() > 1:
        raise ValueError(
            "exclude has several lists of indices. For one list per query, pad them with -1 into "
            "[..., E]; to exclude them all from every query, concatenate them"
        )
    return (torch.cat(pairs, 1) if pairs else None), parts


def check_exclude(
    pairs: Tensor | None, parts: Sequence[Tensor], batch: tuple[int, ...], items: Tensor
) -> None:
    if pairs is not None:
        check_index_tensor("exclude", pairs, items)
    size = items.shape[0]
    for part in parts:
        if part.device != items.device:
            raise ValueError(f"exclude is on {part.device} but the items are on {items.device}")
        if part.dim() == 0 or not broadcasts_to(part.shape[:-1], batch):
            raise ValueError(
                f"exclude {list(part.shape)} must be [..., M] or [..., E], with leading dimensions "
                f"that broadcast to the queries' {list(batch)}"
            )
        if part.dtype != torch.bool:
            check_index_tensor("exclude", part, items)
        elif part.shape[-1] != size:
            raise ValueError(
                f"a mask in exclude must have {size:,} columns, got {part.shape[-1]:,}"
            )


def excluded_pairs(
    pairs: Tensor | None, parts: Sequence[Tensor], batch: tuple[int, ...], size: int
) -> ExcludedPairs:
    """For the kernels. It reads the indices, and checks their range."""
    queries = math.prod(batch)
    for_all, per_query, keys = [], [], []
    if pairs is not None:
        rows, columns = pairs.long().unbind()
        check_index_range("exclude", columns, size)
        keys.append(rows * size + columns)
    for part in parts:
        if part.dtype != torch.bool:
            check_index_range("exclude", part, size, least=-1)
        if math.prod(part.shape[:-1]) == 1:
            for_all.append(_as_mask(part, size).reshape(size))
        elif part.dtype == torch.bool:
            per_query.append(part.expand(*batch, size))
        else:
            indices = part.expand(*batch, -1).reshape(queries, part.shape[-1]).long()
            starts = torch.arange(queries, device=part.device)[:, None] * size
            keys.append((starts + indices)[indices >= 0])
    return ExcludedPairs(_either(for_all), _either(per_query), _ascending(keys))


def excluded_mask(pairs: Tensor | None, parts: Sequence[Tensor], scores: Tensor) -> Tensor:
    """For the reference: whether each of the scores `[..., M]` is excluded."""
    size = scores.shape[-1]
    mask = torch.zeros(scores.shape, dtype=torch.bool, device=scores.device)
    if pairs is not None:
        mask = mask.flatten().index_fill(0, pairs[0] * size + pairs[1], True).view(scores.shape)
    for part in parts:
        mask = mask | _as_mask(part, size)
    return mask


def _as_mask(part: Tensor, size: int) -> Tensor:
    if part.dtype == torch.bool:
        return part
    # The padding, -1, falls on a spare first place.
    mask = part.new_zeros((*part.shape[:-1], 1 + size), dtype=torch.bool)
    # The TorchScript exporter to ONNX cannot scatter a Python bool.
    return mask.scatter(-1, part.long() + 1, torch.ones_like(part, dtype=torch.bool))[..., 1:]


def _either(masks: list[Tensor]) -> Tensor | None:
    return functools.reduce(torch.logical_or, masks).contiguous() if masks else None


def _ascending(parts: list[Tensor]) -> Tensor | None:
    if not parts:
        return None
    keys = torch.cat(parts)
    return keys.sort().values if (keys[1:] < keys[:-1]).any() else keys
