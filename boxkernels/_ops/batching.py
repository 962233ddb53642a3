"""Run an operation under vmap."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from boxkernels._ops.operation import Batch, Operands, Operation, Settings


def call_batch(
    call: Callable[[Operation[Any], Operands, Settings], Sequence[Tensor]],
    operation: Operation[Any],
    operands: Operands,
    axes: Sequence[int | None],
    settings: Settings,
) -> list[Tensor]:
    """The results, batched along axis 0, for operands that are batched along `axes`."""
    pairs = zip(operands, axes, strict=True)
    operands = tuple(x if axis is None else x.movedim(axis, 0) for x, axis in pairs)
    is_batched = tuple(axis is not None for axis in axes)
    size = operands[is_batched.index(True)].shape[0]
    batch = Batch(size, operands, is_batched, lambda changed: call(operation, changed, settings))
    results = operation.run_batch(batch, settings)
    if results is not None:
        return list(results)

    def call_sample(index: int) -> Sequence[Tensor]:
        # An empty batch has a sample of zeros, which gives the results their shapes.
        return batch.call(
            tuple(
                x if not batched else x[index] if size else x.sum(0, dtype=x.dtype)
                for x, batched in zip(operands, is_batched, strict=True)
            )
        )

    samples = [call_sample(index) for index in range(max(size, 1))]
    return [torch.stack(results)[:size] for results in zip(*samples, strict=True)]
