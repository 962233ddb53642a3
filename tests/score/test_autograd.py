"""First and second derivatives, against finite differences."""

import pytest
import torch
from support import (
    MAIN_QUERIES,
    QUERIES,
    SOFT,
    apply,
    assert_gradients_close,
    differentiate,
    learned,
    random_boxes,
    random_inputs,
)
from torch.autograd import gradcheck, gradgradcheck

import boxkernels as bk

# Atomic additions on a GPU may reorder a sum.
CHECK_OPTIONS = {"nondet_tol": 1e-12, "atol": 1e-7, "rtol": 1e-5}


def function_and_inputs(name, kind, temperature_shape, shift, device):
    boxes = random_inputs(QUERIES[kind], (2, 1), (2,), dims=2, device=device, dtype=torch.float64)
    temperatures = [learned(0.2 + torch.rand(temperature_shape) / 4, device, torch.float64)]
    temperatures.append(learned(0.5 + torch.rand(temperature_shape), device, torch.float64))

    def function(tau, nu, *boxes):
        options = {"intersection_temp": tau, "volume_temp": nu, "gumbel_shift": shift}
        return apply(getattr(bk, name), QUERIES[kind], boxes, **options)

    return function, temperatures + [box.requires_grad_() for box in boxes]


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("temperature_shape", [(), (2,)], ids=str)
@pytest.mark.parametrize("kind", QUERIES)
@pytest.mark.parametrize("name", ["score", "log_score"])
def test_gradcheck(device, name, kind, temperature_shape, shift):
    function, inputs = function_and_inputs(name, kind, temperature_shape, shift, device)
    assert gradcheck(function, inputs, fast_mode=True, **CHECK_OPTIONS)


@pytest.mark.parametrize(
    ("name", "temperature_shape", "shift"), [("score", (), False), ("log_score", (2,), True)]
)
@pytest.mark.parametrize("kind", QUERIES)
def test_gradgradcheck(device, kind, name, temperature_shape, shift):
    function, inputs = function_and_inputs(name, kind, temperature_shape, shift, device)
    assert gradgradcheck(function, inputs, fast_mode=True, **CHECK_OPTIONS)


def test_gradgradcheck_with_one_tensor_as_query_and_item(device):
    boxes = random_boxes(2, dims=2, device=device, dtype=torch.float64).requires_grad_()
    assert gradgradcheck(lambda x: bk.log_score(x, x, **SOFT), [boxes], **CHECK_OPTIONS)


@pytest.mark.parametrize("shared_item", [False, True])
@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_gradient_is_the_same_when_its_graph_is_kept(device, kind, shared_item):
    inputs = random_inputs(QUERIES[kind], (3,), (3,), dims=5, device=device)
    inputs = [box.requires_grad_() for box in inputs[: -1 if shared_item else None]]
    total = apply(bk.score, QUERIES[kind], inputs + inputs[:shared_item], **SOFT).sum()
    kept = torch.autograd.grad(total, inputs, create_graph=True)
    assert_gradients_close(kept, torch.autograd.grad(total, inputs))


@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_gradient_for_one_input_alone(device, kind):
    boxes = random_inputs(QUERIES[kind], (3, 1), (5,), dims=5, device=device)
    temperatures = {name: learned(value, device) for name, value in SOFT.items()}
    _, expected = differentiate(bk.score, QUERIES[kind], boxes, **temperatures)
    inputs = [tensor.detach() for tensor in [*boxes, *temperatures.values()]]
    options = dict(zip(SOFT, inputs[-2:], strict=True))
    for tensor, gradient in zip(inputs, expected, strict=True):
        tensor.requires_grad_()
        apply(bk.score, QUERIES[kind], inputs[:-2], **options).sum().backward()
        assert_gradients_close([tensor.grad], [gradient])
        tensor.requires_grad_(False)


def test_input_changed_before_backward_is_an_error(device):
    query, item = [random_boxes(3, dims=4, device=device) for _ in range(2)]
    total = bk.log_score(query.requires_grad_(), item).sum()
    item.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize(
    "pack", [lambda t: t.transpose(0, -1).contiguous().transpose(0, -1), torch.Tensor.double]
)
def test_saved_tensors_that_come_back_in_another_form(device, pack):
    boxes = random_inputs(QUERIES["difference"], (3, 1), (4,), dims=5, device=device)
    expected = differentiate(bk.score, QUERIES["difference"], boxes, **SOFT)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t):
        actual = differentiate(bk.score, QUERIES["difference"], boxes, **SOFT)
    torch.testing.assert_close(actual, expected)
