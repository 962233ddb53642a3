"""Ranked lists of items, and the DataFrame that shows them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Ids, Positions


@dataclass(frozen=True, eq=False)
class Ranking:
    """One entry for each place in each list."""

    lists: Positions
    ranks: Positions
    items: Positions
    scores: NDArray[np.float64]

    @classmethod
    def from_padded(cls, items: Positions, scores: NDArray[np.float64]) -> "Ranking":
        """From arrays `[lists, k]`, where a short list ends in the item -1."""
        filled = items >= 0
        lists, places = filled.nonzero()
        return cls(lists, places + 1, items[filled], scores[filled])

    @classmethod
    def from_scores(
        cls, rows: Iterable[NDArray[Any]], num_lists: int, k: int, exclusions: Exclusions
    ) -> "Ranking":
        """From every item's score, a list at a time. Ties go to the lower position."""
        items, scores = np.full((num_lists, k), -1), np.zeros((num_lists, k))
        for number, row in enumerate(rows):
            allowed = np.flatnonzero(~exclusions.mask(number))
            if len(allowed) > k > 0:
                allowed = allowed[row[allowed] >= np.partition(row[allowed], -k)[-k]]
            best = allowed[np.argsort(-row[allowed], kind="stable")[:k]]
            items[number, : len(best)], scores[number, : len(best)] = best, row[best]
        return cls.from_padded(items, scores)

    def frame(
        self,
        subject: str,
        subjects: "pd.Index[Any] | None",
        items: Ids,
        extra: Mapping[str, NDArray[Any]] | None = None,
    ) -> pd.DataFrame:
        """`subjects` says whom or what each list is for, and `subject` names that column."""
        nobody = np.full(len(self.lists), None)
        columns = {
            subject: nobody if subjects is None else subjects.array.take(self.lists),
            "rank": self.ranks,
            "item": items.index.array.take(self.items),
            "score": self.scores,
            **(extra or {}),
        }
        return pd.DataFrame(columns, copy=False)
