"""Time one epoch of training on MovieLens-1M, in the form of the box paper's Table 11."""

import argparse
import importlib.util
from dataclasses import dataclass
from functools import partial

import torch
from baselines import COMPILED, EAGER, check_agreement, compile_afresh
from interactions import Interactions, add_data_option, load_interactions
from models import (
    BOX_DIM,
    FACTORISATION,
    FusedLossModel,
    LookupModel,
    box_embeddings_log_score,
    nce_over,
)
from options import common_parser
from reporting import format_seconds, print_table, save_results
from timing import Timer, Timing
from tqdm import tqdm
from training import (
    NEGATIVES,
    ModelFactory,
    Training,
    batches,
    fused_trainer,
    loss_and_gradients,
    pytorch_loops,
)

import boxkernels as bk
from boxkernels import reference

BATCH_SIZES = (64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class EpochTime:
    optimiser: str
    seconds: float
    extrapolated: bool
    per_call: Timing

    def __str__(self) -> str:
        return f"{format_seconds(self.seconds)}{'*' * self.extrapolated} ({self.optimiser})"


def box_models(options: argparse.Namespace) -> dict[str, ModelFactory]:
    """Implementations of one loss, by name. The names of ours begin with "boxkernels"."""
    models: dict[str, ModelFactory] = {EAGER: partial(LookupModel, nce_over(reference.log_score))}
    if not options.skip_baselines:
        if importlib.util.find_spec("box_embeddings"):
            models["box-embeddings"] = partial(LookupModel, nce_over(box_embeddings_log_score))
        compiled = compile_afresh(nce_over(reference.log_score), quick=options.quick)
        models[COMPILED] = partial(LookupModel, compiled)
    models["boxkernels loop"] = partial(LookupModel, nce_over(bk.log_score))
    models["boxkernels nce_loss"] = FusedLossModel
    return models


def methods(
    models: dict[str, ModelFactory], data: Interactions, batch_size: int
) -> dict[str, list[Training]]:
    """The table's columns, each with the ways to train of which the fastest counts."""
    loops = {name: pytorch_loops(model, data, batch_size) for name, model in models.items()}
    return loops | {"boxkernels Trainer": [fused_trainer(data, batch_size)]}


def is_ours(method: str) -> bool:
    return method.startswith("boxkernels")


def time_epochs(columns: dict[str, list[Training]], timer: Timer) -> dict[str, list[EpochTime]]:
    """Each method's times, the fastest first."""
    ways = [(name, way) for name, column in columns.items() for way in column]
    timings = timer.compare({(name, way): way.advance for name, way in ways})
    times: dict[str, list[EpochTime]] = {name: [] for name in columns}
    for (name, way), timing in timings.items():
        seconds = timing.median * way.calls_per_epoch
        times[name].append(EpochTime(way.optimiser, seconds, way.calls_per_epoch > 1, timing))
    return {name: sorted(found, key=lambda time: time.seconds) for name, found in times.items()}


def print_times(results: dict[int, dict[str, list[EpochTime]]], device: torch.device) -> None:
    print_table(
        f"Time per epoch on {device.type}, {torch.get_num_threads()} threads "
        f"({NEGATIVES} negatives, D = {BOX_DIM})",
        [
            {"Batch size": batch_size} | {name: found[0] for name, found in times.items()}
            for batch_size, times in results.items()
        ],
        "\\* Extrapolated from timed steps, leaving out the shuffle. "
        "Each PyTorch loop has the fastest optimiser it can use. The Trainer runs whole epochs.",
    )


def print_speed_ups(results: dict[int, dict[str, list[EpochTime]]]) -> None:
    for other in (COMPILED, FACTORISATION):
        print_table(
            f"Speed-up over {other}",
            [
                {"Batch size": batch_size}
                | {
                    name: f"{times[other][0].seconds / times[name][0].seconds:.2f}×"
                    for name in filter(is_ours, times)
                }
                for batch_size, times in results.items()
            ],
        )


def main() -> None:
    parser = common_parser(__doc__)
    add_data_option(parser)
    options = parser.parse_args()
    torch.manual_seed(0)
    data = load_interactions(options.data, options.device)
    print(data, flush=True)
    timer = Timer.quick(options.device) if options.quick else Timer(options.device, 7, 0.1)

    results, differences = {}, []
    progress = tqdm(BATCH_SIZES[-1:] if options.quick else BATCH_SIZES, unit="batch size")
    for batch_size in progress:
        progress.set_description(f"Batch {batch_size}: compiling and checking")
        models = box_models(options)
        batch = next(batches(data, batch_size))
        outcomes = {name: loss_and_gradients(model, data, batch) for name, model in models.items()}
        differences.append(check_agreement(outcomes))

        progress.set_description(f"Batch {batch_size}: timing")
        columns = methods(models, data, batch_size)
        if options.skip_baselines:
            columns = {name: column for name, column in columns.items() if is_ours(name)}
        else:
            # Imported here, so that the kernels can be timed with torch alone.
            from vector_models import vector_loops

            columns = vector_loops(data, batch_size) | columns
        results[batch_size] = time_epochs(columns, timer)

    print(f"The box methods agree in loss and gradient to {max(differences):.1e} (relative norm).")
    print_times(results, options.device)
    if not options.skip_baselines:
        print_speed_ups(results)
    record = {"data": str(data), "largest_difference": max(differences), "batch_sizes": results}
    save_results("epoch_time", record, options)


if __name__ == "__main__":
    main()
