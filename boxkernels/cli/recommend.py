"""`boxkernels recommend`."""

from argparse import Namespace
from typing import Any

import pandas as pd

from boxkernels.cli.arguments import given, refuse
from boxkernels.cli.output import print_frame
from boxkernels.recommender.base import storage
from boxkernels.recommender.base.ids import Id, Ids

_QUERY_OPTIONS = "where", "tag_coverage", "min_probability", "strict"


def run(options: Namespace) -> None:
    model = _load(options)
    arguments = given(options, _QUERY_OPTIONS) | {
        "k": options.k,
        "candidates": _typed_ids(options.candidates, model.items),
        "exclude": _typed_ids(options.exclude, model.items),
        "exclude_seen": not options.include_seen,
        "explain": options.explain,
    }
    if liked := _typed_ids(options.liked, model.items):
        results = model.recommend_for_new_user(liked, **arguments)
    else:
        users = model.users if options.all_users else _typed_ids(options.user, model.users)
        results = model.recommend(users, **arguments)
    print_frame(results, options.format)


def _load(options: Namespace) -> Any:
    # Each model is imported only if it is needed, which saves a good part of a second.
    if storage.read(options.model, arrays=False).model == "structured":
        from boxkernels.structured import StructuredCF

        refuse(options, [*_QUERY_OPTIONS, "method", "device"], "a structured model")
        return StructuredCF.load(options.model)
    from boxkernels.recommender import Recommender

    return Recommender.load(options.model, method=options.method, device=options.device)


def _typed_ids(texts: list[str] | None, known: "pd.Index[Any]") -> list[Id] | None:
    return None if texts is None else Ids(str(known.name), known.tolist()).from_text(texts)
