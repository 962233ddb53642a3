"""Broadcasting, strides and sizes."""

import itertools
import math

import pytest
import torch
from support import (
    MAIN_QUERIES,
    QUERIES,
    SOFT,
    apply,
    assert_gradients_close,
    assert_log_close,
    assert_matches_reference,
    differentiate,
    flatten,
    leaf_count,
    learned,
    random_boxes,
    random_inputs,
)

import boxkernels as bk

PATTERNS = {
    "one pair": ((), ()),
    "aligned": ((37,), (37,)),
    "sampled items": ((7, 1), (7, 5)),
    "sampled queries": ((7, 5), (7, 1)),
    "one query": ((), (35,)),
    "one item": ((35,), ()),
    "all pairs": ((9, 1), (1, 70)),
    "all pairs, items first": ((1, 35), (5, 1)),
    "batches of all pairs": ((2, 5, 1), (2, 1, 19)),
}

VIEWS = {
    "every other box": lambda boxes: boxes.repeat_interleave(2, 0)[::2],
    "every other dimension": lambda boxes: boxes.repeat_interleave(2, -1)[..., ::2],
    "corners adjacent": lambda boxes: boxes.mT.contiguous().mT,
    "corners outermost": lambda boxes: boxes.movedim(-2, 0).contiguous().movedim(0, -2),
    "batch transposed": lambda boxes: boxes.transpose(0, 1).contiguous().transpose(0, 1),
    "unaligned": lambda boxes: torch.nn.functional.pad(boxes, (1, 2))[..., 1:-2],
    "expanded batch": lambda boxes: boxes[:1].expand_as(boxes),
    "expanded dimensions": lambda boxes: boxes[..., :1].expand_as(boxes),
    "lazily negated": lambda boxes: torch.complex(boxes, -boxes).conj().imag,
}


@pytest.mark.parametrize("dims", [1, 2, 3, 4, 5, 15, 16, 17, 50, 64, 130])
@pytest.mark.parametrize("pattern", ["aligned", "sampled items", "sampled queries", "all pairs"])
def test_any_number_of_dimensions(device, pattern, dims):
    boxes = random_inputs(QUERIES["box"], *PATTERNS[pattern], dims=dims, device=device)
    assert_matches_reference(bk.log_score, QUERIES["box"], boxes, **SOFT)


@pytest.mark.parametrize("dims", [3, 17])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_any_pattern_with_learned_temperatures(device, kind, pattern, dims):
    boxes = random_inputs(QUERIES[kind], *PATTERNS[pattern], dims=dims, device=device)
    tau, nu = learned(0.1 + 0.1 * torch.rand(dims), device), learned(0.25, device)
    options = {"intersection_temp": tau, "volume_temp": nu, "gumbel_shift": True}
    assert_matches_reference(bk.score, QUERIES[kind], boxes, **options)


@pytest.mark.parametrize("seed", range(16))
def test_broadcasting_against_a_loop(device, seed):
    torch.manual_seed(seed)
    formula = list(QUERIES.values())[seed % len(QUERIES)]
    full = [(3, 5), (2, 3, 3), (2, 2, 3, 2), (2, 1, 2, 2, 2), (2, 2, 1, 2, 2, 2)][seed % 5]
    batches = [
        [size if torch.rand(()) < 0.6 else 1 for size in full][torch.randint(2, ()) :]
        for _ in range(leaf_count(formula) + 1)
    ]
    boxes = [random_boxes(*batch, dims=3, device=device).requires_grad_() for batch in batches]
    expanded = torch.broadcast_tensors(*boxes)
    shape = expanded[0].shape[:-2]
    pairs = [[box[index] for box in expanded] for index in itertools.product(*map(range, shape))]
    looped = torch.stack([apply(bk.score, formula, pair, **SOFT) for pair in pairs]).view(shape)
    upstream = torch.randn(shape).to(device)
    value, gradients = differentiate(bk.score, formula, boxes, upstream, **SOFT)
    assert_log_close(value, looped, 1e-5)
    assert_gradients_close(gradients, torch.autograd.grad(looped, boxes, upstream))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("pattern", ["sampled items", "all pairs, items first"])
