"""Expand a Boolean expression into a signed sum of conjunctions.

An expression is a postfix sequence: a number from 0 up names a leaf, the negative ones are
operators. The rules are `~x = 1 - x`, `x | y = x + y - xy` and `xx = x`.
"""

import functools
import operator
from typing import NamedTuple

AND, OR, NOT = -1, -2, -3
MAX_TERMS = 65_536

Expression = tuple[int, ...]
# Maps a conjunction, as a bit set of leaves, to its coefficient.
_Polynomial = dict[int, int]

# Multiplying term by term is quicker than splitting up to about this many products.
_DIRECT_PRODUCTS = 256


class Term(NamedTuple):
    coefficient: int
    leaves: tuple[int, ...]


class SignedSum(NamedTuple):
    """`common & (constant + Σ coefficient × leaves)`, with the terms in lexicographic order."""

    common: tuple[int, ...]
    constant: int
    terms: tuple[Term, ...]

    @property
    def is_conjunction(self) -> bool:
        return self.constant == 1 and not self.terms

    @property
    def is_difference(self) -> bool:
        """Whether this is `A & ~B` for conjunctions A and B."""
        return self.constant == 1 and len(self.terms) == 1


def expand(expression: Expression) -> SignedSum:
    """Simplify and expand. Raises ValueError as soon as any part exceeds `MAX_TERMS`."""
    stack: list[_Polynomial] = []
    for token in expression:
        if token >= 0:
            stack.append({1 << token: 1})
        elif token < NOT or len(stack) < (1 if token == NOT else 2):
            raise ValueError("expression is malformed")
        elif token == NOT:
            stack.append(_add({0: 1}, stack.pop(), -1))
        else:
            right, left = stack.pop(), stack.pop()
            both = _multiply(left, right)
            stack.append(both if token == AND else _add(_add(left, right), both, -1))
        _check_size(len(stack[-1]))
    if len(stack) != 1:
        raise ValueError("expression is malformed")
    polynomial = stack[0]
    common = functools.reduce(operator.and_, polynomial) if polynomial else 0
    constant = polynomial.pop(common, 0)
    terms = (Term(value, _members(key & ~common)) for key, value in polynomial.items())
    return SignedSum(_members(common), constant, tuple(sorted(terms, key=lambda t: t.leaves)))


def _check_size(terms: int) -> None:
    if terms > MAX_TERMS:
        raise ValueError(
            f"query expands to more than {MAX_TERMS:,} terms; "
            "each box joined by | or negated by ~ can double their number"
        )


def _members(leaves: int) -> tuple[int, ...]:
    return tuple(leaf for leaf in range(leaves.bit_length()) if leaves >> leaf & 1)


def _add(left: _Polynomial, right: _Polynomial, sign: int = 1) -> _Polynomial:
    total = dict(left)
    for key, value in right.items():
        total[key] = total.get(key, 0) + sign * value
        if not total[key]:
            del total[key]
    return total


def _multiply(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    shared = functools.reduce(operator.or_, left, 0) & functools.reduce(operator.or_, right, 0)
    products = len(left) * len(right)
    if not shared:
        _check_size(products)  # Nothing can cancel, so the size is known without the work.
    elif products > _DIRECT_PRODUCTS and min(len(left), len(right)) > 2:
        return _multiply_by_cases(left, right, shared & -shared)
    product: _Polynomial = {}
    for left_key, left_value in left.items():
        for right_key, right_value in right.items():
            key = left_key | right_key
            product[key] = product.get(key, 0) + left_value * right_value
    return {key: value for key, value in product.items() if value}


def _multiply_by_cases(left: _Polynomial, right: _Polynomial, leaf: int) -> _Polynomial:
    """Shannon's expansion on a shared leaf, which avoids products that would only cancel."""

    def cases(polynomial: _Polynomial) -> tuple[_Polynomial, _Polynomial]:
        outside = {key: value for key, value in polynomial.items() if not key & leaf}
        rest = {key ^ leaf: value for key, value in polynomial.items() if key & leaf}
        return outside, _add(outside, rest)

    outside, inside = map(_multiply, cases(left), cases(right))
    product = outside | {key | leaf: value for key, value in _add(inside, outside, -1).items()}
    _check_size(len(product))
    return product
