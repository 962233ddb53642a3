"""Ranked lists of items, and the DataFrame that shows them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.ids import Ids, Positions

Probabilities = NDArray[np.float32] | None  # That each item satisfies a query, if there is one.


@dataclass(frozen=True, eq=False)
class Ranking:
    """One entry for each place in each list."""

    lists: Positions
    ranks: Positions
    items: Positions
    scores: NDArray[np.float64]
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # To show beside these.

    @classmethod
    def from_padded(cls, items: Positions, scores: NDArray[np.float64]) -> "Ranking":
        """From arrays `[lists, k]`, where a short list ends in the item -1."""
        filled = items >= 0
        lists, places = filled.nonzero()
        return cls(lists, places + 1, items[filled], scores[filled])

    @classmethod
    def from_scores(
        cls,
        rows: Iterable[NDArray[Any]],
        num_lists: int,
        k: int,
        exclusions: Exclusions,
        probabilities: Probabilities = None,
    ) -> "Ranking":
        """From every item's score, a list at a time. Ties go to the lower position."""
        items, scores = np.full((num_lists, k), -1), np.zeros((num_lists, k))
        for number, liking in enumerate(rows):
            row = liking if probabilities is None else liking * probabilities
            allowed = np.flatnonzero(~exclusions.mask(number))
            if len(allowed) > k > 0:
                allowed = allowed[row[allowed] >= np.partition(row[allowed], -k)[-k]]
            best = allowed[np.argsort(-row[allowed], kind="stable")[:k]]
            items[number, : len(best)], scores[number, : len(best)] = best, row[best]
        return cls.from_padded(items, scores)

    @classmethod
    def merged(cls, parts: Sequence[tuple[Positions, "Ranking"]]) -> "Ranking":
        """Each part comes with the numbers that its lists have in the whole."""
        lists = np.concatenate([numbers[part.lists] for numbers, part in parts])
        order, rankings = np.argsort(lists, kind="stable"), [part for _, part in parts]

        def joined(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
            return np.concatenate(list(arrays))[order]

        return cls(
            lists[order],
            joined(part.ranks for part in rankings),
            joined(part.items for part in rankings),
            joined(part.scores for part in rankings),
            {name: joined(part.columns[name] for part in rankings) for name in rankings[0].columns},
        )

    def beside(self, columns: Mapping[str, NDArray[Any]]) -> "Ranking":
        return replace(self, columns={**self.columns, **columns})

    def frame(
        self,
        subject: str,
        subjects: "pd.Index[Any] | None",
        items: Ids,
    ) -> pd.DataFrame:
        """`subjects` says whom or what each list is for, and `subject` names that column."""
        nobody = np.full(len(self.lists), None)
        columns = {
            subject: nobody if subjects is None else subjects.array.take(self.lists),
            "rank": self.ranks,
            "item": items.index.array.take(self.items),
            "score": self.scores,
            **self.columns,
        }
        return pd.DataFrame(columns, copy=False)
