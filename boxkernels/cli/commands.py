"""What each command does. A function has its command's name."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from boxkernels._recommending.columns import IdColumn
from boxkernels._recommending.ids import Id, Ids
from boxkernels._recommending.storage import destination
from boxkernels.cli.arguments import TRAINING_OPTIONS
from boxkernels.cli.output import print_frame
from boxkernels.data import generate_films, read_columns
from boxkernels.recommender import Recommender

_DEMO_USER = "user11"  # Favours comedy and science fiction.
_DEMO_QUERIES = ("comedy and not romance", '"science fiction" and (horror or action)')


def fit(options: Namespace) -> None:
    given = {name: getattr(options, name) for name in TRAINING_OPTIONS}
    settings = {name: value for name, value in given.items() if value is not None}
    model = Recommender(**settings, device=options.device)
    inputs = options.interactions, options.attributes, options.validation
    output = destination(options.output)
    if output.exists() and any(path and output.samefile(path.expanduser()) for path in inputs):
        raise ValueError(f"the model would overwrite the table {options.output}")

    def read(path: Path, kind: str) -> pd.DataFrame:
        columns = [getattr(options, f"{kind}_column"), options.item_column]
        table = read_columns(path, columns, encoding=options.encoding)
        return table.set_axis([kind, "item"], axis="columns")

    interactions = read(options.interactions, "user")
    attributes = options.attributes and read(options.attributes, "attribute")
    validation = options.validation and read(options.validation, "user")
    _match_id_types(
        [table for table in (interactions, attributes, validation) if table is not None]
    )
    model.fit(interactions, attributes, validation=validation, progress=not options.quiet)
    model.save(options.output)
    if not options.quiet:
        print(f"Saved {options.output}: {_sizes(model)}.", file=sys.stderr)


def recommend(options: Namespace) -> None:
    model = Recommender.load(options.model, device=options.device)
    arguments = {
        "where": options.where,
        "k": options.k,
        "candidates": _typed_ids(options.candidates, model.items),
        "exclude": _typed_ids(options.exclude, model.items),
        "exclude_seen": not options.include_seen,
        "strict": options.strict,
        "explain": options.explain,
    }
    if liked := _typed_ids(options.liked, model.items):
        results = model.recommend_for_new_user(liked, **arguments)
    else:
        users = model.users if options.all_users else _typed_ids(options.user, model.users)
        results = model.recommend(users, **arguments)
    print_frame(results, options.format)


def demo(options: Namespace) -> None:
    if options.output:
        destination(options.output)
    films = generate_films()
    print("This catalogue is generated: its films and users are made up.")
    print("A title hints at the film's genres. A fifth of the genre tags are left out.", flush=True)
    model = Recommender().fit(films.interactions, films.attributes, progress=sys.stderr.isatty())
    print(f"Fitted {_sizes(model)}: {', '.join(model.attributes)}.")

    liked = films.interactions.loc[films.interactions["user"] == _DEMO_USER, "item"]
    print(f"\n{_DEMO_USER} liked {', '.join(liked[:3])} and {len(liked) - 3} more.")
    for where in (None, *_DEMO_QUERIES):
        print(f"\nFor {_DEMO_USER}" + (f", where {where}:" if where else ":"))
        results = model.recommend(_DEMO_USER, where, k=5, explain=True)
        print_frame(results.drop(columns="user"), "table")
    if options.output:
        model.save(options.output)
        print(f"\nSaved {options.output}. Query it with: boxkernels recommend --help")


def _match_id_types(tables: list[pd.DataFrame]) -> None:
    """Parquet keeps numbers and CSV has only text, so where they meet, ids compare as text."""
    for name in ("user", "item"):
        holders = [table for table in tables if name in table and len(table)]
        numeric = [table for table in holders if not isinstance(table[name].iloc[0], str)]
        if len(numeric) < len(holders):
            for table in numeric:
                ids = IdColumn.read(table, "the Parquet table", name, name)
                table[name] = pd.Index(map(str, ids.distinct)).take(ids.codes)


def _typed_ids(texts: list[str] | None, known: "pd.Index[Any]") -> list[Id] | None:
    return None if texts is None else Ids(str(known.name), known.tolist()).from_text(texts)


def _sizes(model: Recommender) -> str:
    return (
        f"{len(model.users):,} users, {len(model.items):,} items "
        f"and {len(model.attributes):,} attributes"
    )
