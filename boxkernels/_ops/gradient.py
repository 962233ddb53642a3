"""A backward kernel as an operation of its own, so that it is traced, batched and differentiated
like any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxkernels._ops.operation import (
    Batch,
    Differentiable,
    Operands,
    Operation,
    Settings,
    TensorType,
)
from boxkernels._ops.torch_internals import in_transform

_Spec = tuple[Any, Sequence[bool]]


class Gradient(Operation[_Spec]):
    """Its operands are those of `forward`, then the upstream gradient, the result and what was
    saved. Its first setting says which operands need a gradient, and those are its results."""

    def __init__(self, forward: Differentiable[Any]) -> None:
        self.forward, self.scalars = forward, forward.scalars
        self.name, self.schema = f"{forward.name}_backward", f"bool[] needed, {forward.schema}"

    def check(self, operands: Operands, settings: Settings) -> None:
        self.forward.check(operands[:-3], settings[1:])

    def specify(self, operands: Operands, settings: Settings) -> _Spec:
        inputs, (upstream, result, saved) = operands[:-3], operands[-3:]
        spec = self.forward.specify(inputs, settings[1:])
        result_shape, *saved_shapes = (
            shape for shape, _ in self.forward.result_types(spec, inputs)
        )
        pairs = [(upstream, result_shape), *[(saved, shape) for shape in saved_shapes]]
        pairs += [] if result is None else [(result, result_shape)]
        device = inputs[self.scalars].device
        if len(settings[0]) != len(inputs) or not all(
            given is not None and given.shape == shape and given.device == device
            for given, shape in pairs
        ):
            raise ValueError(f"{self.name} was not given the results of {self.forward.name}")
        return spec, settings[0]

    def run(self, spec: _Spec, operands: Operands) -> list[Tensor]:
        upstream, result, saved = operands[-3:]
        gradients = self.forward.run_backward(
            spec[0], operands[:-3], upstream, result, saved, spec[1]
        )
        pairs = zip(gradients, operands, strict=False)
        return [gradient.to(x.dtype) for gradient, x in pairs if gradient is not None]

    def result_types(self, spec: _Spec, operands: Operands) -> list[TensorType]:
        return [
            (self.forward.gradient_shape(spec[0], operands[:-3], index), operands[index].dtype)
            for index, is_needed in enumerate(spec[1])
            if is_needed
        ]

    def allocate(self, spec: _Spec, operands: Operands) -> list[Tensor]:
        # A temperature on the CPU has its gradient there, wherever the boxes are.
        wanted = [x for x, is_needed in zip(operands, spec[1], strict=False) if is_needed]
        types = self.result_types(spec, operands)
        return [x.new_empty(shape) for x, (shape, _) in zip(wanted, types, strict=True)]

    def reference(self, operands: Operands, settings: Settings) -> Sequence[Tensor]:
        inputs, upstream = operands[:-3], operands[-3]
        return reference_gradients(self.forward, inputs, settings[1:], [upstream], settings[0])

    def run_batch(self, batch: Batch, settings: Settings) -> Sequence[Tensor] | None:
        return self.forward.run_backward_batch(batch, settings[0])


def reference_gradients(
    operation: Operation[Any],
    operands: Operands,
    settings: Settings,
    upstreams: Sequence[Tensor],
    needed: Sequence[bool],
) -> Sequence[Tensor]:
    """The gradients that are needed, from the operation's reference. They are differentiable."""

    def function(*varied: Tensor) -> tuple[Tensor, ...]:
        given = iter(varied)
        merged = [next(given) if need else x for x, need in zip(operands, needed, strict=True)]
        return tuple(operation.reference(tuple(merged), settings))

    wanted = [x for x, need in zip(operands, needed, strict=True) if need]
    if in_transform():
        return torch.func.vjp(function, *wanted)[1](tuple(upstreams))  # type: ignore[no-any-return]

    # torch.func would serve here too, but refuses to run under saved-tensor hooks.
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view for each use, or a tensor passed twice would get its whole gradient twice.
        uses = [x.view_as(x).requires_grad_() for x in wanted]
        pairs = [p for p in zip(function(*uses), upstreams, strict=True) if p[0].requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in wanted]
    results, weights = zip(*pairs, strict=True)
    return torch.autograd.grad(
        results, uses, weights, create_graph=create_graph, materialize_grads=True
    )
