"""The temperatures τ and ν: their defaults, their checks, and the precision that they need."""

import torch
from torch import Tensor

from boxkernels._ops.arguments import BOX_DTYPES
from boxkernels._ops.extension import cpu
from boxkernels._ops.options import check_amount
from boxkernels._ops.torch_internals import is_direct

Temperature = float | Tensor

DEFAULT_INTERSECTION_TEMP = 0.02
DEFAULT_VOLUME_TEMP = 1.0

_LARGEST, _MAX_FLOAT32_RATIO = cpu.MAX_TEMPERATURE, cpu.MAX_FLOAT32_TEMPERATURE_RATIO


def as_operands(tau: Temperature, nu: Temperature) -> tuple[Temperature, Temperature]:
    """Check whichever are numbers, and make them floats. An operation checks the tensors."""
    if type(tau) is float and type(nu) is float and 0 <= tau <= _LARGEST and 0 <= nu <= _LARGEST:
        return tau, nu
    return (
        tau if isinstance(tau, Tensor) else check_amount("intersection_temp", tau),
        nu if isinstance(nu, Tensor) else check_amount("volume_temp", nu),
    )


def check_temperatures(tau: Temperature, nu: Temperature, boxes: Tensor) -> None:
    check_temperature("intersection_temp", tau, boxes)
    check_temperature("volume_temp", nu, boxes)


def check_temperature(name: str, temperature: Temperature, boxes: Tensor) -> None:
    """Check what can be checked without reading a tensor, which would stall a GPU."""
    if isinstance(temperature, Tensor):
        if temperature.dtype not in BOX_DTYPES or temperature.layout != torch.strided:
            raise TypeError(f"{name} must be a dense floating-point tensor or a float")
        if temperature.dim() != 0 and temperature.shape != boxes.shape[-1:]:
            raise ValueError(
                f"{name} must have shape [] or [{boxes.shape[-1]}], got {list(temperature.shape)}"
            )
        # As elsewhere in PyTorch, a scalar on the CPU goes with any device.
        if temperature.device != boxes.device and not (
            temperature.is_cpu and temperature.dim() == 0
        ):
            raise ValueError(
                f"{name} is on {temperature.device} but the boxes are on {boxes.device}"
            )
    else:
        check_amount(name, temperature)


def check_temperature_values(name: str, temperature: Temperature, boxes: Tensor) -> None:
    """Also read a tensor on the CPU, as the kernels do."""
    check_temperature(name, temperature, boxes)
    if not isinstance(temperature, Tensor) or torch.compiler.is_compiling():
        return
    readable = temperature.is_cpu and is_direct((temperature,))
    if readable and not ((temperature >= 0) & (temperature.double() <= _LARGEST)).all():
        raise ValueError(f"{name} must be finite and not negative")


def precision_for(least: torch.dtype, tau: Temperature, nu: Temperature) -> torch.dtype:
    """`least`, or float64 if τ is so far above ν that float32 would lose the promised accuracy.

    Reading a tensor would stall a GPU, so there its dtype decides. The float32 kernels give NaN if
    that was the wrong choice.
    """
    if type(tau) is float and type(nu) is float:
        return torch.float64 if 0 < nu * _MAX_FLOAT32_RATIO < tau else least
    unread = [t.dtype for t in (tau, nu) if isinstance(t, Tensor) and not t.is_cpu]
    if unread:
        return torch.float64 if torch.float64 in unread else least
    return precision_by_value(least, tau, nu)


def precision_by_value(least: torch.dtype, tau: Temperature, nu: Temperature) -> torch.dtype:
    """The same for a caller that can afford to read the temperatures wherever they are."""
    values = [t.tolist() if isinstance(t, Tensor) else float(t) for t in (tau, nu)]
    dims = max(len(value) if isinstance(value, list) else 1 for value in values)
    taus, nus = (value if isinstance(value, list) else [value] * dims for value in values)
    lopsided = any(0 < n * _MAX_FLOAT32_RATIO < t for t, n in zip(taus, nus, strict=False))
    return torch.float64 if lopsided else least


def temperature_gradient(
    temperature: Temperature, by_dimension: Tensor, needed: bool
) -> Tensor | None:
    if not (needed and isinstance(temperature, Tensor)):
        return None
    return by_dimension.sum_to_size(temperature.shape).to(temperature, copy=True)
