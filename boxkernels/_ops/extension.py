"""Load the compiled kernels."""

import ctypes
import functools
import importlib
import importlib.util
import os
from types import ModuleType
from typing import Any

import torch

try:
    import boxkernels._cpu as cpu
except ModuleNotFoundError as error:
    raise ImportError(
        f"{os.path.dirname(os.path.dirname(__file__))} holds boxkernels' source, not a build. "
        "Run Python from another folder, or install this one with `pip install --editable .`"
    ) from error

__all__ = ["build_info", "cpu", "kernels"]

_torch = ctypes.CDLL(torch._C.__file__)
cpu.use_torch_threads(
    *(
        ctypes.cast(function, ctypes.c_void_p).value or 0
        for function in (_torch.torch_parallel_for, _torch.torch_get_num_threads)
    )
)
if _chosen := os.environ.get("BOXKERNELS_CPU"):
    cpu.use_instruction_set(_chosen)


def kernels(tensor: torch.Tensor) -> ModuleType:
    """The module whose kernels run on the tensor's device, which is the CPU or CUDA."""
    return cpu if tensor.is_cpu else _cuda()


def build_info() -> dict[str, Any]:
    """What was built and is in use.

    Returns:
        "cpu": the instruction set in use: "avx512", "avx2" or "baseline" (SSE2, or NEON on Arm).
        "cuda": the architectures built, such as "sm_90" and "compute_120" (PTX); empty if none.
    """
    return {"cpu": cpu.instruction_set(), "cuda": _cuda().architectures() if _has_cuda() else []}


def _has_cuda() -> bool:
    return importlib.util.find_spec("boxkernels._cuda") is not None


@functools.cache
def _cuda() -> ModuleType:
    if not _has_cuda():
        raise RuntimeError(
            "boxkernels was built without CUDA. With nvcc on the PATH, reinstall it from source: "
            "BOXKERNELS_CUDA=ON pip install --force-reinstall --no-deps --no-cache-dir <source>"
        )
    return importlib.import_module("boxkernels._cuda")
