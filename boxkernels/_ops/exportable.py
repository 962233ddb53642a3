"""torch's own functions, except that they survive export to ONNX.

ONNX has no log1p or expm1, and the exporter's log(1 + x) and exp(x) - 1 lose all the digits of a
small x. ONNX Runtime has no softplus in float64.
"""

import sys

import torch
from torch import Tensor


def in_onnx_export() -> bool:
    # Asking torch.onnx would import it, which nothing else needs.
    if torch.compiler.is_dynamo_compiling() or "torch.onnx" not in sys.modules:
        return False
    return torch.onnx.is_in_onnx_export()


def log1p(x: Tensor) -> Tensor:
    if not in_onnx_export():
        return x.log1p()
    # The quotient cancels the rounding of the sum.
    total = 1 + x
    return torch.where(total == 1, x, total.log() * (x / (total - 1)))


def expm1(x: Tensor) -> Tensor:
    if not in_onnx_export():
        return x.expm1()
    power = x.exp()
    near_zero = torch.where(power == 1, x, (power - 1) * (x / power.log()))
    return torch.where(x.abs() < 1, near_zero, power - 1)


def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    if not in_onnx_export():
        return torch.nn.functional.softplus(x, beta, threshold)
    return x.clamp(min=0) + log1p((-beta * x.abs()).exp()) / beta


def stable_order(x: Tensor, *, descending: bool = False) -> Tensor:
    """argsort along the last axis, with ties in their first order, as ONNX's always are."""
    if in_onnx_export():
        return x.sort(-1, descending).indices
    return x.argsort(dim=-1, descending=descending, stable=True)
