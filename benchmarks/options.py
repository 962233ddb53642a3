"""The command-line options that all benchmarks share."""

import argparse
from pathlib import Path

import torch


def common_parser(
    description: str | None, *, can_skip_baselines: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu (default) or cuda")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="where to write the JSON results (default: benchmarks/results, for full runs only)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="check in seconds that the benchmark runs"
    )
    parser.set_defaults(skip_baselines=False)
    if can_skip_baselines:
        parser.add_argument("--skip-baselines", action="store_true", help="time boxkernels alone")
    return parser


def catalogue_parser(description: str | None) -> argparse.ArgumentParser:
    """For the benchmarks of quality, which mean nothing without their peers."""
    parser = common_parser(description, can_skip_baselines=False)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="holds the data sets (default: generated data)"
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these catalogues")
    return parser
