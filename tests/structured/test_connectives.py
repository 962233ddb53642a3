import math

import mpmath
import pytest
import torch

from boxkernels.structured import p_and, p_not, p_or

ROWS = torch.tensor([[1, 1], [1, 0], [0, 1], [0, 0]])
HALF = 1 / math.sqrt(2)


@pytest.mark.parametrize(
    ("p", "either", "both"),
    [(math.inf, [1, 1, 1, 0], [1, 0, 0, 0]), (2, [1, HALF, HALF, 0], [1, 1 - HALF, 1 - HALF, 0])],
)
def test_the_posters_truth_tables(p, either, both):
    assert p_or(ROWS, p=p).tolist() == pytest.approx(either)
    assert p_and(ROWS, p=p).tolist() == pytest.approx(both)


def test_identities():
    values, weights = torch.rand(3, 4, 5), torch.rand(4, 5)
    mean = (values * weights).sum(-1) / weights.sum(-1)
    torch.testing.assert_close(p_or(values, weights, p=1), mean)
    torch.testing.assert_close(p_and(values, weights, p=1), mean)
    torch.testing.assert_close(p_or(values, p=math.inf, dim=1), values.amax(1))
    torch.testing.assert_close(p_and(values, p=math.inf, dim=0), values.amin(0))
    strongest = (values * weights).amax(-1) / weights.amax(-1)
    torch.testing.assert_close(p_or(values, weights, p=math.inf), strongest)
    torch.testing.assert_close(p_or(values, weights, p=1e30), strongest)
    torch.testing.assert_close(p_not(values), 1 - values)


@pytest.mark.parametrize("p", [1.5, 7, 300, 1e5])
@pytest.mark.parametrize("scale", [1, 1e-20])
def test_against_exact_arithmetic(p, scale):
    values, weights = torch.rand(6) * scale, torch.rand(6) * 1e6
    pairs = [
        (mpmath.mpf(x), mpmath.mpf(w))
        for x, w in zip(values.tolist(), weights.tolist(), strict=True)
    ]
    exact = (sum((w * x) ** p for x, w in pairs) / sum(w**p for _, w in pairs)) ** (1 / p)
    assert p_or(values, weights, p=p).item() == pytest.approx(float(exact), rel=1e-5, abs=0)


@pytest.mark.parametrize("connective", [p_or, p_and])
@pytest.mark.parametrize("p", [1, 1.5, 40, math.inf])
def test_gradients(connective, p):
    inputs = [torch.rand(shape, dtype=torch.float64).requires_grad_() for shape in [(3, 4), (4,)]]
    assert torch.autograd.gradcheck(lambda *both: connective(*both, p=p), inputs)

    values = ROWS.float().requires_grad_()
    weights = torch.tensor([[[1.0, 0.0]], [[0.0, 0.0]], [[1.0, 1.0]]], requires_grad=True)
    result = connective(values, weights, p=p)
    assert all(
        t.isfinite().all() for t in (result, *torch.autograd.grad(result.sum(), (values, weights)))
    )


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_nothing_to_combine(p):
    assert p_or(torch.empty(2, 0), p=p).tolist() == [0, 0]
    assert p_and(torch.rand(2, 3), torch.zeros(3), p=p).tolist() == [1, 1]


@pytest.mark.parametrize("p", [0.5, -math.inf, math.nan, "2"])
def test_bad_p(p):
    with pytest.raises((ValueError, TypeError), match="p must be"):
        p_or(ROWS, p=p)


def test_rounding_stays_inside_the_unit_interval():
    neither = p_and(torch.zeros(5, 400), torch.rand(5, 400), p=1, dim=0)
    assert neither.min() == 0
    assert p_or(neither, p=1.5) < 1e-6


@pytest.mark.parametrize("p", [1, 2, 1e5])
def test_half_precision_does_not_overflow(p):
    values, weights = torch.full((70_000,), 0.5).half(), torch.full((70_000,), 100.0).half()
    assert p_or(values, weights, p=p).item() == pytest.approx(0.5)
