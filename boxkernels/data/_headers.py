"""Match the columns that were asked for to those that a table has."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from boxkernels.recommender.base.ids import abridge


class Wanted(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str]

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        names = [simplified(cell) for cell in header]
        columns = [*self.required, *(name for name in self.optional if simplified(name) in names)]
        for name in columns:
            if (count := names.count(simplified(name))) != 1:
                raise ValueError(f"{count or 'no'} columns are named {name!r} in {abridge(header)}")
        return {name: names.index(simplified(name)) for name in columns}


def simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
