"""Choose the precision of the arithmetic."""

import torch
from torch import Tensor

from boxkernels._ops.arguments import Temperature

# Soft corners take about τ from a side, and float32 misplaces that by 1e-7 τ. When ν is this much
# smaller, the error starts to show in the score.
_MAX_FLOAT32_TEMPERATURE_RATIO = 256


def precision_for(least: torch.dtype, tau: Temperature, nu: Temperature) -> torch.dtype:
    """`least`, or float64 if the temperatures need it."""
    if type(tau) is float and type(nu) is float:
        lopsided = _is_lopsided(tau, nu)
    else:
        # Reading a temperature from a GPU would stall it.
        readable = all(t.is_cpu for t in (tau, nu) if isinstance(t, Tensor))
        lopsided = readable and any(map(_is_lopsided, *_by_dimension(tau, nu)))
    return torch.float64 if lopsided else least


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if tensor is None else tensor.to(dtype)


def _is_lopsided(tau: float, nu: float) -> bool:
    return 0 < nu * _MAX_FLOAT32_TEMPERATURE_RATIO < tau


def _by_dimension(*temperatures: Temperature) -> list[list[float]]:
    values = [t.tolist() if isinstance(t, Tensor) else t for t in temperatures]
    dims = max(len(value) if isinstance(value, list) else 1 for value in values)
    return [value if isinstance(value, list) else [value] * dims for value in values]
