"""Make an operation a torch operator, with its fake kernel, autograd and batching rule."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from boxkernels._ops.batching import call_batch
from boxkernels._ops.extension import require_kernels
from boxkernels._ops.gradient import Gradient
from boxkernels._ops.operation import Differentiable, Operands, Operation, Settings
from boxkernels._ops.packing import SCHEMA, unpack
from boxkernels._ops.route import call_operator, call_transformed, differentiate_call, save_call
from boxkernels._ops.torch_internals import (
    LEGACY_VMAP_KEY,
    TRANSFORM_KEY,
    may_have_tangent,
    unwrap_legacy_vmap,
)

_library = torch.library.Library("boxkernels", "DEF")

_Registered = TypeVar("_Registered", bound=Operation[Any])


def register(operation: _Registered) -> _Registered:
    """Define `boxkernels::name`, and `boxkernels::name_backward` if there is a backward kernel."""
    _define(operation)
    if isinstance(operation, Differentiable):
        operation.gradient = Gradient(operation)
        _define(operation.gradient)
        _define_autograd(operation)
        _define_autograd(operation.gradient)
    return operation


def _read(
    tensors: list[Tensor], numbers: list[float], layout: str, *settings: Any
) -> tuple[Operands, Settings]:
    hashable = tuple(tuple(value) if isinstance(value, list) else value for value in settings)
    return unpack(tensors, numbers, layout), hashable


def _define(operation: Operation[Any]) -> None:
    name = operation.name

    def specify(*arguments: Any) -> tuple[Any, Operands]:
        operands, settings = _read(*arguments)
        operation.check(operands, settings)
        return operation.specify(operands, settings), operands

    def run(*arguments: Any) -> list[Tensor]:
        spec, operands = specify(*arguments)
        require_kernels("the boxes", operands[operation.scalars])
        if may_have_tangent(operands):  # torch would drop it without a word.
            raise NotImplementedError(f"a traced {name} has no forward_ad; use torch.func.jvp")
        return [result for result in operation.run(spec, operands) if result is not None]

    def fake(*arguments: Any) -> list[Tensor]:
        spec, operands = specify(*arguments)
        return operation.allocate(spec, operands)

    def run_batch(tensor_axes: list[int | None], *arguments: Any) -> list[Tensor]:
        operands, settings = _read(*arguments)
        axes = unpack(tensor_axes, (), arguments[2])
        return call_batch(call_operator, operation, operands, axes, settings)

    def under_vmap(_: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[list[Tensor], int]:
        return run_batch(axes[0], *arguments), 0

    def under_legacy_vmap(tensors: list[Tensor], *others: Any) -> list[Tensor]:
        tensors, axes, wrap = unwrap_legacy_vmap(tensors)
        return [wrap(result) for result in run_batch(axes, tensors, *others)]

    _library.define(f"{name}({SCHEMA}, {operation.schema}) -> Tensor[]", tags=operation.tags)
    operation.operator = getattr(torch.ops.boxkernels, name).default
    for device in ("CPU", "CUDA"):
        _library.impl(name, run, device)
    torch.library.register_fake(f"boxkernels::{name}", fake, lib=_library)
    torch.library.register_vmap(f"boxkernels::{name}", under_vmap, lib=_library)
    if LEGACY_VMAP_KEY:
        _library.impl(name, under_legacy_vmap, LEGACY_VMAP_KEY)


def _define_autograd(operation: Operation[Any]) -> None:
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        save_call(ctx, operation, *_read(*inputs), output)
        # torch takes an empty list for one of tensors, and expects as many gradients.
        ctx.no_gradients = [[] if value in ([], ()) else None for value in inputs[1:]]
        ctx.layout = inputs[2]

    def backward(ctx: Any, upstreams: list[Tensor]) -> tuple[Any, ...]:
        needed = [bool(need) for need in unpack(ctx.needs_input_grad[0], (), ctx.layout)]
        gradients = zip(differentiate_call(ctx, upstreams, needed), ctx.layout, strict=True)
        return [gradient for gradient, letter in gradients if letter == "t"], *ctx.no_gradients

    def under_transform(*arguments: Any) -> list[Tensor]:
        """A graph calls the operator itself, whose own autograd torch.func cannot use."""
        operands, settings = _read(*arguments)
        results = list(call_transformed(operation, operands, settings))
        # The reference leaves out what only the backward kernel would read.
        types = operation.result_types(operation.specify(operands, settings), operands)
        return results + [results[0].detach()] * (len(types) - len(results))

    if TRANSFORM_KEY:
        _library.impl(operation.name, under_transform, TRANSFORM_KEY)
    torch.library.register_autograd(
        f"boxkernels::{operation.name}", backward, setup_context=setup_context, lib=_library
    )
