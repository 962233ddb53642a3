"""Graphs, streams and devices, and what happens where there is no GPU."""

import os
import re
import subprocess
import sys

import pytest
import torch
from support import QUERIES, SOFT, apply, capture, differentiate, random_boxes, random_inputs

import boxkernels as bk
from boxkernels._ops import extension

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def many_negations(a, b, c, d, e, f):
    """Its program is too long for a kernel's arguments."""
    return a - b - c - d - e - f


@pytest.mark.parametrize(
    ("formula", "query", "item"),
    [
        pytest.param(QUERIES["box"], (9, 1), (9, 5), id="sampled"),
        pytest.param(QUERIES["box"], (), (3000,), id="partial sums"),
        pytest.param(QUERIES["difference"], (2, 5, 1), (2, 1, 40), id="tiles and offsets"),
        pytest.param(many_negations, (3,), (3,), id="uploads and clearing"),
    ],
)
def test_graph_replays_on_changed_inputs(cuda_kernels, formula, query, item):
    def draw():
        boxes = random_inputs(formula, query, item, dims=12, device=cuda_kernels)
        others = [0.1 + torch.rand(12), torch.randn(torch.broadcast_shapes(query, item))]
        return boxes + [tensor.to(cuda_kernels) for tensor in others]

    def step(*inputs):
        *boxes, tau, upstream = inputs
        boxes = [box.detach().requires_grad_() for box in boxes]
        result = apply(bk.log_score, formula, boxes, intersection_temp=tau)
        return result.detach(), torch.autograd.grad(result, boxes, upstream)

    inputs = draw()
    step(*inputs)
    with capture(cuda_kernels) as replay:
        replayed = step(*inputs)
    for _ in range(2):
        for tensor, changed in zip(inputs, draw(), strict=True):
            tensor.copy_(changed)
        expected = step(*inputs)
        replay()
        torch.testing.assert_close(replayed, expected, rtol=0, atol=0)


@needs_gpu
def test_gpu_work_follows_the_current_stream():
    boxes = random_inputs(QUERIES["box"], (64, 1), (500,), dims=16, device="cuda")
    expected = differentiate(bk.log_score, QUERIES["box"], boxes, **SOFT)
    late = [torch.zeros_like(box) for box in boxes]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would run before its inputs arrive.
        torch.cuda._sleep(200_000_000)
        late = [to.copy_(box) for to, box in zip(late, boxes, strict=True)]
        actual = differentiate(bk.log_score, QUERIES["box"], late, **SOFT)
    torch.cuda.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_other_than_the_current_one():
    boxes = random_boxes(2, 50, dims=16)
    expected = differentiate(bk.log_score, QUERIES["box"], boxes, **SOFT)
    actual = differentiate(bk.log_score, QUERIES["box"], boxes.to("cuda:1"), **SOFT)
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)


def test_a_build_without_cuda_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(extension, "_has_cuda", lambda: False)
    extension._cuda.cache_clear()
    assert bk.build_info()["cuda"] == []
    with pytest.raises(RuntimeError, match=r"built without CUDA.*BOXKERNELS_CUDA=ON pip install"):
        extension.kernels(torch.empty(0, device="meta"))


WITHOUT_A_DEVICE = """
import sys

import torch

import boxkernels as bk

bk.score(*torch.rand(2, 2, 4))
assert "boxkernels._cuda" not in sys.modules
print(*bk.build_info()["cuda"])
"""


@pytest.mark.skipif(
    not extension._has_cuda() and os.environ.get("BOXKERNELS_CUDA") != "ON",
    reason="built without CUDA",
)
def test_the_cuda_module_loads_late_and_needs_no_device():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", WITHOUT_A_DEVICE]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert re.match(r"sm_\d+|compute_\d+|native|all", result.stdout)
