"""Runs the CUDA kernels' own source and launch geometry on CPU tensors. It is not a GPU."""

import contextlib

import pytest
import torch

from emulator.build import load

ORDERS = ("ascending", "descending")
_GUARD = 256


class Emulator:
    """Takes the place of `boxkernels._cuda`. `graphs` has the work of each call so far."""

    def __init__(self, order, multiprocessors=2):
        self.reversed = order == "descending"
        self.multiprocessors = multiprocessors
        self.graphs = []
        self._module = load()
        self._captured = None

    def broadcast(self, operation, boxes, sinks, program, tau, nu, shift, *results):
        values, saved, upstream, temperature_gradient = results
        forward = upstream is None
        outputs = [*sinks, temperature_gradient, *([values, saved] if forward else [])]
        arguments = (operation, boxes, sinks, program, tau, nu, shift, *results)
        # With no pairs, nothing is launched and the caller has cleared the gradients.
        has_pairs = (values if forward else upstream).numel() > 0
        self._call(self._module.broadcast, arguments, outputs if has_pairs else [])

    def __getattr__(self, name):
        if hasattr(self._module, name):
            raise AttributeError(f"the emulator does not know the outputs of {name}")
        pytest.skip(f"{name} has no CUDA kernel")

    @contextlib.contextmanager
    def capture(self):
        """Queue calls without running them. Yields a function that replays them."""
        runs = self._captured = []
        try:
            yield lambda: [run() for run in runs]
        finally:
            self._captured = None

    def _call(self, function, arguments, outputs):
        guarded = {id(output): _Guarded(output) for output in outputs if output is not None}

        def substitute(argument):
            if isinstance(argument, tuple):
                return tuple(map(substitute, argument))
            return guarded[id(argument)].inner if id(argument) in guarded else argument

        self._module.set_multiprocessors(self.multiprocessors)
        try:
            function(*substitute(arguments))
        finally:
            graph = self._module.take_queued()
        self.graphs.append(graph)

        def run(_kept_alive=arguments):
            for output in guarded.values():
                output.inner.fill_(torch.nan)
            graph.run(self.reversed)
            for output in guarded.values():
                output.deliver()

        run() if self._captured is None else self._captured.append(run)


class _Guarded:
    """A contiguous output's stand-in, between margins that show a write past either end."""

    MARK = -1234.5

    def __init__(self, output):
        self.output = output
        self.memory = output.new_full((output.numel() + 2 * _GUARD,), self.MARK)
        self.inner = self.memory[_GUARD:-_GUARD].view(output.shape)

    def deliver(self):
        margins = torch.cat([self.memory[:_GUARD], self.memory[-_GUARD:]])
        if (margins != self.MARK).any():
            raise RuntimeError("a write outside an output")
        self.output.data.copy_(self.inner)
