"""Give ids their types, which command lines and text files do not have."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

import pandas as pd

from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.ids import Id

# Only as an integer prints, so that nothing is lost: "007" and "+7" are names.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_KINDS = ["user", "item"]


def with_integers(table: pd.DataFrame) -> pd.DataFrame:
    """A column of users or items becomes integers if every one of them is."""
    for kind in table.columns.intersection(_KINDS):
        codes, texts = pd.factorize(table[kind])
        if all(map(_INTEGER.fullmatch, texts)):
            table[kind] = pd.Index(list(map(int, texts))).take(codes)
    return table


def match_id_types(*tables: pd.DataFrame | None) -> None:
    """Where one table has text, the others' ids compare as text too."""
    for kind in _KINDS:
        holders = [table for table in tables if table is not None and kind in table and len(table)]
        typed = [table for table in holders if not isinstance(table[kind].iloc[0], str)]
        if len(typed) < len(holders):
            for table in typed:
                _convert(table, kind, lambda ids: list(map(str, ids)))


def in_terms_of(model: Any, table: pd.DataFrame) -> pd.DataFrame:
    """With the types that a saved model's ids have."""
    for known in (model.users, model.items, model.attributes):
        if known.name in table:
            _convert(table, known.name, lambda ids, known=known: typed_as(known, ids))
    return table


def typed_as(known: "pd.Index[Any]", ids: Iterable[Id]) -> list[Id]:
    """Each becomes the known id that is written the same way. A new one takes the others' type."""
    own = known.tolist()
    exact, written, types = set(own), {str(id_): id_ for id_ in own}, set(map(type, own))

    def typed(text: str) -> Id:
        if text in written:
            return written[text]  # type: ignore[no-any-return]
        if int in types and _INTEGER.fullmatch(text):
            return int(text)
        with contextlib.suppress(ValueError):
            return UUID(text) if UUID in types else text
        return text

    return [id_ if id_ in exact else typed(str(id_)) for id_ in ids]


def _convert(table: pd.DataFrame, kind: str, convert: Callable[..., list[Any]]) -> None:
    column = IdColumn.read(table, "the table", kind)
    table[kind] = pd.Index(convert(column.distinct)).take(column.codes)
