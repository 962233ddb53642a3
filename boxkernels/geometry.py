"""Volumes and intersections of boxes."""

import torch
from torch import Tensor

from boxkernels._ops.arguments import check_boxes, check_members, neutral_where_masked
from boxkernels._ops.broadcast import INTERSECT, LOG_VOLUME
from boxkernels._ops.route import call
from boxkernels._ops.temperatures import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    as_operands,
)

__all__ = ["intersect", "log_volume"]


def log_volume(
    boxes: Tensor,
    *,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """The natural logarithm of the soft volume of boxes `[..., 2, D]`, as `[...]`.

    The temperatures are as in `score`. `intersection_temp` matters only with `gumbel_shift`.
    """
    check_boxes("boxes", boxes)
    tau, nu = as_operands(intersection_temp, volume_temp)
    return call(LOG_VOLUME, (tau, nu, boxes), ((), bool(gumbel_shift)))[0]


def intersect(
    boxes: Tensor,
    dim: int = -3,
    *,
    mask: Tensor | None = None,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
) -> Tensor:
    """The soft intersection of boxes along one leading axis, which is itself a box.

    Args:
        boxes: `[..., n, ..., 2, D]`.
        dim: The axis to intersect along; by default the last before `2, D`.
        mask: Booleans that broadcast to `boxes.shape[:-2]`. False leaves a box out.
        intersection_temp: As in `score`.

    Returns:
        `boxes` without that axis. The intersection of no boxes is [-inf, inf].
    """
    dim = check_members(boxes, dim, mask)
    members = neutral_where_masked(boxes, mask).movedim(dim, 0)
    if members.shape[0] == 0:
        members = members.sum(0, keepdim=True)
        members = neutral_where_masked(members, members.new_zeros((), dtype=torch.bool))
    return call(INTERSECT, (*as_operands(intersection_temp, 0.0), members), ((), False))[0]
