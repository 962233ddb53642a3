"""torch.compile, make_fx, meta tensors and inference mode."""

import pytest
import torch
from support import (
    MAIN_QUERIES,
    QUERIES,
    SOFT,
    apply,
    assert_gradients_close,
    assert_log_close,
    differentiate,
    learned,
    random_boxes,
    random_inputs,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import boxkernels as bk


@pytest.fixture(autouse=True)
def _forget_compilations():
    torch.compiler.reset()


def assert_compiles(function, inputs, **options):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    actual = torch.compile(function, fullgraph=True, **options)(*inputs)
    expected = function(*inputs)
    assert_log_close(actual, expected, 1e-5)
    gradients = [torch.autograd.grad(result.sum(), inputs) for result in (actual, expected)]
    assert_gradients_close(*gradients, 1e-5)


def test_compile_with_inductor():
    assert_compiles(bk.log_score, random_inputs(QUERIES["box"], (3, 1), (4,), dims=5))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_compile_a_query_built_in_the_graph(device, kind, dynamic):
    def function(tau, *boxes):
        return apply(bk.score, QUERIES[kind], boxes, intersection_temp=tau, gumbel_shift=True)

    boxes = random_inputs(QUERIES[kind], (3, 1), (4,), dims=5, device=device)
    assert_compiles(function, [learned(0.1, device), *boxes], backend="aot_eager", dynamic=dynamic)


def test_compile_a_negation_built_in_the_graph():
    def function(query, item):
        return bk.log_score(~bk.Box(query), item)

    assert_compiles(function, [random_boxes(3, dims=5) for _ in range(2)], backend="aot_eager")


def test_compile_a_query_passed_in():
    a, b, item = [random_boxes(3, dims=5) for _ in range(3)]
    compiled = torch.compile(bk.score, fullgraph=True, backend="aot_eager")
    for query in (bk.Box(a) & ~bk.Box(b), bk.Box(a) | bk.Box(b)):
        assert_log_close(compiled(query, item), bk.score(query, item), 1e-6)


def test_compile_volume_and_intersection():
    def function(boxes):
        mask = torch.arange(4) < 3
        return bk.log_volume(bk.intersect(boxes, mask=mask))

    assert_compiles(function, [random_boxes(3, 4, dims=5)], backend="aot_eager")


def test_annealing_does_not_recompile_each_step():
    def function(query, item, temperature):
        return bk.log_score(query, item, intersection_temp=temperature, volume_temp=2 * temperature)

    query, item = [random_boxes(3, dims=5).requires_grad_() for _ in range(2)]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, backend=counter)
    for step in range(12):
        arguments = (query, item, 0.9 * 0.8**step)
        assert_log_close(compiled(*arguments), function(*arguments), 1e-5)
    # Dynamo takes a float for a constant until it has seen it change.
    assert counter.frame_count <= 3


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("kind", ["box", "difference"])
def test_make_fx_replays_on_new_inputs(device, kind, mode):
    def function(boxes):
        return differentiate(bk.log_score, QUERIES[kind], boxes, **SOFT)

    traced_on, replayed_on = [
        random_inputs(QUERIES[kind], (3, 1), (4,), dims=5, device=device) for _ in range(2)
    ]
    graph = make_fx(function, tracing_mode=mode)(traced_on)
    torch.testing.assert_close(graph(replayed_on), function(replayed_on))


@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_meta_tensors(kind):
    boxes = random_inputs(QUERIES[kind], (3, 1), (4,), dims=5, device="meta", dtype=torch.float16)
    tau = learned([0.1] * 5, "meta")
    value, gradients = differentiate(bk.log_score, QUERIES[kind], boxes, intersection_temp=tau)
    assert (value.device.type, value.shape, value.dtype) == ("meta", (3, 4), torch.float32)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in [*boxes, tau]]


@pytest.mark.parametrize("kind", MAIN_QUERIES)
def test_inference_mode_then_training(device, kind):
    boxes = random_inputs(QUERIES[kind], (3, 1), (4,), dims=5, device=device)
    # Temperatures used nowhere else, so that whatever is cached for them is made in this mode.
    options = {"intersection_temp": 0.1234, "volume_temp": 0.4321}
    with torch.inference_mode():
        inferred = apply(bk.score, QUERIES[kind], [box.clone() for box in boxes], **options)
    trained, gradients = differentiate(bk.score, QUERIES[kind], boxes, **options)
    assert_log_close(inferred, trained, 1e-6)
    assert all(gradient.any() for gradient in gradients)


def test_compile_an_intersection_of_any_number_of_members():
    compiled = torch.compile(bk.intersect, fullgraph=True, dynamic=True, backend="aot_eager")
    for members in range(2, 14):
        boxes, mask = random_boxes(3, members, dims=5), torch.rand(3, members) < 0.7
        torch.testing.assert_close(compiled(boxes, mask=mask), bk.intersect(boxes, mask=mask))
