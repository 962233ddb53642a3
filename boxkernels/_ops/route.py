"""Send a call to the kernels by the shortest route that is safe.

torch's dispatcher and the argument checks cost more than a small batch's arithmetic. So ordinary
tensors in eager mode go straight to the kernel, and are checked once per combination of shapes.
Whatever traces, wraps or fakes tensors gets the registered operator.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from boxkernels._ops import broadcast as _launch
from boxkernels._ops import operators as _ops
from boxkernels._ops.arguments import Temperature, check_operands, check_temperatures
from boxkernels._ops.broadcast import Operation, Plan
from boxkernels._ops.expansion import Expression
from boxkernels._ops.higher_order import reference_forward

_ORDINARY_TYPES = (Tensor, torch.nn.Parameter)
_SCORE = Operation.SCORE
_MAX_PLANS = 1024
_plans: dict[tuple[Any, ...], Plan] = {}


def evaluate(
    operation: Operation,
    boxes: tuple[Tensor, ...],
    expression: Expression,
    tau: Temperature,
    nu: Temperature,
    gumbel_shift: bool,
) -> Tensor:
    if is_compiling() or not is_direct(boxes):
        return _through_operator(operation, boxes, expression, tau, nu, bool(gumbel_shift))

    key: tuple[Any, ...] = (operation, expression, gumbel_shift)
    differentiable = False
    for box in boxes:
        key += (box.shape, box.dtype, box.device, box.layout)
        differentiable |= box.requires_grad
    plan = _plans.get(key)
    if plan is None:
        check_operands(boxes, expression, tau, nu)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        plan = _plans[key] = Plan.of(operation, boxes, expression, bool(gumbel_shift))

    if not check_temperatures(tau, nu, boxes[0]):
        tau, nu = _ops.as_tensor(tau), _ops.as_tensor(nu)
        if not is_direct((tau, nu)):
            return _through_operator(operation, boxes, expression, tau, nu, bool(gumbel_shift))
        differentiable |= tau.requires_grad or nu.requires_grad
    if differentiable and is_grad_enabled():
        return _apply(plan, tau, nu, *boxes)  # type: ignore[no-any-return]
    return _launch.forward(plan, boxes, tau, nu)[0]


def is_direct(values: tuple[Any, ...]) -> bool:
    """Whether nothing is watching, and each value is a tensor just as it lies in memory."""
    for value in values:
        if (
            type(value) not in _ORDINARY_TYPES
            or not (value.is_cpu or value.is_cuda)
            or value.is_neg()
            or value.is_nested
        ):
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or forward_ad._current_level >= 0
    )


def _through_operator(
    operation: Operation,
    boxes: tuple[Tensor, ...],
    expression: Expression,
    tau: Temperature,
    nu: Temperature,
    gumbel_shift: bool,
) -> Tensor:
    check_operands(boxes, expression, tau, nu)
    if not has_kernels(boxes[0]):
        return reference_forward(
            Plan.of(operation, boxes, expression, gumbel_shift), boxes, tau, nu
        )
    refuse_transforms((*boxes, tau, nu))
    operator = _ops.OPERATORS[operation.value]
    temperatures = _ops.as_tensor(tau), _ops.as_tensor(nu)
    values: Tensor = operator(list(boxes), expression, *temperatures, gumbel_shift)[0]
    return values


def has_kernels(tensor: Tensor) -> bool:
    """Other devices get the reference."""
    return tensor.device.type in ("cpu", "cuda", "meta")


def refuse_transforms(values: tuple[Any, ...]) -> None:
    """An operator without a forward derivative would silently drop the tangent."""
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError("the kernels do not support torch.func; use boxkernels.reference")
    if forward_ad._current_level < 0:
        return
    if any(isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in values):
        raise NotImplementedError("the kernels have no forward-mode AD; use boxkernels.reference")


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, tau: Temperature, nu: Temperature, *boxes: Tensor) -> Tensor:
        values, saved = _launch.forward(plan, boxes, tau, nu)
        if not isinstance(tau, Tensor):  # Then neither is.
            # Not keeping the result lets the caller change it in place.
            kept = values if nu == 0 or plan.operation is _SCORE else None
            ctx.call = plan, tau, nu
            ctx.save_for_backward(kept, saved, *boxes)
        else:
            ctx.call = (plan,)
            ctx.save_for_backward(tau, nu, None if plan.intersects else values, saved, *boxes)
        return values

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.call + ctx.saved_tensors
        plan, tau, nu, values, saved = inputs[:5]
        traced = is_grad_enabled() or not is_direct((upstream,)) or upstream._is_zerotensor()
        backward = _ops.traceable_backward if traced else _launch.backward
        needed = ctx.needs_input_grad[1:]
        return None, *backward(plan, inputs[5:], tau, nu, values, saved, upstream, needed)


# Function.apply only adds support for torch.func, which `is_direct` has ruled out.
_apply = super(torch.autograd.Function, _Direct).apply
