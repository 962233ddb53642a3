"""Open and save a model of either kind."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from boxkernels.cli.options import refuse
from boxkernels.cli.output import describe
from boxkernels.recommender.base import storage


def load(path: Path, options: Namespace) -> Any:
    # Each model is imported only if it is needed, which saves a good part of a second.
    if storage.read(path, arrays=False).model == "structured":
        from boxkernels.structured import StructuredCF

        refuse(options, ["method", "device"], "a structured model")
        return StructuredCF.load(path)
    from boxkernels.recommender import Recommender

    return Recommender.load(path, method=getattr(options, "method", None), device=options.device)


def save(model: Any, path: Path, options: Namespace) -> None:
    model.save(path)
    if not options.quiet:
        print(f"Saved {path}: {describe(model)}.", file=sys.stderr)
