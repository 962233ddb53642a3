"""Losses over sampled negatives, with lookup, score, loss and gradient fused."""

from typing import Literal

import torch
from torch import Tensor

from boxkernels._ops.arguments import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    check_tables,
    check_temperatures,
)
from boxkernels._ops.indices import check_loss_rows
from boxkernels._ops.loss import SAMPLED_LOSS, Inputs, direct_losses, reference_losses
from boxkernels._ops.options import check_amount
from boxkernels._ops.route import has_kernels, is_direct, refuse_transforms

__all__ = ["nce_loss", "softmax_loss"]

Reduction = Literal["mean", "sum", "none"]


def nce_loss(
    query_table: Tensor,
    item_table: Tensor,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    weights: Tensor | None = None,
    negative_weight: float = 1.0,
    reduction: Reduction = "mean",
    sparse: bool = False,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """Noise-contrastive loss: -log p(positive) - negative_weight × mean log(1 - p(negative)).

    Here p is `score(query, item)`, which describes the temperatures.

    Args:
        query_table: Boxes `[N, 2, D]`, such as users and attributes.
        item_table: Boxes `[M, 2, D]`. It may be the same tensor.
        queries: Rows `[B]` of `query_table`.
        positives: Rows `[B]` of `item_table` that belong in each query.
        negatives: Rows `[B, K]` of `item_table` that do not.
        weights: `[B]`, multiplying each row's loss.
        negative_weight: How much all of a row's negatives count against its positive.
        reduction: "mean" divides the weighted sum by B; "none" returns `[B]`.
        sparse: Give the tables sparse gradients, as `torch.nn.Embedding` can.

    Raises:
        IndexError: An index is out of range. Checking this synchronises a GPU, so it is skipped
            while a CUDA graph is captured; such a row then has a loss of NaN.
    """
    return _sampled_loss(
        query_table, item_table, queries, positives, negatives, weights, reduction, sparse,
        intersection_temp, volume_temp, gumbel_shift,
        softmax=False, negative_weight=check_amount("negative_weight", negative_weight),
    )  # fmt: skip


def softmax_loss(
    query_table: Tensor,
    item_table: Tensor,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    weights: Tensor | None = None,
    reduction: Reduction = "mean",
    sparse: bool = False,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """Sampled softmax over the log scores: -log(p(positive) / Σ p(positive and negatives)).

    The arguments are those of `nce_loss`.
    """
    return _sampled_loss(
        query_table, item_table, queries, positives, negatives, weights, reduction, sparse,
        intersection_temp, volume_temp, gumbel_shift, softmax=True, negative_weight=1.0,
    )  # fmt: skip


def _sampled_loss(
    query_table: Tensor,
    item_table: Tensor,
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    weights: Tensor | None,
    reduction: Reduction,
    sparse: bool,
    tau: Temperature,
    nu: Temperature,
    gumbel_shift: bool,
    *,
    softmax: bool,
    negative_weight: float,
) -> Tensor:
    check_tables(query_table, item_table)
    are_numbers = check_temperatures(tau, nu, item_table)
    check_loss_rows(item_table, queries, positives, negatives, weights)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    if sparse and not (query_table.is_leaf and item_table.is_leaf):
        raise ValueError("sparse=True needs tables that are parameters, not computed from them")
    inputs = Inputs(
        query_table, item_table, tau, nu,
        queries, torch.cat([positives[:, None], negatives], 1),
        negative_weight, bool(gumbel_shift), softmax, bool(sparse),
    )  # fmt: skip

    if are_numbers and not torch.compiler.is_compiling() and is_direct(inputs[:2] + inputs[4:6]):
        losses = direct_losses(inputs)
    elif has_kernels(item_table):
        refuse_transforms(inputs[:4])
        losses = SAMPLED_LOSS(*inputs.as_tensors())[0]
    else:
        losses = reference_losses(inputs)
    if weights is not None:
        # A row without weight counts for nothing, even if hard boxes make its loss infinite.
        losses = losses.masked_fill(losses.isinf() & (weights == 0), 0) * weights
    if reduction == "none":
        return losses
    # An empty batch has a loss of 0, not the NaN that would spoil every weight it reaches.
    return losses.mean() if reduction == "mean" and losses.shape[0] else losses.sum()
