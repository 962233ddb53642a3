"""Inputs, and the numerical contract's tolerances, shared by the tests."""

import contextlib
import inspect
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import torch

from boxkernels import Box, reference
from boxkernels._ops import extension

SOFT = {"intersection_temp": 0.125, "volume_temp": 0.25}
HARD = {"intersection_temp": 0.0, "volume_temp": 0.0}

# One query for each way of evaluating one.
QUERIES = {
    "box": lambda a: a,
    "conjunction": lambda a, b, c: a & b & c,
    "negation": lambda a: ~a,
    "difference": lambda a, b: a - b,
    "wide difference": lambda a, b, c, d: (a & b) - (c & d),
    "union": lambda a, b: a | b,
    "two negations": lambda a, b, c: a - b - c,
    "exclusive or": lambda a, b: (a - b) | (b - a),
}
MAIN_QUERIES = ["box", "conjunction", "difference", "two negations"]

CASES = json.loads((Path(__file__).parent / "cases" / "score.json").read_text())["cases"]

# float32 cannot hold a smaller gradient to three digits.
SMALLEST_GRADIENT = 1e-36


@contextlib.contextmanager
def using_threads(count):
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextlib.contextmanager
def capture(device):
    """Yields a function that replays the kernels launched inside."""
    if device.type == "cpu":
        with extension.kernels(None).capture() as replay:
            yield replay
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield graph.replay


@contextlib.contextmanager
def handling(number, handler):
    """A process that starts in the background ignores SIGINT, so a test must set its handler."""
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def run_python(source, *arguments, **environment):
    """Run a program in a fresh interpreter, and return what it prints."""
    command = [sys.executable, "-c", source, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def stored_state(name):
    """What version 0.1.0 saved, with the results that it went on to give."""
    return torch.load(Path(__file__).parent / "fixtures" / "state_dicts_0.1.0.pt")[name]


def leaf_count(formula):
    return len(inspect.signature(formula).parameters)


def random_boxes(*batch, dims, device="cpu", dtype=torch.float32):
    """Boxes that overlap, and more so as D grows, so that their scores stay far from 0 and 1."""
    margins = 0.1 + torch.rand(*batch, 2, dims) * min(1.0, 4 / max(dims, 1))
    return ((margins + 0.3) * torch.tensor([[-1.0], [1.0]])).to(device, dtype)


def random_inputs(formula, query_batch, item_batch, **options):
    """A tensor for each of the formula's leaves, then the item."""
    batches = [query_batch] * leaf_count(formula) + [item_batch]
    return [random_boxes(*batch, **options) for batch in batches]


def intervals(*pairs, dims=1, device="cpu", dtype=torch.float32):
    """A box `[2, D]` for each (lower, upper), repeated over every dimension."""
    return [
        torch.tensor(pair, dtype=dtype, device=device)[:, None].repeat(1, dims) for pair in pairs
    ]


def random_formula(seed, leaves=4, depth=3):
    """A random Boolean function of `leaves` arguments, in which they may repeat and cancel."""

    def formula(*operands):
        rng = random.Random(seed)

        def build(depth):
            if depth == 0:
                return operands[rng.randrange(leaves)]
            left, right = build(depth - 1), build(rng.randrange(depth))
            return rng.choice([left & right, left | right, left - right, ~(left & right)])

        return build(depth)

    return formula


def case_inputs(case, device="cpu"):
    """A stored case's formula, boxes and temperatures."""

    def formula(*leaves):
        kept = len(case["all_of"])
        query, *others = [*leaves[:kept], *[~leaf for leaf in leaves[kept:]]]
        for other in others:
            query &= other
        return query

    pairs = [*case["all_of"], *case["none_of"], case["item"]]
    temperatures = {name: case[name] for name in SOFT}
    return formula, intervals(*pairs, dims=case["dims"], device=device), temperatures


def case_gradients(case):
    return torch.tensor(case["gradient"], dtype=torch.float64)[..., None].repeat(1, 1, case["dims"])


def apply(function, formula, boxes, **options):
    """Call `score` or `log_score`, with the last of `boxes` as the item."""
    return function(formula(*map(Box, boxes[:-1])), boxes[-1], **options)


def differentiate(function, formula, boxes, upstream=None, **options):
    """The result, and its gradient for each of `boxes`, then for each learned temperature."""
    boxes = [box.detach().requires_grad_() for box in boxes]
    learned = [value for value in options.values() if getattr(value, "requires_grad", False)]
    result = apply(function, formula, boxes, **options)
    total = result.sum() if upstream is None else (result * upstream.to(result)).sum()
    return result.detach(), torch.autograd.grad(total, boxes + learned)


def learned(temperature, device="cpu", dtype=torch.float32):
    return torch.as_tensor(temperature, dtype=dtype).to(device, copy=True).requires_grad_()


def as_float64(values):
    return torch.as_tensor(values, dtype=torch.float64).detach().cpu()


def flatten(tensors):
    return torch.cat([as_float64(tensor).flatten() for tensor in tensors])


def assert_log_close(actual, expected, tolerance=1e-4):
    """Within `tolerance` × max(1, |true|), and infinite in the same places."""
    actual, expected = as_float64(actual), as_float64(expected)
    assert actual.shape == expected.shape
    errors = (actual - expected).abs() / expected.abs().clamp(min=1)
    errors = torch.where(actual == expected, 0, errors)
    assert (errors <= tolerance).all(), f"error {errors.max():.3g}: {actual} for {expected}"


def assert_gradients_close(actual, expected, tolerance=1e-3, floor=SMALLEST_GRADIENT):
    """Within `tolerance` in relative norm, taking the tensors together."""
    assert [tensor.shape for tensor in actual] == [tensor.shape for tensor in expected]
    error, norm = (flatten(actual) - flatten(expected)).norm(), flatten(expected).norm()
    assert error <= tolerance * norm + floor, f"error {error:.3g} in a norm of {norm:.3g}"


def assert_matches_reference(function, formula, boxes, **options):
    """Compare values, and gradients under random weights, with the reference in float64."""
    exact = getattr(reference, function.__name__)
    upstream = torch.rand(torch.broadcast_shapes(*[box.shape[:-2] for box in boxes])) + 0.5
    actual, gradients = differentiate(function, formula, boxes, upstream, **options)
    doubles = [box.double() for box in boxes]
    expected, expected_gradients = differentiate(exact, formula, doubles, upstream, **options)
    assert_log_close(actual, expected, 1e-4 if exact is reference.log_score else 1e-5)
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert_gradients_close([gradient], [expected_gradient])
