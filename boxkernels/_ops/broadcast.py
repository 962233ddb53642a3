"""The operations over boxes that broadcast: scores, volumes and intersections.

Their operands are τ, ν and the boxes. Their settings are a query's expression and `gumbel_shift`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels import reference
from boxkernels._ops import extension
from boxkernels._ops.arguments import batch_shape, check_pairs, result_dtype
from boxkernels._ops.operation import Batch, Differentiable, Operands, Settings, TensorType, align
from boxkernels._ops.program import compile_query, conjunction_of
from boxkernels._ops.registration import register
from boxkernels._ops.temperatures import check_temperatures, precision_for, temperature_gradient

_CONTIGUOUS = torch.contiguous_format


class Formula(NamedTuple):
    """What a kernel computes, as csrc/binding/broadcast.h reads it."""

    operation: int
    program: bytes
    gumbel_shift: bool


class Spec(NamedTuple):
    formula: Formula
    shape: tuple[int, ...]
    dtype: torch.dtype
    precision: torch.dtype  # of the arithmetic, at the least
    saves: bool = False  # whether the backward pass needs a second number for each pair


class Broadcast(Differentiable[Spec]):
    schema = "int[] expression, bool gumbel_shift"
    # Where the boxes take the axis of a batch.
    batch_axis = 0

    def __init__(self, name: str, *, log: bool = False) -> None:
        self.name, self.number, self.log = name, extension.cpu.OPERATIONS[name], log

    def check(self, operands: Operands, settings: Settings) -> None:
        tau, nu, first, *leaves = operands
        check_pairs(leaves, first)
        check_temperatures(tau, nu, first)
        if max([-1, *settings[0]]) != len(leaves) - 1 or bool(leaves) != isinstance(self, Score):
            raise ValueError("expression does not match the boxes")

    def result_types(self, spec: Spec, operands: Operands) -> list[TensorType]:
        return [(spec.shape, spec.dtype)] * (2 if spec.saves else 1)

    def run(self, spec: Spec, operands: Operands) -> tuple[Tensor, Tensor | None]:
        formula, shape, dtype, precision, saves = spec
        tau, nu, boxes = operands[0], operands[1], operands[2:]
        precision = precision_for(precision, tau, nu)
        values = boxes[0].new_empty(shape, dtype=precision)
        saved = torch.empty_like(values) if saves else None
        extension.kernels(values).broadcast(formula, boxes, tau, nu, values=values, saved=saved)
        if precision is dtype:
            return values, saved
        return values.to(dtype), None if saved is None else saved.to(dtype)

    def reads_result(self, operands: Operands) -> bool:
        # A logarithm is read only to see whether it is -inf, which takes a hard side.
        return not self.log or type(operands[1]) is not float or operands[1] == 0

    def run_backward(
        self,
        spec: Spec,
        operands: Operands,
        upstream: Tensor,
        result: Tensor | None,
        saved: Tensor | None,
        needed: Sequence[bool],
    ) -> list[Tensor | None]:
        tau, nu, boxes = operands[0], operands[1], operands[2:]
        precision = precision_for(spec.precision, tau, nu)
        if upstream.dtype is not precision:
            upstream = upstream.to(precision)
        # A saved-tensor hook may have brought these back in any form.
        if result is not None:
            result = result.to(upstream).contiguous()
        if saved is not None:
            saved = saved.to(upstream).contiguous()
        gradients: list[Tensor | None] = [None] * len(operands)
        for i, box in enumerate(boxes, 2):
            if needed[i]:
                sink = torch.empty_like(box, dtype=precision, memory_format=_CONTIGUOUS)
                gradients[i] = sink.zero_() if 0 in spec.shape else sink
        by_dimension = upstream.new_zeros(2, boxes[0].shape[-1]) if needed[0] or needed[1] else None

        extension.kernels(upstream).broadcast_backward(
            spec.formula,
            boxes,
            tau,
            nu,
            values=result,
            saved=saved,
            upstream=upstream,
            sinks=tuple(gradients[2:]),
            temperature_sink=by_dimension,
        )
        if by_dimension is not None:
            gradients[:2] = map(temperature_gradient, (tau, nu), by_dimension, needed)
        return gradients

    def run_batch(self, batch: Batch, settings: Settings) -> Sequence[Tensor] | None:
        if any(batch.is_batched[:2]):
            return None
        return batch.call((*batch.operands[:2], *self._boxes(batch, batch.is_batched)))

    def run_backward_batch(self, batch: Batch, needed: Sequence[bool]) -> list[Tensor] | None:
        if any([*batch.is_batched[:2], *needed[:2]]):
            return None
        # A box that the samples share has a gradient for each of them all the same.
        spread = [a or b for a, b in zip(needed, batch.is_batched, strict=False)]
        kept = map(batch.expanded, (-3, -2, -1))
        gradients = batch.call((*batch.operands[:2], *self._boxes(batch, spread), *kept))
        shapes = [batch.sample_shape(i) for i, is_needed in enumerate(needed) if is_needed]
        return [
            gradient.movedim(self.batch_axis, 0).reshape(batch.size, *shape)
            for gradient, shape in zip(gradients, shapes, strict=True)
        ]

    def _boxes(self, batch: Batch, spread: Sequence[bool]) -> list[Tensor]:
        """The boxes, with the batch as one more axis to broadcast along in those to `spread`."""
        places = range(2, len(spread))
        rank = max(len(batch.sample_shape(i)) for i in places)
        return [
            align(batch.expanded(i), rank).movedim(0, self.batch_axis)
            if spread[i]
            else batch.operands[i]
            for i in places
        ]


class Score(Broadcast):
    """The boxes are the item, then the query's leaves."""

    def specify(self, operands: Operands, settings: Settings) -> Spec:
        boxes, program = operands[2:], compile_query(settings[0])
        dtype = result_dtype(boxes)
        # A term near 1e-30 has a logarithm too large for float32 to hold to 1e-5.
        exact_sum = program.kind == "general" and not self.log
        return Spec(
            Formula(self.number, program.words, settings[1]),
            batch_shape([box.shape for box in boxes]),
            dtype,
            precision=torch.float64 if exact_sum else dtype,
            saves=program.kind == "difference",
        )

    def reference(self, operands: Operands, settings: Settings) -> list[Tensor]:
        (tau, nu, item, *leaves), (expression, gumbel_shift) = operands, settings
        return [reference.evaluate(leaves, expression, item, tau, nu, gumbel_shift, self.log)]


