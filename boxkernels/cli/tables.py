"""Read the tables that a command line names, under the library's names for their columns."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from boxkernels.cli.ids import with_integers
from boxkernels.data import read_columns
from boxkernels.data.tables import is_parquet
from boxkernels.recommender.base.tag_lists import one_tag_per_row


def read_pairs(path: Path, options: Namespace) -> pd.DataFrame:
    return _read(path, {"user": options.user_column, "item": options.item_column}, options)


def read_likes(
    path: Path, options: Namespace, weight: str | None = None, *, needs_weight: bool = True
) -> pd.DataFrame:
    """The columns user and item, `weight` under its own name, and time if the command has one."""
    rating = None
    if options.min_rating is not None:
        rating = options.rating_column or options.weight_column or "rating"
    columns = {"user": options.user_column, "item": options.item_column}
    if time := getattr(options, "time_column", None):
        columns["time"] = time
    numbers = [name for name in dict.fromkeys([weight, rating]) if name]
    table = _read(path, columns, options, numbers=numbers)
    for name in (weight if needs_weight else None, rating):
        if name and name not in table:
            raise ValueError(f"{path} has no column {name!r}")
    if rating is None:
        return table
    if len(table) and table[rating].max() < options.min_rating:
        raise ValueError(f"{path} has no {rating} of {options.min_rating:g} or more")
    kept: pd.DataFrame = table[table[rating] >= options.min_rating]
    return kept if rating == weight else kept.drop(columns=rating)


def read_tags(path: Path, options: Namespace) -> pd.DataFrame:
    item = options.attribute_item_column or options.item_column
    columns = {"attribute": options.attribute_column, "item": item}
    lists = [options.attribute_column] if options.split else []
    table = _read(path, columns, options, may_be_empty=lists)
    return one_tag_per_row(table, "attribute", options.split)


def read_titles(path: Path, options: Namespace) -> pd.DataFrame:
    item = options.title_item_column or options.item_column
    columns = {"item": item, "title": options.title_column}
    return _read(path, columns, options, may_be_empty=[options.title_column])


def refuse_overwriting(outputs: Sequence[Path], inputs: Sequence[Path | None]) -> None:
    """An input may be reached through a link, or be a folder of files."""
    sources = [path.expanduser() for path in inputs if path and path.expanduser().exists()]
    for output in map(Path.expanduser, outputs):
        for source in sources:
            is_inside = source.resolve() in output.resolve().parents
            if is_inside or (output.exists() and output.samefile(source)):
                raise ValueError(f"{output} would overwrite the table {source}; choose another -o")


def _read(
    path: Path,
    columns: dict[str, str],
    options: Namespace,
    *,
    numbers: Sequence[str] = (),
    may_be_empty: Sequence[str] = (),
) -> pd.DataFrame:
    table = read_columns(
        path,
        list(columns.values()),
        numbers=numbers,
        may_be_empty=may_be_empty,
        encoding=options.encoding,
        allow_rounded_ids=options.allow_rounded_ids,
    ).rename(columns={theirs: ours for ours, theirs in columns.items()})
    return table if is_parquet(path) else with_integers(table)
