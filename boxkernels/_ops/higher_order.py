"""Gradients that can be differentiated again, which the kernels' cannot: the reference's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxkernels import reference
from boxkernels._ops.arguments import Temperature
from boxkernels._ops.broadcast import Operation, Plan


def reference_forward(
    plan: Plan, boxes: Sequence[Tensor], tau: Temperature, nu: Temperature
) -> Tensor:
    if plan.operation == Operation.INTERSECT:
        return reference.intersect(boxes[0], 0, intersection_temp=tau)
    if plan.operation == Operation.LOG_VOLUME:
        return reference.log_volume(
            boxes[0], volume_temp=nu, intersection_temp=tau, gumbel_shift=plan.gumbel_shift
        )
    log = plan.operation == Operation.LOG_SCORE
    return reference.evaluate(boxes[1:], plan.expression, boxes[0], tau, nu, plan.gumbel_shift, log)


def reference_backward(
    plan: Plan,
    boxes: Sequence[Tensor],
    tau: Temperature,
    nu: Temperature,
    upstream: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of (τ, ν, *boxes) that are `needed`."""
    return differentiable_gradients(
        lambda tau, nu, *boxes: reference_forward(plan, boxes, tau, nu),
        (tau, nu, *boxes),
        upstream,
        needed,
    )


def differentiable_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor | float],
    upstream: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:
    # A view for each use, or a tensor passed twice would get its whole gradient twice.
    uses = [x.view_as(x) if isinstance(x, Tensor) else x for x in inputs]
    wanted = [
        x for x, is_needed in zip(uses, needed, strict=True) if is_needed and isinstance(x, Tensor)
    ]
    result = function(*uses)
    if not result.requires_grad:
        return [None] * len(inputs)
    gradients = iter(
        torch.autograd.grad(result, wanted, upstream, create_graph=True, materialize_grads=True)
    )
    return [next(gradients) if is_needed else None for is_needed in needed]
