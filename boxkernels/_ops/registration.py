"""Register a kernel and its backward kernel with torch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_library = torch.library.Library("boxkernels", "DEF")


class Kernel(NamedTuple):
    signature: str
    run: Callable[..., Any]
    fake: Callable[..., Any]


def register(
    name: str,
    forward: Kernel,
    backward: Kernel,
    setup_context: Callable[..., None],
    differentiate: Callable[..., Any],
) -> Any:
    """Define `boxkernels::name` and `boxkernels::name_backward`, and return the first."""
    for operator, kernel in ((name, forward), (f"{name}_backward", backward)):
        _library.define(operator + kernel.signature)
        for device in ("CPU", "CUDA"):
            _library.impl(operator, kernel.run, device)
        torch.library.register_fake(f"boxkernels::{operator}", kernel.fake, lib=_library)
    torch.library.register_autograd(
        f"boxkernels::{name}", differentiate, setup_context=setup_context, lib=_library
    )
    return getattr(torch.ops.boxkernels, name).default
