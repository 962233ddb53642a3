"""Allocate for the broadcasting kernels, and call them. Nothing here knows of autograd."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops import extension
from boxkernels._ops.arguments import Temperature, batch_shape, result_dtype
from boxkernels._ops.expansion import Expression
from boxkernels._ops.precision import cast, precision_for
from boxkernels._ops.program import QueryKind, compile_query, conjunction_of

_CONTIGUOUS = torch.contiguous_format


class Operation(enum.IntEnum):
    """The boxes of a score are the item, then the leaves. The other two take one tensor, in which
    `INTERSECT` finds its members along axis 0."""

    SCORE = 0
    LOG_SCORE = 1
    LOG_VOLUME = 2
    INTERSECT = 3


class Plan(NamedTuple):
    """What follows from a call's shapes and dtypes alone."""

    operation: Operation
    expression: Expression
    gumbel_shift: bool
    program: bytes  # of a score
    shape: tuple[int, ...]
    dtype: torch.dtype
    precision: torch.dtype  # of the arithmetic, at the least
    intersects: bool
    saves: bool  # whether the backward pass needs a second number for each pair

    def program_for(self, first: Tensor) -> bytes:
        """Not in the plan, so that an intersection's number of members can stay symbolic."""
        return conjunction_of(len(first)).words if self.intersects else self.program

    @staticmethod
    def of(
        operation: Operation, boxes: Sequence[Tensor], expression: Expression, gumbel_shift: bool
    ) -> "Plan":
        intersects = operation == Operation.INTERSECT
        if bool(expression) == (intersects or operation == Operation.LOG_VOLUME):
            raise ValueError("a score takes an expression, and nothing else does")
        if intersects:
            if boxes[0].dim() < 3 or boxes[0].shape[0] == 0:
                raise ValueError("boxes must hold at least one member along axis 0")
            shape, program = tuple(boxes[0].shape[1:]), conjunction_of(0)
        else:
            shape = batch_shape([box.shape for box in boxes])
            program = compile_query(expression) if expression else conjunction_of(0)
        dtype = result_dtype(boxes)
        # A term near 1e-30 has a logarithm too large for float32 to hold to 1e-5.
        exact_sum = operation == Operation.SCORE and program.kind == QueryKind.GENERAL
        precision = torch.float64 if exact_sum else dtype
        saves = program.kind == QueryKind.DIFFERENCE
        return Plan(
            operation,
            expression,
            gumbel_shift,
            program.words,
            shape,
            dtype,
            precision,
            intersects,
            saves,
        )


def forward(
    plan: Plan, boxes: tuple[Tensor, ...], tau: Temperature, nu: Temperature
) -> tuple[Tensor, Tensor | None]:
    """The result, and what the backward pass needs beside it."""
    first = boxes[0]
    precision = plan.precision if plan.intersects else precision_for(plan.precision, tau, nu)
    values = first.new_empty(plan.shape, dtype=precision)
    saved = torch.empty_like(values) if plan.saves else None
    boxes, sinks = ((values, first), (values, None)) if plan.intersects else (boxes, ())
    extension.kernels(first).broadcast(
        plan.operation, boxes, sinks, plan.program_for(first), tau, nu, plan.gumbel_shift,
        values, saved, None, None,
    )  # fmt: skip
    if precision is plan.dtype:
        return values, saved
    return values.to(plan.dtype), cast(saved, plan.dtype)


def backward(
    plan: Plan,
    boxes: tuple[Tensor, ...],
    tau: Temperature,
    nu: Temperature,
    values: Tensor | None,
    saved: Tensor | None,
    upstream: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of (τ, ν, *boxes) that are `needed`, each in its input's dtype."""
    precision = plan.precision if plan.intersects else precision_for(plan.precision, tau, nu)
    if precision is not plan.dtype:
        upstream = upstream.to(precision)
    # A saved-tensor hook may have brought these back in any form.
    if values is not None:
        values = values.to(upstream).contiguous()
    if saved is not None:
        saved = saved.to(upstream).contiguous()
    sinks: list[Tensor | None] = [None] * len(boxes)
    for i, box in enumerate(boxes):
        if needed[i + 2]:
            sinks[i] = torch.empty_like(box, dtype=precision, memory_format=_CONTIGUOUS)
    by_dimension = upstream.new_zeros(2, boxes[0].shape[-1]) if needed[0] or needed[1] else None

    if 0 in plan.shape:
        sinks = [sink if sink is None else sink.zero_() for sink in sinks]
    # For an intersection, the first operand is the result's gradient.
    result, no_sink = ((upstream,), (None,)) if plan.intersects else ((), ())
    extension.kernels(upstream).broadcast(
        plan.operation, result + boxes, (*no_sink, *sinks), plan.program_for(boxes[0]), tau, nu,
        plan.gumbel_shift, values, saved, upstream, by_dimension,
    )  # fmt: skip

    for i, box in enumerate(boxes):
        if box.dtype is not precision:
            sinks[i] = cast(sinks[i], box.dtype)
    if by_dimension is None:
        return [None, None, *sinks]
    return [*map(temperature_gradient, (tau, nu), by_dimension, needed), *sinks]


def temperature_gradient(
    temperature: Temperature, by_dimension: Tensor, needed: bool
) -> Tensor | None:
    if not (needed and isinstance(temperature, Tensor)):
        return None
    return by_dimension.sum_to_size(temperature.shape).to(temperature, copy=True)