class LogVolume(Broadcast):
    def specify(self, operands: Operands, settings: Settings) -> Spec:
        formula = Formula(self.number, conjunction_of(0).words, settings[1])
        dtype = result_dtype(operands[2:])
        return Spec(formula, tuple(operands[2].shape[:-2]), dtype, precision=dtype)

    def reference(self, operands: Operands, settings: Settings) -> list[Tensor]:
        tau, nu, boxes = operands
        temperatures = {"intersection_temp": tau, "volume_temp": nu}
        return [reference.log_volume(boxes, **temperatures, gumbel_shift=settings[1])]


class Intersect(Broadcast):
    """Its members lie along axis 0 of one tensor, and its ν is 0.

    To the kernel, the members are the leaves of a conjunction, and the result stands in the item's
    place. Their number is read at each call, so that it can stay symbolic in a graph.
    """

    batch_axis = 1

    def check(self, operands: Operands, settings: Settings) -> None:
        Broadcast.check(self, operands, settings)
        if operands[2].dim() < 3 or operands[2].shape[0] == 0:
            raise ValueError("boxes must hold at least one member along axis 0")

    def specify(self, operands: Operands, settings: Settings) -> Spec:
        dtype = result_dtype(operands[2:])
        return Spec(Formula(self.number, b"", False), tuple(operands[2].shape[1:]), dtype, dtype)

    def run(self, spec: Spec, operands: Operands) -> tuple[Tensor, None]:
        tau, nu, members = operands
        result = members.new_empty(spec.shape, dtype=spec.dtype)
        extension.kernels(members).broadcast(
            self._formula(members), (result, members), tau, nu, values=result, saved=None
        )
        return result, None

    def reads_result(self, operands: Operands) -> bool:
        return False

    def run_backward(
        self,
        spec: Spec,
        operands: Operands,
        upstream: Tensor,
        result: Tensor | None,
        saved: Tensor | None,
        needed: Sequence[bool],
    ) -> list[Tensor | None]:
        tau, nu, members = operands
        upstream = upstream.to(spec.dtype)
        sink = upstream.new_empty(members.shape) if needed[2] else None
        by_dimension = upstream.new_zeros(2, members.shape[-1]) if any(needed[:2]) else None
        extension.kernels(members).broadcast_backward(
            self._formula(members),
            (upstream, members),
            tau,
            nu,
            values=None,
            saved=None,
            upstream=upstream,
            sinks=(None, sink),
            temperature_sink=by_dimension,
        )
        if by_dimension is None:
            return [None, None, sink]
        return [*map(temperature_gradient, (tau, nu), by_dimension, needed), sink]

    def reference(self, operands: Operands, settings: Settings) -> list[Tensor]:
        return [reference.intersect(operands[2], 0, intersection_temp=operands[0])]

    def _formula(self, members: Tensor) -> Formula:
        return Formula(self.number, conjunction_of(members.shape[0]).words, False)


SCORE = register(Score("score"))
LOG_SCORE = register(Score("log_score", log=True))
LOG_VOLUME = register(LogVolume("log_volume", log=True))
INTERSECT = register(Intersect("intersect"))
