"""Which way a call goes when the shortest is closed."""

import pytest
import torch
from calls import CALLS, tables
from support import random_boxes, run_python
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import boxkernels as bk
from boxkernels._ops import route

WITHOUT_PRIVATE_NAMES = """
import torch

hidden = [(torch._C, "_len_torch_dispatch_stack"), (torch._C, "_are_functorch_transforms_active")]
hidden += [(torch, "_add_batch_dim"), (torch.cuda, "_exchange_device")]
kept = [getattr(owner, name) for owner, name in hidden]
for owner, name in hidden:
    delattr(owner, name)
import boxkernels as bk

# torch itself still needs them.
for (owner, name), value in zip(hidden, kept):
    setattr(owner, name, value)

boxes = bk.nn.BoxEmbedding(5, 4, sparse=True)
result = bk.log_score(*boxes(torch.tensor([0, 1])))
assert "boxkernels_log_score" in result.grad_fn.name()
actual = torch.autograd.grad(result, boxes.weight)[0].to_dense()
expected = torch.autograd.grad(bk.reference.log_score(*boxes.weight[:2]), boxes.weight)[0]
torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-6)

rows = torch.arange(3)
loss = bk.nce_loss(boxes, boxes, rows, rows, rows[:, None].flip(0))
assert torch.autograd.grad(loss, boxes.weight)[0].is_sparse
assert bk.topk(boxes.weight, bk.Catalogue(boxes.weight), 2).indices.shape == (5, 2)
"""


def test_the_operator_serves_when_private_names_are_missing():
    run_python(WITHOUT_PRIVATE_NAMES)


@pytest.mark.parametrize(("hip", "uses_kernels"), [(None, True), ("6.4", False)])
def test_rocm_gets_the_reference(monkeypatch, hip, uses_kernels):
    monkeypatch.setattr(torch.version, "hip", hip)
    with FakeTensorMode():
        boxes = torch.empty(3, 2, 4, device="cuda")
        graph = make_fx(lambda x: bk.log_volume(x))(boxes)
        assert ("boxkernels" in graph.code) == uses_kernels
        if not uses_kernels:
            with pytest.raises(ValueError, match="not ROCm's cuda"):
                bk.Trainer(boxes, boxes)


@pytest.mark.parametrize("name", CALLS)
def test_the_reference_serves_a_device_without_kernels(monkeypatch, name):
    a, b = tables()
    expected = CALLS[name](a, b)
    monkeypatch.setattr(route, "has_kernels", lambda _: False)
    graph = make_fx(lambda a, b: CALLS[name](a, b))(a, b)
    assert "boxkernels" not in graph.code
    torch.testing.assert_close(graph(a, b), expected)


def test_the_reference_of_a_search_breaks_ties_and_pads_alike(monkeypatch):
    queries, items = random_boxes(3, dims=4), random_boxes(4, dims=4).repeat(2, 1, 1)
    items[5, 0, 0] = torch.nan
    exclude = [torch.eye(3, 8).to_sparse(), torch.tensor([[7, -1], [6, 6], [-1, -1]])]

    def search(queries, items):
        best = bk.topk(queries, items, 9, exclude=exclude)
        return *best, bk.rank(queries, items, torch.arange(8)[:, None], exclude=exclude[1])

    expected = search(queries, items)
    monkeypatch.setattr(route, "has_kernels", lambda _: False)
    actual = make_fx(search)(queries, items)(queries, items)
    torch.testing.assert_close(actual, expected, equal_nan=True)
