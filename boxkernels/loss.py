"""Losses over sampled negatives, with lookup, score, loss and gradient fused."""

from typing import Literal

import torch
from torch import Tensor

from boxkernels._ops.arguments import check_tables
from boxkernels._ops.indices import check_loss_rows
from boxkernels._ops.loss import NCE_LOSS, SOFTMAX_LOSS, SampledLoss
from boxkernels._ops.options import check_amount
from boxkernels._ops.route import call
from boxkernels._ops.temperatures import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    as_operands,
)
from boxkernels.nn import BoxEmbedding

__all__ = ["nce_loss", "softmax_loss"]

Reduction = Literal["mean", "sum", "none"]


def nce_loss(
    query_table: Tensor | BoxEmbedding,
    item_table: Tensor | BoxEmbedding,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    weights: Tensor | None = None,
    negative_weight: float = 1.0,
    reduction: Reduction = "mean",
    sparse: bool | None = None,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """Noise-contrastive loss: -log p(positive) - negative_weight × mean log(1 - p(negative)).

    Here p is `score(query, item)`, which describes the temperatures.

    Args:
        query_table: A `BoxEmbedding` or boxes `[N, 2, D]`, such as users and attributes.
        item_table: The same, `[M, 2, D]`. It may be `query_table` itself.
        queries: Rows `[B]` of `query_table`.
        positives: Rows `[B]` of `item_table` that belong in each query.
        negatives: Rows `[B, K]` of `item_table` that do not.
        weights: `[B]`, multiplying each row's loss.
        negative_weight: How much all of a row's negatives count against its positive.
        reduction: "mean" divides the weighted sum by B; "none" returns `[B]`.
        sparse: Give the tables sparse gradients, as `torch.nn.Embedding` can. By default a module
            has them if it was made `sparse`, and a tensor does not.

    Raises:
        IndexError: An index is out of range. Checking this synchronises a GPU, so it is skipped
            while a CUDA graph is captured; such a row then has a loss of NaN.
    """
    return _sampled_loss(
        query_table, item_table, queries, positives, negatives, weights, reduction, sparse,
        intersection_temp, volume_temp, gumbel_shift,
        loss=NCE_LOSS, negative_weight=check_amount("negative_weight", negative_weight),
    )  # fmt: skip


def softmax_loss(
    query_table: Tensor | BoxEmbedding,
    item_table: Tensor | BoxEmbedding,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    weights: Tensor | None = None,
    reduction: Reduction = "mean",
    sparse: bool | None = None,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """Sampled softmax over the log scores: -log(p(positive) / Σ p(positive and negatives)).

    The arguments are those of `nce_loss`.
    """
    return _sampled_loss(
        query_table, item_table, queries, positives, negatives, weights, reduction, sparse,
        intersection_temp, volume_temp, gumbel_shift, loss=SOFTMAX_LOSS, negative_weight=1.0,
    )  # fmt: skip


def _sampled_loss(
    query_table: Tensor | BoxEmbedding,
    item_table: Tensor | BoxEmbedding,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    weights: Tensor | None,
    reduction: Reduction,
    sparse: bool | None,
    tau: Temperature,
    nu: Temperature,
    gumbel_shift: bool,
    *,
    loss: SampledLoss,
    negative_weight: float,
) -> Tensor:
    query_boxes, item_boxes = _weight_of(query_table), _weight_of(item_table)
    check_tables(query_boxes, item_boxes)
    check_loss_rows(item_boxes, queries, positives, negatives, weights)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    if sparse and not (query_boxes.is_leaf and item_boxes.is_leaf):
        raise ValueError("sparse=True needs tables that are parameters, not computed from them")
    candidates = torch.cat([positives[:, None], negatives], 1)
    sparse_queries = sparse_items = bool(sparse)
    if isinstance(query_table, BoxEmbedding):
        query_boxes, queries, sparse_queries = _corners(query_table, queries, sparse)
    if isinstance(item_table, BoxEmbedding):
        item_boxes, candidates, sparse_items = _corners(item_table, candidates, sparse)

    scalars = *as_operands(tau, nu), negative_weight
    operands = *scalars, query_boxes, item_boxes, queries, candidates
    losses = call(loss, operands, (bool(gumbel_shift), sparse_queries, sparse_items))[0]
    if weights is not None:
        # A row without weight counts for nothing, even if hard boxes make its loss infinite.
        losses = losses.masked_fill(losses.isinf() & (weights == 0), 0) * weights
    if reduction == "none":
        return losses
    # An empty batch has a loss of 0, not the NaN that would spoil every weight it reaches.
    return losses.mean() if reduction == "mean" and losses.shape[0] else losses.sum()


def _weight_of(table: Tensor | BoxEmbedding) -> Tensor:
    return table.weight if isinstance(table, BoxEmbedding) else table


def _corners(
    module: BoxEmbedding, rows: Tensor, sparse: bool | None
) -> tuple[Tensor, Tensor, bool]:
    """A table of corners, the places of `rows` in it, and whether its gradient is to be sparse."""
    sparse = bool(module.sparse if sparse is None else sparse)
    if module.parameterization == "corners":
        return module.weight, rows, sparse
    # Only the rows in use are converted, and their lookup gives the weight its gradient.
    boxes = module.look_up(rows.flatten().long(), sparse=sparse)
    return boxes, torch.arange(rows.numel(), device=rows.device).view(rows.shape), False
