"""The CPU kernels among signals and forks."""

import contextlib
import functools
import operator
import signal
from pathlib import Path

import pytest
import torch
from support import handling, random_boxes, run_python, using_threads

import boxkernels as bk


class AlarmError(Exception):
    pass


def raise_alarm(*_):
    raise AlarmError


@contextlib.contextmanager
def alarm(handler, interval=0.0):
    with handling(signal.SIGALRM, handler):
        signal.setitimer(signal.ITIMER_REAL, 0.1, interval)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def long_query(negations, dims, count=1):
    leaves = [bk.Box(random_boxes(dims=dims).expand(count, 2, dims)) for _ in range(negations + 1)]
    query = functools.reduce(operator.sub, leaves)
    bk.log_score(query, torch.empty(0, 1, 2, dims))  # Expanded now, and not under the alarm.
    return query


def repeated(*shape, dims):
    return random_boxes(dims=dims).expand(*shape, 2, dims)


def endless_backward():
    tau = torch.tensor(0.1)
    operands = [tau, repeated(10**5, 10**5, dims=512), repeated(dims=512), tau.expand(10**5, 10**5)]
    return lambda: torch.ops.boxkernels.log_score_backward(
        operands, [1.0], "tnttt--", [True, False, False, False], [0], False
    )


def endless_loss():
    table, rows = random_boxes(2, dims=2**20), torch.zeros(2000, dtype=torch.int64)
    return functools.partial(bk.nce_loss, table, table, rows, rows, rows.expand(2000, -1))


# Each would take far longer than the whole suite, unless the signal stops it.
ENDLESS = {
    "rows": lambda: functools.partial(
        bk.log_score, long_query(13, 512, 10**6), repeated(10**6, dims=512)
    ),
    "all pairs": lambda: functools.partial(
        bk.log_score, long_query(13, 512, 1000), random_boxes(1000, 1, dims=512)
    ),
    "backward": endless_backward,
    "volume": lambda: functools.partial(bk.log_volume, repeated(10**7, dims=2**20)),
    "loss": endless_loss,
    "search": lambda: functools.partial(
        bk.topk, long_query(13, 512, 1000), random_boxes(1000, dims=512), 1000
    ),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ENDLESS)
def test_a_signal_stops_a_long_call(name, threads):
    call, boxes = ENDLESS[name](), random_boxes(300, dims=16)
    expected = bk.log_score(boxes[:, None], boxes)
    with using_threads(threads):
        with pytest.raises(AlarmError), alarm(raise_alarm):
            call()
        assert torch.equal(bk.log_score(boxes[:, None], boxes), expected)


def test_a_signal_stops_a_call_whose_own_thread_has_finished():
    """The first query ranks a target that nothing comes near, and the second one that all beat."""
    dims, query = 512, long_query(13, 512, 2)
    items = repeated(8000, dims=dims) + 50
    items[0], items[1] = random_boxes(dims=dims) / 10, items[1] + 50
    catalogue = bk.Catalogue(items)
    with using_threads(2), pytest.raises(AlarmError), alarm(raise_alarm):
        bk.rank(query, catalogue, torch.tensor([0, 1]))


def test_a_handler_that_returns_lets_the_call_go_on():
    boxes, query = random_boxes(64, 1, dims=64), long_query(11, 64, 40)
    expected, seen = bk.log_score(query, boxes), []
    with alarm(lambda *_: seen.append(bk.log_volume(boxes)), interval=0.01):
        while len(seen) < 3:
            assert torch.equal(bk.log_score(query, boxes), expected)


FORKS = """
import os
import signal
import sys

{imports}

torch.set_num_threads(2)


def work():
    boxes = torch.rand(20_000, 2, 16, generator=torch.Generator().manual_seed(0)).sort(1).values
    return {work}


expected = {before}
for _ in range(2):
    if os.fork() == 0:
        signal.alarm(60)
        actual = work()
        os._exit(0 if expected is None or actual == expected else 1)
    assert os.wait()[1] == 0
    expected = work()
"""
SEARCH = "boxkernels.topk(boxes[:64], boxes, 3).indices.tolist()"
RECOMMEND = "model.recommend(model.users[0]).to_csv(), float(boxes.sum())"


@pytest.mark.parametrize(
    ("imports", "before", "work"),
    [
        pytest.param("import torch, boxkernels", "work()", SEARCH, id="after the kernels"),
        pytest.param(
            "import boxkernels, torch",
            "torch.rand(10**6).exp().sum() > 0 and None",
            SEARCH,
            id="after torch alone",
        ),
        pytest.param(
            "from boxkernels.recommender import Recommender\nimport torch\n"
            "model = Recommender.load(sys.argv[1])",
            "work()",
            RECOMMEND,
            id="after recommending",
        ),
    ],
)
def test_a_forked_child_does_not_wait_for_its_parents_threads(imports, before, work):
    model = Path(__file__).parents[1] / "recommender" / "fixtures" / "format_1.boxes"
    run_python(FORKS.format(imports=imports, before=before, work=work), model)
