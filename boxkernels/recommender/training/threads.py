"""Share out linear algebra so that its bits do not depend on the number of threads."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")


class Map(Protocol):
    def __call__(
        self, work: Callable[[Part], Result], parts: Iterable[Part], /
    ) -> Iterator[Result]: ...


@contextlib.contextmanager
def one_thread_each(device: torch.device) -> Iterator[Map]:
    """Yields a parallel `map`. Until the end, torch runs each operation on a single thread.

    BLAS orders its sums by how many threads it has. Whole parts also keep to one core's cache.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        # Other threads would not use the caller's CUDA stream.
        yield pool.map if device.type == "cpu" else map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
