"""The same bits, however the work is shared out."""

import concurrent.futures

import pytest
import torch
from support import (
    QUERIES,
    SOFT,
    assert_matches_reference,
    differentiate,
    learned,
    random_inputs,
    using_threads,
)

import boxkernels as bk

# Each is large enough to be split between threads.
PATTERNS = {
    "aligned": ((3001,), (3001,)),
    "sampled": ((501, 1), (501, 6)),
    "one query": ((), (3001,)),
    "one item": ((3001,), ()),
    "all pairs": ((37, 1), (301,)),
}


@pytest.fixture
def _restore_determinism():
    deterministic = torch.are_deterministic_algorithms_enabled()
    yield
    torch.use_deterministic_algorithms(deterministic)


def assert_same_bits(results):
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("kind", ["box", "difference", "union"])
def test_any_thread_count(kind, pattern, learn):
    boxes = random_inputs(QUERIES[kind], *PATTERNS[pattern], dims=50)
    upstream = torch.randn(torch.broadcast_shapes(*PATTERNS[pattern]))
    tensors = {"intersection_temp": learned(0.125), "volume_temp": learned([0.25] * 50)}
    options = tensors if learn else SOFT
    results = []
    for threads in (1, 2, 5):
        with using_threads(threads):
            results.append(differentiate(bk.log_score, QUERIES[kind], boxes, upstream, **options))
    assert_same_bits(results)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_work_split_between_threads_is_right(pattern):
    boxes = random_inputs(QUERIES["box"], *PATTERNS[pattern], dims=50)
    assert_matches_reference(bk.log_score, QUERIES["box"], boxes, **SOFT)


@pytest.mark.usefixtures("_restore_determinism")
@pytest.mark.parametrize("kind", ["box", "two negations"])
def test_deterministic_algorithms(device, kind):
    boxes = random_inputs(QUERIES[kind], (9, 1), (70,), dims=17, device=device)
    options = {name: learned(value, device) for name, value in SOFT.items()}
    torch.use_deterministic_algorithms(True)
    assert_same_bits([differentiate(bk.score, QUERIES[kind], boxes, **options) for _ in range(3)])


def test_calls_from_several_python_threads():
    boxes = random_inputs(QUERIES["difference"], *PATTERNS["sampled"], dims=50)

    def call(_):
        return differentiate(bk.log_score, QUERIES["difference"], boxes, **SOFT)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert_same_bits([call(None), *pool.map(call, range(6))])


def scores_and_best(batch):
    queries, items = batch[0]
    return bk.log_score(queries[:, None], items, **SOFT), *bk.topk(queries, items, 5, **SOFT)


def test_data_loader_workers():
    """They are forked after this process has started its threads, and have only one each."""
    batches = [random_inputs(QUERIES["box"], (40,), (900,), dims=32) for _ in range(4)]
    with using_threads(2):
        expected = [scores_and_best([batch]) for batch in batches]
        loader = torch.utils.data.DataLoader(
            batches,
            collate_fn=scores_and_best,
            num_workers=2,
            timeout=60,
            multiprocessing_context="fork",
        )
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
