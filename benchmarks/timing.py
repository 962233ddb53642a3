"""Time contenders side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import torch

Key = TypeVar("Key")
Work = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    """Seconds per call, over rounds."""

    lower_quartile: float
    median: float
    upper_quartile: float
    rounds: int
    calls_per_round: int


@dataclass(frozen=True)
class Timer:
    device: torch.device
    rounds: int
    round_seconds: float

    @classmethod
    def quick(cls, device: torch.device) -> "Timer":
        return cls(device, rounds=2, round_seconds=0.001)

    def compare(self, contenders: Mapping[Key, Work]) -> dict[Key, Timing]:
        """Contenders take turns, so that a slow spell of the machine falls on all of them."""
        calls = {key: self._warm_up(work) for key, work in contenders.items()}
        samples: dict[Key, list[float]] = {key: [] for key in contenders}
        for _ in range(self.rounds):
            for key, work in contenders.items():
                samples[key].append(self._seconds(work, calls[key]) / calls[key])
        timings = {}
        for key, seconds in samples.items():
            lower, median, upper = statistics.quantiles(seconds, n=4, method="inclusive")
            timings[key] = Timing(lower, median, upper, self.rounds, calls[key])
        return timings

    def _warm_up(self, work: Work) -> int:
        """Return how many calls fill a round."""
        work()  # May compile or allocate.
        calls = 1
        while (seconds := self._seconds(work, calls)) < self.round_seconds / 4:
            calls *= 2
        return max(1, round(calls * self.round_seconds / seconds))

    def _seconds(self, work: Work, calls: int) -> float:
        synchronize = torch.get_device_module(self.device).synchronize
        synchronize(self.device)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        synchronize(self.device)
        return time.perf_counter() - start
