"""The user's own ids, and the row numbers that stand for them."""

import difflib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.frames import is_table

Id = str | int | UUID
OneOrMany = Id | Iterable[Id]
Positions = NDArray[np.int64]

_LISTED = 5
_MOST_TO_SEARCH = 20_000  # Beyond this, a suggestion would hold up the error.


class UnknownIdError(ValueError):
    """A user, item or attribute that the model was not fitted on."""


class Ids:
    """Distinct ids, numbered from 0. `kind` is what messages call one of them."""

    def __init__(self, kind: str, ids: Sequence[Id]) -> None:
        self.kind = kind
        self._positions = dict(zip(ids, range(len(ids)), strict=True))
        if len(self._positions) != len(ids) or not set(map(type, ids)) <= {str, int, UUID}:
            raise ValueError(f"{kind} ids must be distinct strings, integers or UUIDs")
        self.index: pd.Index[Any] = pd.Index(ids, name=kind)

    @classmethod
    def collect(cls, kind: str, ids: Iterable[Id]) -> "Ids":
        """Number ids in an order that depends neither on their rows nor on 7 being read as "7"."""
        distinct = set(ids)
        if set(map(type, distinct)) == {int} and int(min(distinct)) >= 0:
            return cls(kind, sorted(distinct))  # The same order, several times quicker.
        return cls(kind, sorted(distinct, key=lambda id_: (len(str(id_)), str(id_), repr(id_))))

    def __len__(self) -> int:
        return len(self._positions)

    def tolist(self) -> list[Id]:
        return list(self._positions)

    def find(self, ids: Sequence[Id]) -> Positions:
        """Positions, with -1 for an unknown id."""
        return np.fromiter(map(self._positions.get, ids, itertools.repeat(-1)), np.int64, len(ids))

    def find_strictly(self, ids: Sequence[Id]) -> Positions:
        """The same, except that "7" for 7 is an error, since passing over it would hide a slip."""
        found = self.find(ids)
        unknown = (ids[at] for at in np.flatnonzero(found < 0).tolist())
        if mistyped := [id_ for id_ in unknown if str(id_) in self._typed]:
            raise self._unknown(mistyped)
        return found

    def find_some(self, ids: Sequence[Id]) -> Positions:
        """`find_strictly`, where ids that are all unknown are an error too."""
        found = self.find_strictly(ids)
        if len(found) and found.max() < 0:
            raise self._unknown(ids)
        return found

    def positions(self, ids: OneOrMany) -> Positions:
        """Positions of ids that must all be known."""
        checked = listed(ids, self.kind)
        found = self.find(checked)
        if (found < 0).any():
            raise self._unknown([checked[at] for at in np.flatnonzero(found < 0)])
        return found

    def take(self, positions: Positions) -> "Ids":
        ids = self.tolist()
        return Ids(self.kind, [ids[at] for at in positions.tolist()])

    def from_text(self, texts: Iterable[str]) -> list[Id]:
        """The ids that are typed this way, for places where everything is text."""
        return [text if text in self._positions else self._typed.get(text, text) for text in texts]

    @functools.cached_property
    def _typed(self) -> dict[str, Id]:
        return {str(id_): id_ for id_ in self._positions}

    def _unknown(self, ids: Sequence[Id]) -> UnknownIdError:
        names = abridge(list(dict.fromkeys(ids)))
        return UnknownIdError(f"unknown {self.kind} {names}{self._suggestion(ids[0])}")

    def _suggestion(self, unknown: Id) -> str:
        if not self._positions:
            return f"; the model was fitted without {self.kind}s"
        if str(unknown) in self._typed:
            return f"; did you mean {self._typed[str(unknown)]!r}? Their types differ"
        if not isinstance(unknown, str) or len(self) > _MOST_TO_SEARCH:
            return ""
        folded = {text.casefold(): id_ for text, id_ in self._typed.items()}
        wanted = unknown.casefold()
        nearest = difflib.get_close_matches(wanted, folded) or [
            name for name in folded if wanted in name
        ]
        names = " or ".join(repr(folded[name]) for name in nearest[:3])
        return f"; did you mean {names}?" if names else ""


def listed(ids: object, kind: str) -> list[Id]:
    # Iterating over either of these would take its labels for ids, and drop the rest.
    if is_table(ids):
        raise TypeError(f"{kind} ids must be one column, not a whole table")
    if isinstance(ids, Mapping):
        raise TypeError(f"{kind} ids must be a list here, not a dict")
    if hasattr(ids, "__array__"):  # Also a tensor, or an array of no dimensions.
        ids = np.atleast_1d(ids)
    if isinstance(ids, Iterable) and not isinstance(ids, (str, bytes)):
        return [as_id(value, kind) for value in ids]
    return [as_id(ids, kind)]


def as_id(value: object, kind: str) -> Id:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, UUID):
        return UUID(int=value.int)  # Database drivers have subclasses of their own.
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    # pandas turns integers into floats beside a gap, and leaves them so when the gap is dropped.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise TypeError(
        f"{kind} ids must be UUIDs, strings or integers, got {value!r} ({type(value).__name__})"
    )


def abridge(values: Sequence[object]) -> str:
    """The first few values, for a message."""
    rest = len(values) - _LISTED
    return ", ".join(map(repr, values[:_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")
