"""The broadcasting kernels as torch operators, for torch.compile and whatever else traces."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxkernels._ops import broadcast as _launch
from boxkernels._ops.arguments import Temperature, check_operands
from boxkernels._ops.broadcast import Operation, Plan
from boxkernels._ops.higher_order import reference_backward
from boxkernels._ops.registration import Kernel, register

# Temperatures are tensors here, since every new value of a float would be compiled afresh.
_INPUTS = "Tensor[] boxes, int[] expression, Tensor tau, Tensor nu, bool gumbel_shift"


def _register(operation: Operation) -> Any:
    name = operation.name.lower()

    def plan_for(
        boxes: Sequence[Tensor], expression: Sequence[int], tau: Tensor, nu: Tensor, shift: bool
    ) -> Plan:
        check_operands(boxes, expression, tau, nu)
        return Plan.of(operation, boxes, tuple(expression), shift)

    def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
        boxes, _, tau, nu, _ = inputs
        values, saved = _launch.forward(plan_for(*inputs), tuple(boxes), tau, nu)
        return values, values.new_empty(0) if saved is None else saved

    def fake_forward(*inputs: Any) -> tuple[Tensor, Tensor]:
        plan = plan_for(*inputs)
        values = inputs[0][0].new_empty(plan.shape, dtype=plan.dtype)
        return values, values.new_empty(plan.shape if plan.saves else 0)

    def backward(
        upstream: Tensor, values: Tensor, saved: Tensor, needed: list[bool], *inputs: Any
    ) -> list[Tensor]:
        boxes, _, tau, nu, _ = inputs
        plan = plan_for(*inputs)
        for tensor in (upstream, values, saved) if plan.saves else (upstream, values):
            if (tensor.shape, tensor.dtype, tensor.device) != (
                plan.shape,
                plan.dtype,
                boxes[0].device,
            ):
                raise ValueError(f"{name}_backward was not given the results of {name}")
        gradients = _launch.backward(
            plan, tuple(boxes), tau, nu,
            values, saved if plan.saves else None, upstream, needed,
        )  # fmt: skip
        return [gradient for gradient in gradients if gradient is not None]

    def fake_backward(
        upstream: Tensor, values: Tensor, saved: Tensor, needed: list[bool], *inputs: Any
    ) -> list[Tensor]:
        boxes, _, tau, nu, _ = inputs
        pairs = zip((tau, nu, *boxes), needed, strict=True)
        return [tensor.new_empty(tensor.shape) for tensor, is_needed in pairs if is_needed]

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        boxes, _, tau, nu, _ = inputs
        ctx.plan = plan_for(*inputs)
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*output, tau, nu, *boxes)

    def differentiate(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Any, ...]:
        values, saved, tau, nu, *boxes = ctx.saved_tensors
        needs = ctx.needs_input_grad
        needed = [needs[2], needs[3], *needs[0]]
        gradients = traceable_backward(ctx.plan, boxes, tau, nu, values, saved, upstream, needed)
        # torch takes an empty list for one of tensors, and expects as many gradients.
        no_expression: list[None] | None = None if ctx.plan.expression else []
        return gradients[2:], no_expression, gradients[0], gradients[1], None

    results = "Tensor values, Tensor saved"
    return register(
        name,
        Kernel(f"({_INPUTS}) -> ({results})", forward, fake_forward),
        Kernel(
            f"(Tensor upstream, {results}, bool[] needed, {_INPUTS}) -> Tensor[]",
            backward,
            fake_backward,
        ),
        setup_context,
        differentiate,
    )


OPERATORS = tuple(_register(operation) for operation in Operation)


def traceable_backward(
    plan: Plan,
    boxes: Sequence[Tensor],
    tau: Temperature,
    nu: Temperature,
    values: Tensor | None,
    saved: Tensor | None,
    upstream: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """`_launch.backward`, in a form that can be traced, or differentiated again."""
    if torch.is_grad_enabled():
        return reference_backward(plan, boxes, tau, nu, upstream, needed)
    operator = getattr(torch.ops.boxkernels, f"{plan.operation.name.lower()}_backward").default
    # The kernel reads a missing result as 0.
    values = upstream.new_zeros(plan.shape) if values is None else values
    gradients = iter(
        operator(
            upstream, values, values if saved is None else saved, list(needed),
            list(boxes), plan.expression, as_tensor(tau), as_tensor(nu), plan.gumbel_shift,
        )
    )  # fmt: skip
    return [next(gradients) if is_needed else None for is_needed in needed]


def as_tensor(temperature: Temperature) -> Tensor:
    if isinstance(temperature, Tensor):
        return temperature
    # Dynamo keeps a float symbolic through a product, but not through torch.tensor.
    return torch.ones((), dtype=torch.float64, device="cpu") * temperature
