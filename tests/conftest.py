import contextlib

import pytest
import torch
from boxkernels._native import cpu

import boxkernels as bk

pytest.register_assert_rewrite("support")

INSTRUCTION_SETS = cpu.instruction_sets()


@contextlib.contextmanager
def using_instruction_set(name):
    previous = bk.build_info()["cpu"]
    cpu.use_instruction_set(name)
    try:
        yield
    finally:
        cpu.use_instruction_set(previous)


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    """Each instruction set of this machine, for tests that concern only the CPU kernels."""
    with using_instruction_set(request.param):
        yield request.param


@pytest.fixture(params=INSTRUCTION_SETS + ["cuda"] * torch.cuda.is_available())
def device(request):
    """Each back end that can run here."""
    if request.param == "cuda":
        yield torch.device("cuda")
    else:
        with using_instruction_set(request.param):
            yield torch.device("cpu")


@pytest.fixture(autouse=True)
def _seed():
    """Inputs are drawn on the CPU from this seed, so every back end meets the same ones."""
    torch.default_generator.manual_seed(0)
