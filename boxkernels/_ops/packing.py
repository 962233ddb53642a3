"""Operands as an operator's first three arguments: `tensors`, `numbers` and `layout`.

The layout has a letter for each operand in turn: "t" for the next tensor, "n" for the next number,
and "-" for None.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxkernels._ops.arguments import result_dtype
from boxkernels._ops.operation import Operands
from boxkernels._ops.temperatures import precision_for

SCHEMA = "Tensor[] tensors, float[] numbers, str layout"


def pack(operands: Operands) -> tuple[list[Tensor], list[float], str]:
    letters = ["t" if isinstance(x, Tensor) else "-" if x is None else "n" for x in operands]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    numbers = [x for x in operands if not (x is None or isinstance(x, Tensor))]
    return tensors, numbers, "".join(letters)


def unpack(tensors: Sequence[Any], numbers: Sequence[Any], layout: str) -> Operands:
    sources = {"t": iter(tensors), "n": iter(numbers), "-": iter(())}
    return tuple([next(sources[letter], None) for letter in layout])


def fit_for_graph(operands: Operands, scalars: int) -> Operands:
    """Prepare the scalars among the operands for a graph that Dynamo is tracing.

    A number that changes between calls becomes a tensor, or each of its values would be compiled
    afresh. All tensors go to the boxes' device, since a CUDA graph cannot take one from the CPU.
    """
    from torch.fx.experimental.symbolic_shapes import has_static_value

    (tau, nu), device = operands[:2], operands[scalars].device
    dtype = torch.float64
    if device.type != "cpu":  # There a temperature's dtype decides the precision.
        dtype = result_dtype([x for x in operands[scalars:] if x is not None])
        if not (isinstance(tau, Tensor) or isinstance(nu, Tensor)):
            dtype = precision_for(dtype, tau, nu)
    fitted = []
    for scalar in operands[:scalars]:
        if isinstance(scalar, Tensor):
            scalar = scalar.to(device)
        elif not has_static_value(scalar):
            # Dynamo keeps a float symbolic through a product, but not through torch.tensor.
            scalar = torch.ones((), dtype=dtype, device=device) * scalar
        fitted.append(scalar)
    return (*fitted, *operands[scalars:])
