"""How far one call raises peak memory above its inputs. Its outputs count."""

import ctypes
import dataclasses
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch
from baselines import COMPILED
from score_cases import Case, prepare
from timing import Work

T = TypeVar("T")


def extra_bytes(contender: str, case: Case, device: torch.device, quick: bool) -> int:
    if device.type == "cuda":
        return _measure(contender, case, device, quick)
    return in_fresh_process(_measure, contender, case, device, quick)


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    """It has no freed memory left over from other work to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _measure(contender: str, case: Case, device: torch.device, quick: bool) -> int:
    call = prepare(contender, case, device, quick=quick)
    if contender == COMPILED:
        call()
    else:
        # A small warm-up loads the code without hiding a workspace kept between calls.
        small = dataclasses.replace(case, query=(8, 1), item=(1, 64))
        prepare(contender, small, device, quick=quick)()
    return peak_growth(call, device)


def peak_growth(call: Work, device: torch.device) -> int:
    _reset_peak(device)
    before = peak_bytes(device)
    call()
    return peak_bytes(device) - before


def _reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Linux: set the peak RSS to the current.


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
