"""Measure the speed and memory of `log_score` beside the eager and the compiled reference."""

import argparse
import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from baselines import COMPILED, EAGER, KERNELS, check_agreement
from options import common_parser
from peak_memory import extra_bytes
from reporting import format_seconds, print_table, save_results
from score_cases import COLD, CPU_SUITE, CUDA_SUITE, QUICK_SUITE, Case, Suite, prepare
from timing import Timer, Timing, Work
from tqdm import tqdm

LARGE = 200_000
ALONE = "boxkernels, u alone"
# The reference keeps many tensors of pairs × D, which at full size take 2.6 GB each.
BASELINE_MEMORY_QUERIES = 16

Records = list[dict[str, object]]


@dataclass(frozen=True)
class Benchmark:
    """One method per section. Each prints a table and returns its records."""

    suite: Suite
    timer: Timer
    baselines: Sequence[str]
    quick: bool

    def training(self) -> Records:
        results = {case: self._compare(case) for case in progress(self.suite.training)}
        groups = {
            "all shapes": list(results),
            f"mild, from {LARGE:,} dimensions of pairs": [
                case
                for case in results
                if case.regime != COLD and case.scores.numel() * case.dim >= LARGE
            ],
            "cold": [case for case in results if case.regime == COLD],
        }
        summary = []
        for baseline, (group, cases) in itertools.product(self.baselines, groups.items()):
            if not (speed_ups := [relative(results[case], baseline) for case in cases]):
                continue
            summary.append(
                f"Over the {baseline}, {group}: "
                f"geometric mean {statistics.geometric_mean(speed_ups):.2f}×, "
                f"minimum {min(speed_ups):.2f}×."
            )
        rows = [self._row(case, timings) for case, timings in results.items()]
        print_table("Forward + backward", rows, "\n".join(summary))
        return [record(case, timings) for case, timings in results.items()]

    def ranking(self) -> Records:
        case = replace(self.suite.ranking, backward=False)
        timings = self._compare(case)
        print_table("All pairs, forward only", [self._row(case, timings)])
        return [record(case, timings)]

    def negation(self) -> Records:
        cases = [
            replace(case, negated=True, backward=backward)
            for case in self.suite.set_queries
            for backward in (False, True)
        ]
        benchmark = replace(self, baselines=())
        results = {case: benchmark._compare(case) for case in progress(cases)}
        rows = [
            {"Pass": "forward + backward" if case.backward else "forward"}
            | benchmark._row(case, timings)
            | {"Time against u alone": f"{1 / relative(timings, ALONE):.2f}×"}
            for case, timings in results.items()
        ]
        print_table("u & a & ~b", rows)
        return [record(case, timings) for case, timings in results.items()]

    def memory(self) -> Records:
        full = self.suite.memory
        reduced = replace(full, query=(BASELINE_MEMORY_QUERIES, 1))
        cases = {KERNELS: full} | dict.fromkeys(() if self.quick else self.baselines, reduced)
        rows = []
        records: Records = []
        for name, case in cases.items():
            extra = extra_bytes(name, case, self.timer.device, self.quick)
            rows.append(
                {
                    "Method": name,
                    "Shape": case,
                    "Extra peak": f"{extra / 1e6:,.1f} MB",
                    "Against the output": f"{extra / case.output_bytes:.2f}×",
                }
            )
            sizes = {"extra_bytes": extra, "output_bytes": case.output_bytes}
            records.append({"method": name, "shape": str(case), **sizes})
        print_table("Memory, forward + backward", rows, "The output and the gradients count.")
        return records

    def bandwidth(self) -> Records:
        rows = []
        records: Records = []
        for case in self.suite.bandwidth:
            # Both passes read the boxes and pass over the scores; backward writes the gradients.
            traffic = 3 * case.input_bytes + 2 * case.output_bytes
            timings = self.timer.compare(
                {
                    KERNELS: prepare(KERNELS, case, self.timer.device, quick=self.quick),
                    "copy": torch.rand(traffic // 2 // 4, device=self.timer.device).clone,
                }
            )
            rates = {name: f"{traffic / t.median / 1e9:,.0f} GB/s" for name, t in timings.items()}
            rows.append({"Shape": case, **rates, "Share": f"{relative(timings, 'copy'):.0%}"})
            records.append(record(case, timings) | {"bytes_moved": traffic})
        if rows:
            note = "Beside a copy that reads and writes as many bytes as the two passes must."
            print_table("Memory bandwidth, forward + backward", rows, note)
        return records

    def _compare(self, case: Case) -> dict[str, Timing]:
        device = self.timer.device
        calls = {
            name: prepare(name, case, device, quick=self.quick)
            for name in (*self.baselines, KERNELS)
        }
        if self.baselines:
            check_agreement({name: [t.detach() for t in call()] for name, call in calls.items()})
        contenders: dict[str, Work] = dict(calls)
        if case.negated:
            alone = replace(case, negated=False)
            contenders[ALONE] = prepare(KERNELS, alone, device, quick=self.quick)
        return self.timer.compare(contenders)

    def _row(self, case: Case, timings: dict[str, Timing]) -> dict[str, object]:
        times = {name: format_seconds(timing.median) for name, timing in timings.items()}
        speed_ups = {
            f"Over {name.split()[0]}": f"{relative(timings, name):.1f}×" for name in self.baselines
        }
        return {"Shape": case, **times, **speed_ups}


SECTIONS = {
    "training": Benchmark.training,
    "ranking": Benchmark.ranking,
    "negation": Benchmark.negation,
    "memory": Benchmark.memory,
    "bandwidth": Benchmark.bandwidth,
}


def progress(cases: Sequence[Case]) -> Iterable[Case]:
    return tqdm(cases, unit="shape", leave=False)


def relative(timings: dict[str, Timing], other: str) -> float:
    """How many times as long as boxkernels the other contender takes."""
    return timings[other].median / timings[KERNELS].median


def record(case: Case, timings: dict[str, Timing]) -> dict[str, object]:
    return {"shape": str(case), "backward": case.backward, "seconds": timings}


def configure(options: argparse.Namespace) -> Benchmark:
    if options.quick:
        suite, timer = QUICK_SUITE, Timer.quick(options.device)
    elif options.device.type == "cuda":
        suite, timer = CUDA_SUITE, Timer(options.device, rounds=7, round_seconds=0.02)
    else:
        suite, timer = CPU_SUITE, Timer(options.device, rounds=9, round_seconds=0.05)
    baselines = () if options.skip_baselines else (EAGER, COMPILED)
    return Benchmark(suite, timer, baselines, options.quick)


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument(
        "--only",
        choices=SECTIONS,
        action="append",
        help="run just this section; may be repeated. "
        "bandwidth is for CUDA, and memory on the CPU needs Linux",
    )
    options = parser.parse_args()
    benchmark = configure(options)
    print(f"log_score in float32 on {options.device.type}, {torch.get_num_threads()} threads")
    results = {name: SECTIONS[name](benchmark) for name in options.only or SECTIONS}
    save_results("score_time", results, options, partial=bool(options.only))


if __name__ == "__main__":
    main()
