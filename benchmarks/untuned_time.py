"""Time every public function, class and command, on small and large inputs that nothing was tuned
to, beside its PyTorch or pandas equivalent where there is one."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines import COMPILED, EAGER, KERNELS
from options import common_parser
from reporting import format_seconds, print_table, save_results
from timing import Timer, Timing
from tqdm import tqdm
from untuned_kernels import KERNEL_CASES

EQUIVALENT = "plain equivalent"
# Small and large: the dimensions of all pairs, and the rows or users of a table.
ELEMENTS = {"cpu": (30_000, 3_000_000), "cuda": (30_000, 60_000_000)}
ROWS, USERS = (500, 20_000), (100, 20_000)

Result = tuple[str, str, dict[str, Timing]]  # The work, the size, and each contender's time.


def kernel_results(options: argparse.Namespace, timer: Timer) -> Iterator[Result]:
    baselines = (
        [] if options.skip_baselines else [EAGER] if options.eager_only else [EAGER, COMPILED]
    )
    sizes = (
        {"small": 300}
        if options.quick
        else dict(zip(("small", "large"), ELEMENTS[options.device.type], strict=True))
    )
    for name, case in KERNEL_CASES.items():
        if case.applies(options.device) and re.search(options.only, name):
            with case.setting():
                for size, elements in sizes.items():
                    yield (
                        name,
                        size,
                        timer.compare(
                            case.contenders(elements, options.device, baselines, options.quick)
                        ),
                    )


def library_results(options: argparse.Namespace, timer: Timer) -> Iterator[Result]:
    # Imported here, so that the kernels can be timed with torch alone.
    from untuned_library import command_tasks, table_tasks, tensor_tasks

    for size, rows, users in list(zip(("small", "large"), ROWS, USERS, strict=True))[
        : 1 if options.quick else 2
    ]:
        with tempfile.TemporaryDirectory() as folder:
            commands = list(command_tasks(Path(folder)))[: 1 if options.quick else None]
            for tasks in (tensor_tasks(rows), table_tasks(users, Path(folder)), commands):
                for name, ours, plain in tasks:
                    if re.search(options.only, name):
                        rivals = {EQUIVALENT: plain} if plain and not options.skip_baselines else {}
                        chosen = Timer.quick(timer.device) if tasks is commands else timer
                        yield name, size, chosen.compare({KERNELS: ours} | rivals)


def report(title: str, results: Iterator[Result]) -> dict[str, Any]:
    rows: dict[str, dict[str, object]] = {}
    records: dict[str, Any] = {}
    for name, size, timings in tqdm(results, title, unit=" timings", leave=False):
        records.setdefault(name, {})[size] = timings
        ours = timings[KERNELS].median
        row = rows.setdefault(name, {"Work": name})
        row[size.capitalize()] = format_seconds(ours)
        for rival in timings.keys() - {KERNELS}:
            row[f"{size.capitalize()}, over {rival.split()[0]}"] = (
                f"{timings[rival].median / ours:.1f}×"
            )
    columns = sorted(
        {column for row in rows.values() for column in row}, key=lambda c: ("WSL".index(c[0]), c)
    )
    print_table(
        title, [{column: row.get(column, "") for column in columns} for row in rows.values()]
    )
    return records


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="time just the matching rows")
    parser.add_argument(
        "--eager-only", action="store_true", help="compile nothing, which is quicker"
    )
    options = parser.parse_args()
    timer = Timer.quick(options.device) if options.quick else Timer(options.device, 5, 0.03)
    results = {"kernels": report("Kernels", kernel_results(options, timer))}
    if options.device.type == "cpu":
        results["library"] = report("Library and commands", library_results(options, timer))
    save_results("untuned_time", results, options, partial=bool(options.only or options.eager_only))


if __name__ == "__main__":
    main()
