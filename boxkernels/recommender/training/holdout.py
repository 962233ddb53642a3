"""A slice of the likes that a fit hides from itself, to choose its settings on."""

from typing import NamedTuple

import numpy as np

from boxkernels.recommender.base.ids import Positions
from boxkernels.recommender.base.item_sets import ItemSets

SHARE = 0.15
_USERS = 4_000


class Holdout(NamedTuple):
    rest: ItemSets
    users: Positions
    held_out: ItemSets  # For each of `users`.

    @classmethod
    def of(cls, likes: ItemSets, share: float, seed: int) -> "Holdout":
        """About `share` of some users' likes. Every user and item keeps at least one."""
        random = np.random.default_rng(seed)
        order, sizes = random.permutation(len(likes)), likes.sizes()
        held = random.random(len(likes.items), np.float32) < share
        counts = likes.only(held).sizes()
        is_usable = (counts > 0) & (counts < sizes)
        users = order[np.argsort(~is_usable[order], kind="stable")[:_USERS]]
        held &= np.repeat(is_usable & np.isin(np.arange(len(likes)), users), sizes)
        held &= (likes.only(~held).counts() > 0)[likes.items]
        return cls(likes.only(~held), users, likes.only(held).take(users))
