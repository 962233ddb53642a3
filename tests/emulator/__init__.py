"""Runs the CUDA kernels' own source and launch geometry on CPU tensors. It is not a GPU."""

import contextlib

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

    def sampled_loss(self, *arguments):
        losses, slopes, upstream, query_sink, item_sink, _, temperature_gradient = arguments[9:]
        outputs = (
            [losses, slopes] if upstream is None else [query_sink, item_sink, temperature_gradient]
        )
        self._call(self._module.sampled_loss, arguments, outputs if len(slopes) else [])

    def train(self, *arguments):
        # It only updates tensors in place.
        self._call(self._module.train, arguments, [])

    def prepare(self, catalogue):
        self._call(self._module.prepare, (catalogue,), [catalogue.bounds])

    def search(self, *arguments):
        self._call(self._module.search, arguments, arguments[-2:])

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
                output.inner.fill_(torch.nan if output.inner.is_floating_point() else output.MARK)
            graph.run(self.reversed)
            for output in guarded.values():
                output.deliver()

        run() if self._captured is None else self._captured.append(run)


class _Guarded:
    """A contiguous output's stand-in, between margins that show a write past either end."""

    MARK = -1234

    def __init__(self, output):
        self.output = output
        self.memory = output.new_full((output.numel() + 2 * _GUARD,), self.MARK)
        self.inner = self.memory[_GUARD:-_GUARD].view(output.shape)

    def deliver(self):
        margins = torch.cat([self.memory[:_GUARD], self.memory[-_GUARD:]])
        if (margins != self.MARK).any():
            raise RuntimeError("a write outside an output")
        self.output.data.copy_(self.inner)
