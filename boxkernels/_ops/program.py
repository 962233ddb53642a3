"""Encode an expanded query as the 32-bit words that csrc/core/query.h reads."""

import enum
import functools
from array import array
from typing import NamedTuple

from boxkernels._ops.expansion import Expansion, Expression, expand


class QueryKind(enum.IntEnum):
    BOX = 0
    CONJUNCTION = 1
    DIFFERENCE = 2
    GENERAL = 3


class Program(NamedTuple):
    kind: QueryKind
    words: bytes


@functools.lru_cache(maxsize=128)
def compile_query(expression: Expression) -> Program:
    return _encode(expand(expression))


@functools.lru_cache(maxsize=128)
def conjunction_of(count: int) -> Program:
    return _encode(Expansion(tuple(range(count)), 1, ()))


def _encode(expansion: Expansion) -> Program:
    if expansion.is_conjunction and expansion.common:
        kind = QueryKind.BOX if len(expansion.common) == 1 else QueryKind.CONJUNCTION
    else:
        kind = QueryKind.DIFFERENCE if expansion.is_difference else QueryKind.GENERAL

    words = array("i", [kind, expansion.constant, *_operands(expansion.common)])
    # The terms that the current one extends, with where each starts.
    branches: list[tuple[tuple[int, ...], int]] = []
    for coefficient, leaves in expansion.terms:
        while branches and branches[-1][0] != leaves[: len(branches[-1][0])]:
            branches.pop()
        branches.append((leaves, len(words)))
        words.extend([coefficient, 0, *_operands(leaves)])
        for _, start in branches:
            words[start + 1] = len(words) - start
    return Program(kind, words.tobytes())


def _operands(leaves: tuple[int, ...]) -> list[int]:
    """A count, then operand numbers: the item comes before the leaves."""
    return [len(leaves), *(leaf + 1 for leaf in leaves)]
