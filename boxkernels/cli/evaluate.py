"""`boxkernels evaluate`."""

import dataclasses
import io
import sys
from argparse import Namespace
from pathlib import Path

import pandas as pd

from boxkernels import data, experiments
from boxkernels.cli.arguments import PUBLIC_DATA, given, refuse
from boxkernels.cli.tables import match_id_types, read_table
from boxkernels.experiments.poster import FOLDS

_PLAN_OPTIONS = "models", "seeds", "trials", "space"
_PROTOCOL_OPTIONS = "draws", "pool", "alpha", "epsilon"


def run(options: Namespace) -> None:
    if (options.attributes is None) != (options.data in PUBLIC_DATA):
        raise ValueError(f"give two tables, or just one of {', '.join(PUBLIC_DATA)}")
    (_poster if options.data == "movielens-100k" else _box_paper)(options)
    if not options.quiet:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        print((options.output.expanduser() / "report.md").read_text("utf-8"))
        print(f"The tables and charts are in {options.output}.", file=sys.stderr)


def _poster(options: Namespace) -> None:
    refuse(options, [*_PLAN_OPTIONS, *_PROTOCOL_OPTIONS, "no_spectrum", "device"], options.data)
    movies = data.load_movielens_100k(options.data_folder)
    folds = 1 if options.quick else FOLDS
    experiments.run_poster(
        movies.interactions,
        movies.attributes,
        options.output,
        folds=folds,
        progress=not options.quiet,
    )


def _box_paper(options: Namespace) -> None:
    plan = experiments.QUICK if options.quick else experiments.Plan()
    plan = dataclasses.replace(
        plan, **given(options, _PLAN_OPTIONS), spectrum=not options.no_spectrum
    )
    tables = _load(options)
    protocol = {"movielens-1m": experiments.MOVIELENS_1M, "lastfm": experiments.LASTFM}.get(
        options.data
    )
    protocol = protocol or experiments.Protocol.scaled_to(experiments.Matrices.from_tables(*tables))
    experiments.run_box_paper(
        *tables,
        options.output,
        plan=plan,
        device=options.device,
        progress=not options.quiet,
        protocol=dataclasses.replace(protocol, **given(options, _PROTOCOL_OPTIONS)),
    )


def _load(options: Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = options.data_folder
    if options.attributes:
        tables = (
            read_table(Path(options.data), "user", options),
            read_table(options.attributes, "attribute", options),
        )
        match_id_types(*tables)
        return tables
    if options.data == "movielens-20m":
        public = data.with_genre2movies(data.load_movielens_20m(folder), folder)
    else:
        public = {"movielens-1m": data.paper_movielens_1m, "lastfm": data.paper_lastfm}[
            options.data
        ](folder)
    return public.interactions, public.attributes
