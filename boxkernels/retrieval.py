"""Exact search of a catalogue, without the matrix of all scores."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops import extension
from boxkernels._ops.arguments import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    batch_shape,
    broadcasts_to,
    check_alike,
    check_boxes,
    result_dtype,
    split_query,
)
from boxkernels._ops.exclude import Exclude, read_exclusions
from boxkernels._ops.indices import check_index_range, check_index_tensor
from boxkernels._ops.options import check_count
from boxkernels._ops.program import compile_query
from boxkernels.catalogue import Catalogue, Searchable
from boxkernels.query import Box

__all__ = ["TopK", "rank", "topk"]

# Preparing the items costs about as much as scoring them for this many queries.
_QUERIES_WORTH_PREPARING = 8


class TopK(NamedTuple):
    log_scores: Tensor
    indices: Tensor


def topk(
    query: Tensor | Box,
    items: Tensor | Catalogue,
    k: int,
    *,
    exclude: Exclude = None,
    bias: Tensor | None = None,
    intersection_temp: Temperature | None = None,
    volume_temp: Temperature | None = None,
    gumbel_shift: bool | None = None,
) -> TopK:
    """The k items with the highest `log_score` for each query, best first.

    The result is that of a stable sort of all the scores: ties go to the lower index, and NaN ranks
    highest. It has no gradient.

    Args:
        query: Boxes `[..., 2, D]`, or a `Box` expression whose leaves broadcast.
        items: Boxes `[M, 2, D]`, or a `Catalogue` of them, which is quicker if it is reused.
        k: The length of each list.
        exclude: Items never to return. One or a list of: a boolean mask `[M]` or `[..., M]`;
            indices `[E]` or `[..., E]`, padded with -1; a sparse matrix `[Q, M]` over the flattened
            queries, whose stored entries are excluded.
        bias: A term `[M]` or `[..., M]` added to each item's log score, such as a log prior. The
            results are then those of `log_score(...) + bias`.
        intersection_temp, volume_temp, gumbel_shift: As in `score`, with the same defaults. A
            `Catalogue` has its own.

    Returns:
        `(log_scores, indices)`, both `[..., k]`. A list with fewer than k items to choose from ends
        in indices of -1, with log scores of -inf.
    """
    k = check_count("k", k, 0)
    search = _Search(query, _searchable(items, intersection_temp, volume_temp, gumbel_shift))
    boxes = search.catalogue.items
    log_scores = boxes.new_empty((*search.batch, k), dtype=search.dtype)
    indices = torch.empty_like(log_scores, dtype=torch.int64)
    search.run(exclude, bias, None, log_scores, indices.view(math.prod(search.batch), k))
    return TopK(log_scores, indices)


def rank(
    query: Tensor | Box,
    items: Tensor | Catalogue,
    targets: Tensor,
    *,
    exclude: Exclude = None,
    bias: Tensor | None = None,
    intersection_temp: Temperature | None = None,
    volume_temp: Temperature | None = None,
    gumbel_shift: bool | None = None,
) -> Tensor:
    """The place of each query's target among the items, counting from 1.

    Ties count against the target. Excluded items do not compete, but a target is ranked even if it
    is excluded itself. `targets` holds item indices and broadcasts with the query's leading
    dimensions; the other arguments are as in `topk`.
    """
    catalogue = _searchable(items, intersection_temp, volume_temp, gumbel_shift)
    check_index_tensor("targets", targets, catalogue.items)
    check_index_range("targets", targets, len(catalogue.items))
    search = _Search(query, catalogue, targets.shape)
    ranks = targets.new_empty(search.batch, dtype=torch.int64)
    search.run(
        exclude, bias, targets.long().expand(search.batch).contiguous(), None, ranks.view(-1)
    )
    return ranks


def _searchable(
    items: Tensor | Catalogue, tau: Temperature | None, nu: Temperature | None, shift: bool | None
) -> Searchable:
    if not isinstance(items, Catalogue):
        tau = DEFAULT_INTERSECTION_TEMP if tau is None else tau
        return Searchable.of(items, tau, DEFAULT_VOLUME_TEMP if nu is None else nu, bool(shift))
    if any(argument is not None for argument in (tau, nu, shift)):
        raise ValueError("give intersection_temp, volume_temp and gumbel_shift to the Catalogue")
    return items._searchable


class _Search:
    def __init__(
        self, query: Tensor | Box, catalogue: Searchable, targets: tuple[int, ...] = ()
    ) -> None:
        self.leaves, expression = split_query(query)
        for leaf in self.leaves:
            check_boxes("query", leaf)
            check_alike("query", leaf, "items", catalogue.items)
        self.program = compile_query(expression)
        shapes = [leaf.shape for leaf in self.leaves]
        try:
            self.batch = batch_shape([(*targets, 2, 1), *shapes])
        except ValueError:
            raise ValueError(
                f"the leading dimensions of query {[list(shape) for shape in shapes]} do not "
                f"broadcast{f' with targets {list(targets)}' if targets else ''}"
            ) from None
        self.dtype = result_dtype([catalogue.items, *self.leaves])
        if self.dtype == torch.float64 and not catalogue.float64:
            catalogue = catalogue._replace(float64=True, order=None, bounds=None)
        if catalogue.bounds is None and math.prod(self.batch) >= _QUERIES_WORTH_PREPARING:
            catalogue = catalogue.with_bounds()
        self.catalogue = catalogue

    def run(
        self,
        exclude: Exclude,
        bias: Tensor | None,
        targets: Tensor | None,
        log_scores: Tensor | None,
        results: Tensor,
    ) -> None:
        items = self.catalogue.items
        exclusions = read_exclusions(exclude, self.batch, items)
        rows = None if bias is None else self._bias_rows(bias)
        if results.numel() == 0:
            return
        box = items.shape[1:]
        leaves = tuple(
            leaf.detach().resolve_neg().expand(*self.batch, *box).reshape(len(results), *box)
            for leaf in self.leaves
        )
        extension.kernels(items).search(
            self.catalogue,
            leaves,
            self.program.words,
            self.dtype == torch.float64,
            *exclusions,
            rows,
            targets,
            log_scores,
            results,
        )

    def _bias_rows(self, bias: Tensor) -> Tensor:
        """`[queries, M]`, with contiguous rows, which take no memory if they are all the same."""
        items = self.catalogue.items
        if (
            not isinstance(bias, Tensor)
            or not bias.is_floating_point()
            or bias.layout != torch.strided
        ):
            raise TypeError("bias must be a dense tensor of floating-point numbers")
        if bias.device != items.device:
            raise ValueError(f"bias is on {bias.device} but the items are on {items.device}")
        if bias.shape[-1:] != items.shape[:1] or not broadcasts_to(bias.shape[:-1], self.batch):
            raise ValueError(
                f"bias {list(bias.shape)} must be [{len(items)}] or [..., {len(items)}], with "
                f"leading dimensions that broadcast to the queries' {list(self.batch)}"
            )
        rows = bias.detach().to(self.dtype).resolve_neg().contiguous()
        return rows.expand(*self.batch, -1).reshape(math.prod(self.batch), len(items))
