"""Half precision, mixed dtypes and autocast."""

import pytest
import torch
from support import (
    MAIN_QUERIES,
    QUERIES,
    SOFT,
    assert_gradients_close,
    assert_log_close,
    differentiate,
    learned,
    random_boxes,
    random_inputs,
)

import boxkernels as bk

HALVES = [torch.float16, torch.bfloat16]


def assert_computed_in(dtype, formula, boxes):
    value, gradients = differentiate(bk.log_score, formula, boxes, **SOFT)
    widened = [box.to(dtype) for box in boxes]
    expected, expected_gradients = differentiate(bk.log_score, formula, widened, **SOFT)
    assert value.dtype == dtype
    assert_log_close(value, expected, 100 * torch.finfo(dtype).eps)
    for box, gradient, wide in zip(boxes, gradients, expected_gradients, strict=True):
        assert gradient.dtype == box.dtype
        # One rounding, after the sum over broadcast axes.
        assert_gradients_close([gradient], [wide], max(torch.finfo(box.dtype).eps, 1e-5))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("dims", [5, 16])
@pytest.mark.parametrize("item_batch", [(5, 3), (35,)], ids=["sampled", "all pairs"])
@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_half_precision_is_computed_in_float32(device, kind, item_batch, dims, dtype):
    boxes = random_inputs(QUERIES[kind], (5, 1), item_batch, dims=dims, device=device, dtype=dtype)
    assert_computed_in(torch.float32, QUERIES[kind], boxes)


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        ((torch.float16, torch.bfloat16, torch.float16), torch.float32),
        ((torch.float32, torch.float32, torch.bfloat16), torch.float32),
        ((torch.float32, torch.float64, torch.float32), torch.float64),
        ((torch.float16, torch.float32, torch.float64), torch.float64),
    ],
    ids=str,
)
def test_mixed_dtypes(device, dtypes, expected):
    boxes = [random_boxes(3, dims=5, device=device, dtype=dtype) for dtype in dtypes]
    assert_computed_in(expected, QUERIES["difference"], boxes)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64], ids=str)
def test_temperature_dtype_does_not_change_the_result(device, dtype):
    boxes = random_boxes(2, 3, dims=5, device=device)
    temperatures = {name: learned(value, device, dtype) for name, value in SOFT.items()}
    value, gradients = differentiate(bk.log_score, QUERIES["box"], boxes, **temperatures)
    assert value.dtype == torch.float32
    assert_log_close(value, bk.log_score(*boxes, **SOFT), 2e-6)
    assert [gradient.dtype for gradient in gradients[-2:]] == [dtype, dtype]


def test_float_temperatures_keep_full_precision_with_float64(device):
    boxes = random_boxes(2, 3, dims=5, device=device, dtype=torch.float64)
    options = {"intersection_temp": 0.1, "volume_temp": 0.3, "gumbel_shift": True}
    expected = bk.reference.log_score(*boxes, **options)
    assert_log_close(bk.log_score(*boxes, **options), expected, 1e-13)


def test_scalar_temperature_on_the_cpu_goes_with_any_device(device):
    boxes = random_boxes(2, 3, dims=5, device=device)
    temperatures = {name: learned(value) for name, value in SOFT.items()}
    value, gradients = differentiate(bk.log_score, QUERIES["box"], boxes, **temperatures)
    assert_log_close(value, bk.log_score(*boxes, **SOFT), 2e-6)
    assert gradients[-1].is_cpu


@pytest.mark.parametrize("autocast_dtype", HALVES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(device, dtype, autocast_dtype):
    formula = QUERIES["difference"]
    boxes = random_inputs(formula, (3,), (3,), dims=5, device=device, dtype=dtype)
    expected = differentiate(bk.log_score, formula, boxes, **SOFT)
    with torch.autocast(device.type, dtype=autocast_dtype):
        actual = differentiate(bk.log_score, formula, boxes, **SOFT)
    assert actual[0].dtype == torch.float32
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
