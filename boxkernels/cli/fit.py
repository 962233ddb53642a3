"""`boxkernels fit`."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from torch import distributed

from boxkernels.cli.arguments import STRUCTURED_OPTIONS, TRAINING_OPTIONS, given, refuse
from boxkernels.cli.output import describe
from boxkernels.cli.tables import match_id_types, read_table
from boxkernels.recommender import Recommender
from boxkernels.recommender.base.files import destination
from boxkernels.recommender.training.checkpoint import path_for_rank


def run(options: Namespace) -> None:
    inputs = options.interactions, options.attributes, options.validation
    output = destination(options.output)
    if output.exists() and any(path and output.samefile(path.expanduser()) for path in inputs):
        raise ValueError(f"the model would overwrite the table {options.output}")
    {"boxes": _fit_boxes, "structured": _fit_structured}[options.model](options)


def _fit_boxes(options: Namespace) -> None:
    refuse(options, STRUCTURED_OPTIONS, "--model boxes")
    together = distributed.is_torchelastic_launched()
    device = (
        f"cuda:{os.environ['LOCAL_RANK']}"
        if together and options.device == "cuda"
        else options.device
    )
    model = Recommender(**given(options, TRAINING_OPTIONS), device=device)
    interactions, attributes, validation = _read(options)
    checkpoint = Path(f"{options.output}.checkpoint")
    with _process_group(model) if together else contextlib.nullcontext(0) as rank:
        if checkpoint.expanduser().exists() and not (options.quiet or rank):
            print(f"Resuming from {checkpoint}.", file=sys.stderr)
        model.fit(
            interactions,
            attributes,
            validation=validation,
            progress=not options.quiet,
            checkpoint=checkpoint,
            distributed=together,
        )
        if rank == 0:
            _save(model, options)
        if together:
            distributed.barrier()  # Should saving fail, every checkpoint is still needed.
        path_for_rank(checkpoint, rank).unlink(missing_ok=True)


def _fit_structured(options: Namespace) -> None:
    from boxkernels.structured import StructuredCF, Subprofiles  # Boxes need not wait for scipy.
    from boxkernels.structured.builders import BUILDERS

    refuse(options, [*TRAINING_OPTIONS, "validation", "device"], "--model structured")
    if distributed.is_torchelastic_launched():
        raise ValueError("--model structured has nothing to train, and does not run under torchrun")
    builder = BUILDERS[options.profile or "flat"]()
    if isinstance(builder, Subprofiles) and options.attributes:
        builder = Subprofiles("attributes")
    model = StructuredCF(builder, **given(options, ("similarity", "neighbours")))
    column = None if options.ignore_ratings else options.rating_column or "rating"
    ratings, attributes, _ = _read(options, column)
    if options.rating_column and column and "rating" not in ratings:
        raise ValueError(f"{options.interactions} has no column {options.rating_column!r}")
    _save(model.fit(ratings, attributes), options)


def _read(
    options: Namespace, rating: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame | None]:
    tables = (
        read_table(options.interactions, "user", options, rating),
        options.attributes and read_table(options.attributes, "attribute", options),
        options.validation and read_table(options.validation, "user", options),
    )
    match_id_types(*tables)
    return tables


def _save(model: Any, options: Namespace) -> None:
    model.save(options.output)
    if not options.quiet:
        print(f"Saved {options.output}: {describe(model)}.", file=sys.stderr)


@contextlib.contextmanager
def _process_group(model: Recommender) -> Iterator[int]:
    """Yields this process's rank."""
    if model.device.type == "cuda":
        distributed.init_process_group("cpu:gloo,cuda:nccl", device_id=model.device)
    else:
        distributed.init_process_group("gloo")
    yield distributed.get_rank()
    # Not after an error: that could wait for ranks which are gone.
    distributed.destroy_process_group()