@pytest.mark.parametrize("kind", ["box", "difference"])
def test_strided_views(device, kind, pattern, view):
    boxes = random_inputs(QUERIES[kind], *PATTERNS[pattern], dims=20, device=device)
    for viewed in ([VIEWS[view](boxes[0]), *boxes[1:]], [*boxes[:-1], VIEWS[view](boxes[-1])]):
        assert_matches_reference(bk.log_score, QUERIES[kind], viewed, **SOFT)


def test_strided_temperatures(device):
    boxes = random_inputs(QUERIES["box"], (3,), (3,), dims=5, device=device)
    tau = learned(0.1 + torch.rand(10), device)[::2]
    nu = learned(0.5, device).expand(5)
    assert_matches_reference(
        bk.log_score, QUERIES["box"], boxes, intersection_temp=tau, volume_temp=nu
    )


@pytest.mark.parametrize(
    "upstream_view",
    [torch.Tensor.t, lambda x: x[:1].expand_as(x), lambda x: x[0, 0].expand_as(x)],
    ids=["transposed", "rows expanded", "scalar expanded"],
)
def test_strided_upstream_gradient(device, upstream_view):
    boxes = random_inputs(QUERIES["box"], (5, 1), (5,), dims=4, device=device)
    result = bk.log_score(*[box.requires_grad_() for box in boxes], **SOFT)
    upstream = upstream_view(torch.randn(5, 5).to(device))
    actual = torch.autograd.grad(result, boxes, upstream, retain_graph=True)
    assert_gradients_close(actual, torch.autograd.grad(result, boxes, upstream.contiguous()), 1e-6)


@pytest.mark.parametrize("kind", MAIN_QUERIES)
@pytest.mark.parametrize(
    ("query_batch", "item_batch", "dims"),
    [((0,), (0,), 4), ((3, 1), (0,), 4), ((0, 1), (3,), 4), ((), (2, 0), 4), ((0,), (), 0)],
    ids=str,
)
def test_empty_batches(device, kind, query_batch, item_batch, dims):
    boxes = random_inputs(QUERIES[kind], query_batch, item_batch, dims=dims, device=device)
    tau = learned(0.1, device)
    value, gradients = differentiate(bk.log_score, QUERIES[kind], boxes, intersection_temp=tau)
    assert value.shape == torch.broadcast_shapes(query_batch, item_batch)
    assert [gradient.shape for gradient in gradients] == [x.shape for x in [*boxes, tau]]
    assert not flatten(gradients).any()


@pytest.mark.parametrize(
    ("kind", "expected"), [("box", 1), ("conjunction", 1), ("union", 1), ("difference", 0)]
)
def test_without_dimensions_every_box_is_the_whole_space(device, kind, expected):
    boxes = random_inputs(QUERIES[kind], (3, 1), (2,), dims=0, device=device)
    value, gradients = differentiate(bk.score, QUERIES[kind], boxes, **SOFT)
    assert value.tolist() == [[expected] * 2] * 3
    assert [gradient.shape for gradient in gradients] == [box.shape for box in boxes]


@pytest.mark.parametrize(
    "strides", [(2**30 + 16, 8, 1), (8, 2**31 + 16, 1), (2, 1, 2**31 // 7 + 16)], ids=str
)
def test_offsets_beyond_32_bits(device, strides):
    try:
        # On the CPU, only the few pages that are written ever take memory.
        storage = torch.empty(2**31 + 1024, device=device)
    except RuntimeError:
        pytest.skip("cannot reserve 8 GiB of address space")
    near, source = random_boxes(2, 3, dims=8, device=device)
    far = storage.as_strided((3, 2, 8), strides).copy_(source)
    assert sum(map(math.prod, zip((2, 1, 7), strides, strict=True))) > 2**31
    for boxes in ([far, near], [near, far], [near[:, None], far]):
        assert_matches_reference(bk.log_score, QUERIES["box"], boxes, **SOFT)
