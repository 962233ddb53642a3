"""Graphs, streams and devices, and what happens where there is no GPU."""

import os
import re

import pytest
import torch
from support import (
    QUERIES,
    SOFT,
    apply,
    assert_log_close,
    capture,
    differentiate,
    learned,
    random_boxes,
    random_inputs,
    run_python,
)

import boxkernels as bk
from boxkernels._ops import broadcast, extension, loss
from boxkernels._ops.temperatures import precision_for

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


@needs_gpu
def test_gpu_graphs_from_torch_compile_follow_an_annealed_temperature():
    def step(table, rows, temperature):
        options = {"intersection_temp": temperature, "volume_temp": 0.5}
        loss = bk.nce_loss(
            table, table, rows, rows, rows[:, None].flip(0), negative_weight=temperature, **options
        )
        return loss + bk.log_score(table[:, None], table, **options).mean()

    table = random_boxes(16, dims=8, device="cuda").requires_grad_()
    rows = torch.arange(16, device="cuda")
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    for temperature in torch.logspace(0, -2, 12).tolist():
        torch.compiler.cudagraph_mark_step_begin()
        values = [function(table, rows, temperature) for function in (compiled, step)]
        actual, expected = [(value, *torch.autograd.grad(value, table)) for value in values]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_temperatures_that_the_host_cannot_read(cuda_kernels, dtype, monkeypatch):
    """Far apart, they get float64 if they are held in it, and otherwise NaN."""
    for module in (broadcast, loss) if cuda_kernels.type == "cpu" else ():
        # The emulator's tensors are on the CPU, so stand-ins make the choice that a GPU's would.
        monkeypatch.setattr(
            module,
            "precision_for",
            lambda least, *both: precision_for(least, *[t.to("meta") for t in both]),
        )
    boxes = random_boxes(4, dims=8, device=cuda_kernels) + torch.tensor([[0.0], [9.0]]).to(
        cuda_kernels
    )
    rows = torch.arange(4, device=cuda_kernels)

    def results(boxes, tau, nu):
        options = {"intersection_temp": tau, "volume_temp": nu}
        losses = bk.softmax_loss(
            boxes, boxes, rows, rows, rows[:, None].flip(0), reduction="none", **options
        )
        return torch.cat([bk.log_score(boxes[0], boxes, **options), losses])

    for nu, lopsided in [(1 / 256, False), (1 / 300, True)]:
        held = [learned(value, cuda_kernels, dtype) for value in (1.0, nu)]
        actual = results(boxes, *held)
        if lopsided and dtype == torch.float32:
            assert actual.isnan().all()
        else:
            assert_log_close(actual, results(boxes.double(), *[t.double() for t in held]))


def test_a_negative_weight_held_on_the_device(emulator):
    table, rows = random_boxes(4, dims=8), torch.arange(4)
    negatives = rows[:, None].flip(0)
    slopes, losses = torch.empty(4, 2), torch.empty(4)
    emulator.sampled_loss(
        loss=extension.cpu.LOSSES["nce"],
        negative_weight=torch.tensor(3.0, dtype=torch.float64),
        query_table=table,
        item_table=table,
        query_ids=rows,
        item_ids=torch.cat([rows[:, None], negatives], 1),
        tau=0.02,
        nu=1.0,
        gumbel_shift=False,
        slopes=slopes,
        losses=losses,
    )
    expected = bk.nce_loss(table, table, rows, rows, negatives, negative_weight=3, reduction="none")
    assert torch.equal(losses, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_other_than_the_current_one():
    boxes = random_boxes(2, 50, dims=16)
    expected = differentiate(bk.log_score, QUERIES["box"], boxes, **SOFT)
    actual = differentiate(bk.log_score, QUERIES["box"], boxes.to("cuda:1"), **SOFT)
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)


WITHOUT_THE_MODULE = """
import sys

import pytest
import torch

sys.modules["boxkernels._cuda"] = None
import boxkernels as bk
from boxkernels._ops import extension

assert bk.build_info()["cuda"] == []
with pytest.raises(RuntimeError, match="built without CUDA.*BOXKERNELS_CUDA=ON pip install"):
    extension.kernels(torch.empty(0, device="meta"))
"""


def test_a_build_without_cuda_says_how_to_rebuild():
    run_python(WITHOUT_THE_MODULE)


WITHOUT_A_DEVICE = """
import sys

import torch

import boxkernels as bk

bk.score(*torch.rand(2, 2, 4))
assert "boxkernels._cuda" not in sys.modules
print(*bk.build_info()["cuda"])
"""


@pytest.mark.skipif(
    not bk.build_info()["cuda"] and os.environ.get("BOXKERNELS_CUDA") != "ON",
    reason="built without CUDA",
)
def test_the_cuda_module_loads_late_and_needs_no_device():
    architectures = run_python(WITHOUT_A_DEVICE, CUDA_VISIBLE_DEVICES="")
    assert re.match(r"sm_\d+|compute_\d+|native|all", architectures)
