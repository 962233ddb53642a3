"""Importing the package, and what it says about its build."""

import subprocess
import sys

import torch
from support import QUERIES, differentiate, random_inputs

import boxkernels as bk

IMPORTS = """
import sys

import boxkernels

assert not {"pandas", "torch._dynamo"} & set(sys.modules)

import boxkernels.score
import torch
from boxkernels import score
from boxkernels.score import log_score

box = boxkernels.nn.BoxEmbedding(1, 4).boxes()
assert torch.allclose(score(box, box), log_score(box, box).exp())
assert torch.allclose(boxkernels.score(box, box), boxkernels.reference.score(box, box))
"""


def test_import_forms_in_a_fresh_interpreter():
    result = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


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
