"""A set of items for each user or attribute, in compressed sparse rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxkernels._recommending.ids import Positions


@dataclass(frozen=True, eq=False)
class ItemSets:
    """Row `r` holds `items[starts[r]:starts[r + 1]]`, in rising order."""

    starts: Positions
    items: Positions
    num_items: int

    @classmethod
    def from_pairs(cls, rows: Positions, items: Positions, shape: tuple[int, int]) -> "ItemSets":
        """Repeated pairs count once."""
        num_rows, num_items = shape
        keys = rows * num_items + items
        keys.sort()  # Several times quicker than np.unique, which hashes.
        first = np.ones(len(keys), dtype=bool)
        first[1:] = keys[1:] != keys[:-1]
        keys = keys[first]
        starts = np.searchsorted(keys, np.arange(num_rows + 1) * num_items)
        return cls(starts, keys % num_items, num_items)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> Positions:
        return self.items[self.starts[row] : self.starts[row + 1]]

    def rows(self) -> Positions:
        """The row of each entry of `items`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def take(self, rows: Positions) -> "ItemSets":
        sizes = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], sizes.cumsum()])
        entries = np.repeat(self.starts[rows] - starts[:-1], sizes)
        entries += np.arange(len(entries))
        return ItemSets(starts, self.items[entries], self.num_items)

    def contains(self, rows: Positions, items: Positions) -> NDArray[np.bool_]:
        keys = np.append(self.rows() * self.num_items + self.items, np.iinfo(np.int64).max)
        wanted = rows * self.num_items + items
        found: NDArray[np.bool_] = keys[np.searchsorted(keys, wanted)] == wanted
        return found
