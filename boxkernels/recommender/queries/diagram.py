"""The probability that a query holds, from its attributes' probabilities.

A binary decision diagram asks about each attribute at most once along any path, so `a and not a`
is exactly false, and P(node) = P(no) + P(attribute) × (P(yes) - P(no)) when attributes are
independent. A query that names each attribute once has one node for each.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxkernels._ops.expansion import AND, NOT
from boxkernels.recommender.queries.where import Where

MAX_STEPS = 30_000
FALSE, TRUE = 0, 1


class Node(NamedTuple):
    name: int  # A position in the query's names.
    no: int
    yes: int


class Diagram(NamedTuple):
    nodes: dict[int, Node]  # By their numbers, with children before their parents.
    root: int

    def probability(self, names: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each item, from the probabilities `[names, items]`."""
        values: dict[int, NDArray[np.float32]] = {
            FALSE: np.zeros_like(names[0]),
            TRUE: np.ones_like(names[0]),
        }
        for number, (name, no, yes) in self.nodes.items():
            # This form gives exactly 0 and 1 when the tags settle the answer.
            value = values[yes] - values[no]
            value *= names[name]
            value += values[no]
            values[number] = value
        return values[self.root]


@functools.lru_cache(maxsize=256)
def diagram_of(where: Where) -> Diagram:
    builder = _Builder({token: place for place, token in enumerate(where.expression)})
    stack: list[int] = []
    for token, is_negated in zip(where.expression, _negations(where), strict=True):
        if token >= 0:
            stack.append(builder.node(token, int(is_negated), int(not is_negated)))
        elif token != NOT:
            stack.append(builder.join((token == AND) != is_negated, stack.pop(), stack.pop()))
    used = {stack[0]}
    for number in range(len(builder.nodes) - 1, TRUE, -1):
        if number in used:
            used.update(builder.nodes[number][1:])
    return Diagram(
        {number: builder.nodes[number] for number in sorted(used - {FALSE, TRUE})}, stack[0]
    )


def _negations(where: Where) -> list[bool]:
    """Whether each token is under an odd number of `not`s, which De Morgan's laws then undo."""
    pending, found = [False], []
    for token in reversed(where.expression):
        found.append(is_negated := pending.pop())
        if token < 0:
            pending += [not is_negated] if token == NOT else [is_negated] * 2
    return found[::-1]


class _Builder:
    """A path asks first about the name that is last used. Joining a new clause to a long query then
    only adds to the top of its diagram."""

    def __init__(self, last_uses: dict[int, int]) -> None:
        self._last_uses = last_uses
        self.nodes = [Node(-1, FALSE, FALSE), Node(-1, TRUE, TRUE)]
        self._numbers: dict[Node, int] = {}
        self._steps = 0

    def node(self, name: int, no: int, yes: int) -> int:
        if no == yes:
            return no
        node = Node(name, no, yes)
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[node]

    def join(self, needs_both: bool, first: int, second: int) -> int:
        """`first and second`, or else `first or second`. A path is too long to recurse along."""
        decisive = FALSE if needs_both else TRUE
        joined: dict[tuple[int, int], int] = {}
        pending = [(first, second)]
        while pending:
            pair = pending[-1]
            if min(pair) <= TRUE or pair[0] == pair[1]:
                joined[pending.pop()] = decisive if decisive in pair else max(pair)
                continue
            name = max(
                (self.nodes[number].name for number in pair), key=self._last_uses.__getitem__
            )
            left, right = (self._branches(number, name) for number in pair)
            no, yes = zip(left, right, strict=True)
            if missing := [branch for branch in (no, yes) if branch not in joined]:
                pending += missing
                continue
            joined[pending.pop()] = self.node(name, joined[no], joined[yes])
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise ValueError(
                    "the query repeats attributes in a way that would take too long to work out; "
                    "name each one in fewer places"
                )
        return joined[first, second]

    def _branches(self, number: int, name: int) -> tuple[int, int]:
        node = self.nodes[number]
        return (node.no, node.yes) if node.name == name else (number, number)
