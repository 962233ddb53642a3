"""Importing the package, and what it says about its build."""

import pytest
import torch
from support import QUERIES, differentiate, random_inputs, run_python

import boxkernels as bk

LAZY = """
import runpy
import sys

sys.argv = ["boxkernels", "--help"]
try:
    runpy.run_module("boxkernels", run_name="__main__")
except SystemExit:
    assert not {"torch", "numpy"} & set(sys.modules)

import boxkernels

assert set(boxkernels.__all__) <= set(dir(boxkernels))
assert not hasattr(boxkernels, "scores")
assert "torch" not in sys.modules
"""

USE = """
import sys

import boxkernels
import torch

box = boxkernels.nn.BoxEmbedding(1, 4).boxes()
assert torch.allclose(boxkernels.score(box, box), boxkernels.reference.score(box, box))
assert all(hasattr(boxkernels, name) for name in boxkernels.__all__)
assert not {"pandas", "torch._dynamo"} & set(sys.modules)

import boxkernels.score
from boxkernels import score
from boxkernels.score import log_score

assert torch.allclose(score(box, box), log_score(box, box).exp())
"""

FIRST_USED_WHILE_COMPILING = """
import boxkernels as bk
import torch

box = torch.rand(2, 4)
compiled = torch.compile(lambda x: bk.log_score(~bk.Box(x), x), fullgraph=True, backend="eager")
assert compiled(box) == bk.log_score(~bk.Box(box), box)
"""


def test_help_does_not_import_torch():
    assert "usage" in run_python(LAZY)


@pytest.mark.parametrize(
    "first", ["", "import torch", "import boxkernels.score", "from boxkernels import *"]
)
def test_import_orders(first):
    run_python(first + USE)


def test_a_name_first_used_in_compiled_code():
    run_python(FIRST_USED_WHILE_COMPILING)


def test_build_info(instruction_set):
    info = bk.build_info()
    assert info["cpu"] == instruction_set
    assert isinstance(info["cuda"], list)


def test_kernels_do_not_fall_back_to_the_reference(device):
    """Plain PyTorch would save something of size pairs × D for its backward pass."""
    saved_sizes = []

    def record(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    for formula in QUERIES.values():
        boxes = random_inputs(formula, (9, 1), (11,), dims=16, device=device)
        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
            differentiate(bk.log_score, formula, boxes)
    assert 0 < max(saved_sizes) < 9 * 11 * 16
