"""The items that a list may not contain."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxkernels.recommender.base.columns import IdColumn
from boxkernels.recommender.base.frames import Table, as_frame, is_table
from boxkernels.recommender.base.ids import Id, Ids, OneOrMany, Positions, as_id, listed
from boxkernels.recommender.base.item_sets import ItemSets

# The same items for every list; or each list's own, in a dict or a table.
Choice: TypeAlias = OneOrMany | Mapping[Any, OneOrMany] | Table | None


@dataclass(frozen=True, eq=False)
class Exclusions:
    everywhere: NDArray[np.bool_]  # [items]
    per_list: ItemSets | None = None
    candidates: ItemSets | None = None  # Each list may hold only its own.

    @classmethod
    def of(
        cls,
        items: Ids,
        candidates: Choice,
        exclude: Choice,
        subjects: list[Id] | None = None,
        subject: str = "user",
    ) -> "Exclusions":
        """`subjects` says whom or what each list is for, and `subject` names that column."""
        everywhere, own_candidates, own_excluded = np.zeros(len(items), bool), None, None
        if _differs_by_list(candidates):
            own_candidates = _by_list(candidates, "candidates", items, subjects, subject)
        elif candidates is not None:
            found = items.find_some(listed(candidates, "item"))
            everywhere[:], everywhere[found[found >= 0]] = True, False
        if _differs_by_list(exclude):
            own_excluded = _by_list(exclude, "exclude", items, subjects, subject)
        elif exclude is not None:
            found = items.find_strictly(listed(exclude, "item"))
            everywhere[found[found >= 0]] = True
        return cls(everywhere, own_excluded, own_candidates)

    def adding(self, excluded: NDArray[np.bool_]) -> "Exclusions":
        return replace(self, everywhere=self.everywhere | excluded)

    def adding_per_list(self, excluded: ItemSets) -> "Exclusions":
        own = self.per_list
        return replace(self, per_list=excluded if own is None else own.union(excluded))

    def take(self, lists: Positions) -> "Exclusions":
        parts = (None if s is None else s.take(lists) for s in (self.per_list, self.candidates))
        return Exclusions(self.everywhere, *parts)

    def mask(self, list_number: int) -> NDArray[np.bool_]:
        mask = self.everywhere.copy()
        if self.candidates is not None:
            own = self.candidates[list_number]
            mask[:], mask[own] = True, self.everywhere[own]
        if self.per_list is not None:
            mask[self.per_list[list_number]] = True
        return mask


def _differs_by_list(choice: Choice) -> bool:
    return isinstance(choice, Mapping) or is_table(choice)


def _by_list(
    choice: Any, name: str, items: Ids, subjects: list[Id] | None, subject: str
) -> ItemSets:
    if subjects is None:
        raise TypeError(f"{name} can differ by user only for given users; pass a list of items")
    kind = "user" if subject == "user" else "item"
    if is_table(choice):
        table = as_frame(choice, name, [subject, "item"])
        owners, owned = (IdColumn.read(table, name, column) for column in (subject, "item"))
    else:
        lists = [listed(own, "item") for own in choice.values()]
        rows = np.repeat(np.arange(len(lists)), [len(own) for own in lists] or 0)
        owners = IdColumn([as_id(owner, kind) for owner in choice], rows)
        owned = IdColumn([item for own in lists for item in own], np.arange(len(rows)))
    asked = Ids(kind, list(dict.fromkeys(subjects)))
    find_items = items.find_some if name == "candidates" else items.find_strictly
    rows = asked.find_strictly(owners.distinct)[owners.codes]
    columns = find_items(owned.distinct)[owned.codes]
    return ItemSets.from_known(rows, columns, (len(asked), len(items))).take(asked.find(subjects))
