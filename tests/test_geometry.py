"""`log_volume` and `intersect`, in the package and in the reference."""

import math

import oracle
import pytest
import torch
from support import (
    HARD,
    SOFT,
    assert_gradients_close,
    assert_log_close,
    flatten,
    intervals,
    learned,
    random_boxes,
)
from torch.autograd import gradcheck, gradgradcheck

import boxkernels as bk
from boxkernels import reference


@pytest.fixture(params=[bk, reference], ids=["public", "reference"])
def api(request):
    return request.param


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("nu", [0.0, 1e-5, 0.1, 100.0, [0.0, 0.1, 2.0]], ids=str)
def test_log_volume_matches_oracle(api, device, nu, shift):
    boxes = random_boxes(4, dims=3, device=device)
    boxes[0] *= -50
    nu = torch.tensor(nu, device=device) if isinstance(nu, list) else nu
    options = {"intersection_temp": 0.1, "volume_temp": nu, "gumbel_shift": shift}
    expected = [oracle.log_volume(box, **options) for box in boxes]
    assert_log_close(api.log_volume(boxes, **options), expected, 1e-5)


def test_empty_hard_box_has_no_volume_and_no_gradient(api, device):
    box = torch.tensor([[0.0, 1.0], [2.0, 1.0]], device=device, requires_grad=True)
    log_volume = api.log_volume(box, **HARD)
    assert log_volume == -math.inf
    assert not torch.autograd.grad(log_volume, box)[0].any()


@pytest.mark.parametrize("tau", [0.0, 1e-5, 0.1, 100.0, [0.0, 0.1, 2.0]], ids=str)
def test_intersect_matches_oracle(api, device, tau):
    boxes = random_boxes(2, 5, dims=3, device=device)
    tau = torch.tensor(tau, device=device) if isinstance(tau, list) else tau
    expected = torch.stack([oracle.intersect(group, intersection_temp=tau) for group in boxes])
    assert_log_close(api.intersect(boxes, intersection_temp=tau), expected, 1e-6)


@pytest.mark.parametrize("dim", [0, 1, 2, -3, -5])
@pytest.mark.parametrize("mask_shape", [(2, 3, 4), (3, 1), (4,)], ids=str)
def test_intersect_leaves_out_masked_boxes_along_any_axis(api, device, mask_shape, dim):
    boxes = random_boxes(2, 3, 4, dims=2, device=device)
    mask = (torch.rand(mask_shape) < 0.6).to(device)
    groups = boxes.movedim(dim % 5, 2).flatten(0, 1)
    kept = mask.expand(2, 3, 4).movedim(dim % 5, 2).flatten(0, 1)
    expected = [api.intersect(group[keep]) for group, keep in zip(groups, kept, strict=True)]
    assert_log_close(
        api.intersect(boxes, dim, mask=mask).flatten(0, 1), torch.stack(expected), 1e-6
    )


@pytest.mark.parametrize("tau", [0.0, 0.1])
@pytest.mark.parametrize("members", [0, 3])
def test_intersection_of_nothing_is_the_whole_space(api, device, members, tau):
    boxes = random_boxes(2, members, dims=4, device=device).requires_grad_()
    mask = torch.zeros(members, dtype=torch.bool, device=device)
    tau = learned(tau, device)
    everything = api.intersect(boxes, mask=mask, intersection_temp=tau)
    assert everything.tolist() == [[[-math.inf] * 4, [math.inf] * 4]] * 2
    total = api.log_score(everything, random_boxes(dims=4, device=device)).sum()
    assert not flatten(torch.autograd.grad(total, [boxes, tau], materialize_grads=True)).any()


def test_nan_counts_unless_masked(api, device):
    boxes = random_boxes(2, 3, dims=4, device=device)
    boxes[:, 1, 0, 2] = math.nan
    mask = torch.tensor([[True, True, True], [True, False, True]], device=device)
    assert api.intersect(boxes, mask=mask).isnan().nonzero().tolist() == [[0, 0, 2]]
    for temperatures in (SOFT, HARD):
        assert api.log_volume(boxes[0], **temperatures).isnan().tolist() == [False, True, False]


def test_hard_intersection_splits_a_tie(api, device):
    boxes = torch.stack(intervals((0, 1), (0, 2), device=device)).requires_grad_()
    api.intersect(boxes, intersection_temp=0.0).sum().backward()
    assert boxes.grad.flatten().tolist() == [0.5, 1, 0.5, 0]


@pytest.mark.parametrize("shift", [False, True])
def test_score_is_a_ratio_of_volumes(api, device, shift):
    boxes = random_boxes(6, 3, dims=5, device=device).requires_grad_()
    a, b, item = boxes.unbind(1)
    options = {**SOFT, "gumbel_shift": shift}
    overlap = api.intersect(boxes, intersection_temp=SOFT["intersection_temp"])
    composed = api.log_volume(overlap, **options) - api.log_volume(item, **options)
    fused = api.log_score(bk.Box(a) & bk.Box(b), item, **options)
    assert_log_close(composed, fused)
    assert_gradients_close(
        *[torch.autograd.grad(x.sum(), boxes, retain_graph=True) for x in (composed, fused)]
    )


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("temperature_shape", [(), (2,)], ids=str)
def test_derivatives(api, device, temperature_shape, check):
    boxes = random_boxes(2, 3, dims=2, device=device, dtype=torch.float64).requires_grad_()
    tau, nu = [learned(0.2 + torch.rand(temperature_shape), device, torch.float64) for _ in SOFT]
    mask = torch.tensor([True, False, True], device=device)

    def log_volume(boxes, tau, nu):
        return api.log_volume(boxes, intersection_temp=tau, volume_temp=nu, gumbel_shift=True)

    def intersect(boxes, tau):
        return api.intersect(boxes, mask=mask, intersection_temp=tau)

    assert check(log_volume, [boxes, tau, nu], fast_mode=True, nondet_tol=1e-12)
    assert check(intersect, [boxes, tau], fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["log_volume", "intersect"])
def test_half_precision_is_computed_in_float32(device, name, dtype):
    function, boxes = getattr(bk, name), random_boxes(3, dims=5, device=device, dtype=dtype)
    torch.testing.assert_close(function(boxes), function(boxes.float()))


def test_empty_shapes(api, device):
    assert api.log_volume(random_boxes(0, dims=4, device=device)).shape == (0,)
    assert api.log_volume(random_boxes(2, dims=0, device=device)).tolist() == [0, 0]
    assert api.intersect(random_boxes(0, 3, dims=4, device=device)).shape == (0, 2, 4)
    assert api.intersect(random_boxes(3, dims=0, device=device)).shape == (2, 0)


def test_two_tensors_are_told_to_be_stacked():
    with pytest.raises(TypeError, match=r"dim must be an integer.*torch\.stack"):
        bk.intersect(*random_boxes(2, 3, dims=4))
