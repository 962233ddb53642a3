"""Conjunctions against exact arithmetic, at the numerical contract's tolerances."""

import itertools

import oracle
import pytest
import torch
from support import (
    CASES,
    QUERIES,
    SOFT,
    apply,
    assert_gradients_close,
    assert_log_close,
    assert_matches_reference,
    case_gradients,
    case_inputs,
    differentiate,
    intervals,
    learned,
    random_inputs,
)

import boxkernels as bk

TEMPERATURES = [1e-5, 1e-3, 0.1, 2.0, 100.0]
CONJUNCTIONS = {1: QUERIES["box"], 2: lambda a, b: a & b, 3: QUERIES["conjunction"]}


def assert_matches_oracle(boxes, **options):
    formula = CONJUNCTIONS[len(boxes) - 1]
    exact = oracle.evaluate(formula, boxes, **options)
    value, gradients = differentiate(bk.log_score, formula, boxes, **options)
    assert_log_close(value, exact.log_score)
    assert_gradients_close(gradients, exact.box_gradients)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_stored_case(device, case):
    formula, boxes, temperatures = case_inputs(case, device)
    value, gradients = differentiate(bk.log_score, formula, boxes, **temperatures)
    shifted = apply(bk.log_score, formula, boxes, **temperatures, gumbel_shift=True)
    assert_log_close(value, case["log_score"])
    assert_log_close(shifted, case["log_score_with_shift"])
    assert_gradients_close(gradients, case_gradients(case))


@pytest.mark.parametrize("seed", range(60))
def test_random_conjunction(device, seed):
    torch.manual_seed(seed)
    tau, nu = (10 ** torch.empty(2).uniform_(-5, 2)).tolist()
    scale = 10 ** torch.empty(()).uniform_(-2, 1)
    dims = [1, 7, 64, 333, 2048][seed % 5]
    # Unsorted corners: some boxes are inverted. Few distinct dimensions keep the oracle quick.
    boxes = torch.randn(2 + seed % 3, 2, 5) + torch.tensor([[-1.0], [1.0]])
    boxes = (scale * boxes[..., torch.randint(5, (dims,))]).to(device)
    assert_matches_oracle(boxes, intersection_temp=tau, volume_temp=nu, gumbel_shift=seed % 2 == 1)


@pytest.mark.parametrize(("tau", "nu"), list(itertools.product(TEMPERATURES, repeat=2)))
@pytest.mark.parametrize(
    "pairs",
    [
        pytest.param([(0.1, 0.9), (0.1, 0.9)], id="identical"),
        pytest.param([(0.1001, 1.3), (0.1, 0.9)], id="barely cut"),
        pytest.param([(-0.3, 0.1), (0.1, 0.9)], id="touching"),
        pytest.param([(0.1, 0.9), (0.7, 0.3)], id="inverted item"),
        pytest.param([(99.9, 101), (99.9, 100.7), (99.9, 100.7)], id="tied conjunction"),
    ],
)
def test_rounding_does_not_add_up_over_equal_dimensions(device, pairs, tau, nu):
    boxes = intervals(*pairs, dims=2048, device=device)
    assert_matches_oracle(boxes, intersection_temp=tau, volume_temp=nu)


@pytest.mark.parametrize(("tau", "nu"), list(itertools.product([1e-5, 0.1, 100.0], repeat=2)))
def test_many_distinct_dimensions(device, tau, nu):
    boxes = torch.randn(2, 3, 2, 2048) + torch.tensor([[-1.0], [1.0]])
    options = {"intersection_temp": tau, "volume_temp": nu}
    assert_matches_reference(bk.log_score, QUERIES["box"], boxes.to(device), **options)


@pytest.mark.parametrize(
    ("tau", "nu"), list(itertools.product([1e-5, 0.02, 2.0], [1e-5, 1.0, 100.0]))
)
@pytest.mark.parametrize("offset", [0, 1000])
def test_all_pairs_keep_the_contract_at_any_range(device, offset, tau, nu):
    boxes = (torch.randn(43, 2, 16) + torch.tensor([[-1.0], [1.0]]) + offset).to(device)
    options = {"intersection_temp": tau, "volume_temp": nu}
    assert_matches_reference(bk.log_score, QUERIES["box"], [boxes[:9, None], boxes[9:]], **options)


@pytest.mark.parametrize("dims", [1, 16, 64])
def test_ordinary_boxes_are_nearly_exact(device, dims):
    query, item = random_inputs(QUERIES["box"], (20,), (20,), dims=dims, device=device)
    expected = bk.reference.log_score(query.double(), item.double(), **SOFT)
    assert_log_close(bk.log_score(query, item, **SOFT), expected, 2e-6)


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("kind", QUERIES)
@pytest.mark.parametrize(
    ("dtype", "value_tolerance", "gradient_tolerance"),
    [(torch.float32, 1e-4, 1e-3), (torch.float64, 1e-12, 1e-11)],
)
def test_learned_temperatures(device, dtype, value_tolerance, gradient_tolerance, kind, shift):
    formula = QUERIES[kind]
    boxes = random_inputs(formula, (), (), dims=3, device=device, dtype=dtype)
    options = {name: learned(0.1 + 0.3 * torch.rand(3), device, dtype) for name in SOFT}
    exact = oracle.evaluate(formula, boxes, **options, gumbel_shift=shift)
    value, gradients = differentiate(bk.log_score, formula, boxes, **options, gumbel_shift=shift)
    assert_log_close(value, exact.log_score, value_tolerance)
    assert_gradients_close(gradients[:-2], exact.box_gradients, gradient_tolerance)
    assert_gradients_close(gradients[-2:], exact.temperature_gradients, gradient_tolerance)


@pytest.mark.parametrize("gap", [10.0, 1e3, 1e6, 1e12])
def test_distant_boxes_are_pulled_together(device, gap):
    boxes = intervals((0, 1), (gap, 2 * gap), dims=3, device=device)
    assert_matches_oracle(boxes, **SOFT)
    _, (query_gradient, _) = differentiate(bk.log_score, QUERIES["box"], boxes, **SOFT)
    assert query_gradient[1].tolist() == pytest.approx([1 / SOFT["volume_temp"]] * 3, rel=1e-3)
