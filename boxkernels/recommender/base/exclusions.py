"""The items that a list may not contain."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.ids import Ids, OneOrMany
from boxkernels.recommender.base.item_sets import ItemSets


@dataclass(frozen=True, eq=False)
class Exclusions:
    everywhere: NDArray[np.bool_]  # [items]
    per_list: ItemSets | None

    @classmethod
    def of(
        cls,
        items: Ids,
        candidates: OneOrMany | None,
        exclude: OneOrMany | None,
        per_list: ItemSets | None,
    ) -> "Exclusions":
        everywhere = np.full(len(items), candidates is not None)
        if candidates is not None:
            everywhere[items.positions(candidates)] = False
        if exclude is not None:
            everywhere[items.positions(exclude)] = True
        return cls(everywhere, per_list)

    def adding(self, excluded: NDArray[np.bool_]) -> "Exclusions":
        return Exclusions(self.everywhere | excluded, self.per_list)

    def mask(self, list_number: int) -> NDArray[np.bool_]:
        mask = self.everywhere.copy()
        if self.per_list is not None:
            mask[self.per_list[list_number]] = True
        return mask
