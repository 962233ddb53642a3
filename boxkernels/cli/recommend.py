"""`boxkernels recommend`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from boxkernels.cli import models
from boxkernels.cli.ids import in_terms_of, typed_as
from boxkernels.cli.options import QUERY_OPTIONS, given, refuse
from boxkernels.cli.output import print_frame
from boxkernels.cli.tables import read_pairs, read_titles


def run(options: Namespace) -> None:
    model = models.load(options.model, options)
    if not (options.user or options.all_users):
        refuse(options, ("candidates_table", "exclude_table"), "a list that is for no user")
    if not options.liked:
        refuse(options, ["disliked"], "a list without --liked")

    def choice(ids: list[str] | None, table: Path | None) -> Any:
        if table:
            return in_terms_of(model, read_pairs(table, options))
        return ids and typed_as(model.items, ids)

    arguments = given(options, QUERY_OPTIONS) | {
        "k": options.k,
        "candidates": choice(options.candidates, options.candidates_table),
        "exclude": choice(options.exclude, options.exclude_table),
        "explain": options.explain,
    }
    on_unknown, exclude_seen = given(options, ["on_unknown"]), not options.include_seen
    if options.similar_to:
        items = typed_as(model.items, options.similar_to)
        results = model.similar_items(items, **on_unknown, **arguments)
    elif options.liked:
        liked: Any = typed_as(model.items, options.liked)
        if options.disliked:
            disliked = typed_as(model.items, options.disliked)
            liked = dict.fromkeys(liked, 1) | dict.fromkeys(disliked, -1)
        results = model.recommend_for_new_user(liked, exclude_seen=exclude_seen, **arguments)
    else:
        users = options.user and typed_as(model.users, options.user)
        users = model.users if options.all_users else users
        results = model.recommend(users, exclude_seen=exclude_seen, **on_unknown, **arguments)
    if options.titles:
        results.insert(3, "title", results["item"].map(_titles(model, options)).fillna(""))
    print_frame(results, options.format)


def _titles(model: Any, options: Namespace) -> "pd.Series[str]":
    table = in_terms_of(model, read_titles(options.titles, options))
    table = table[table["item"].isin(model.items)].drop_duplicates()
    if table.empty:
        raise ValueError(f"{options.titles} has none of the model's items")
    for item in table.loc[table["item"].duplicated(), "item"][:1]:
        raise ValueError(f"{options.titles} gives the item {item!r} more than one title")
    return table.set_index("item")["title"].astype(object)
