"""Set queries: boxes combined with `&`, `|`, `-` and `~`."""

from __future__ import annotations

from typing import NoReturn

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from boxkernels._ops.expansion import AND, NOT, OR, Expression
from boxkernels._ops.torch_internals import teach_dynamo_invert

__all__ = ["Box"]

MAX_EXPRESSION_LENGTH = 100_000


class Box:
    """A set of items: a tensor of boxes `[..., 2, D]`, or a Boolean expression over several.

    Building an expression computes nothing. Two leaves are the same set when they wrap the same
    tensor object, so `a & ~a` is empty, while `Box(t[0]) & ~Box(t[0])` has two leaves.

    Attributes:
        leaves: The distinct tensors, in order of first appearance.
        expression: Postfix form, over positions in `leaves`.
    """

    __slots__ = ("expression", "leaves")

    def __init__(self, boxes: Tensor) -> None:
        if not isinstance(boxes, Tensor):
            raise TypeError(f"boxes must be a tensor [..., 2, D], got {type(boxes).__name__}")
        if is_dynamo_compiling():
            teach_dynamo_invert(Box)
        self.leaves: tuple[Tensor, ...] = (boxes,)
        self.expression: Expression = (0,)

    def __and__(self, other: Box) -> Box:
        return self._join(other, (AND,))

    def __or__(self, other: Box) -> Box:
        return self._join(other, (OR,))

    def __sub__(self, other: Box) -> Box:
        return self._join(other, (NOT, AND))

    def __invert__(self) -> Box:
        return _compose(self.leaves, (*self.expression, NOT))

    def __bool__(self) -> NoReturn:
        raise TypeError("a Box has no truth value: write &, | and ~ in place of and, or and not")

    def __repr__(self) -> str:
        stack = []
        for token in self.expression:
            if token >= 0:
                stack.append(f"box{token}")
            elif token == NOT:
                stack.append(f"~{stack.pop()}")
            else:
                right, left = stack.pop(), stack.pop()
                stack.append(f"({left} {'&' if token == AND else '|'} {right})")
        shapes = (f"box{position}={list(leaf.shape)}" for position, leaf in enumerate(self.leaves))
        return f"Box({stack[0]}, {', '.join(shapes)})"

    def _join(self, other: Box, operators: Expression) -> Box:
        if not isinstance(other, Box):
            raise TypeError(
                f"a Box combines only with another Box, got {type(other).__name__}; "
                "wrap a tensor as Box(tensor)"
            )
        leaves = self.leaves
        positions = []
        for leaf in other.leaves:
            for position, known in enumerate(self.leaves):
                if known is leaf:
                    positions.append(position)
                    break
            else:
                positions.append(len(leaves))
                leaves += (leaf,)
        renumbered = [token if token < 0 else positions[token] for token in other.expression]
        return _compose(leaves, (*self.expression, *renumbered, *operators))


def split_query(query: Tensor | Box) -> tuple[tuple[Tensor, ...], Expression]:
    """A query's leaves and its expression over them."""
    if isinstance(query, Tensor):
        return (query,), (0,)
    if isinstance(query, Box):
        return query.leaves, query.expression
    raise TypeError(f"query must be a tensor [..., 2, D] or a Box, got {type(query).__name__}")


def _compose(leaves: tuple[Tensor, ...], expression: Expression) -> Box:
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"query has more than {MAX_EXPRESSION_LENGTH:,} boxes and operators")
    composed = object.__new__(Box)
    composed.leaves, composed.expression = leaves, expression
    return composed
