"""Expanding expressions into signed sums."""

import functools
import operator

import oracle
import pytest
import torch
from support import QUERIES, leaf_count, random_formula

from boxkernels import Box
from boxkernels._ops.expansion import MAX_TERMS, expand


def fresh_leaves(count):
    return [Box(torch.zeros(2, 1)) for _ in range(count)]


def any_of(leaves):
    return functools.reduce(operator.or_, leaves)


def assert_matches_truth_table(formula, count):
    leaves = fresh_leaves(count)
    query = formula(*leaves)
    argument_of = {id(leaf.leaves[0]): argument for argument, leaf in enumerate(leaves)}
    common, constant, terms = expand(query.expression)
    actual = {
        tuple(sorted(argument_of[id(query.leaves[leaf])] for leaf in common + members)): coefficient
        for coefficient, members in [(constant, ()), *terms]
        if coefficient
    }
    assert actual == oracle.expansion(formula, count)


@pytest.mark.parametrize("seed", range(50))
def test_random_expression(seed):
    assert_matches_truth_table(random_formula(seed, leaves=5, depth=4), 5)


def test_large_factors_that_share_leaves():
    assert_matches_truth_table(lambda *x: any_of(x[:6]) & ~(any_of(x[3:]) - x[0]), 8)


@pytest.mark.parametrize("kind", QUERIES)
def test_special_forms_are_recognised(kind):
    expansion = expand(QUERIES[kind](*fresh_leaves(leaf_count(QUERIES[kind]))).expression)
    assert expansion.is_conjunction == (kind in ["box", "conjunction"])
    assert expansion.is_difference == (kind in ["negation", "difference", "wide difference"])


def test_common_factor_is_taken_out():
    a, b, c = fresh_leaves(3)
    expansion = expand(((a & b) | (c & a)).expression)
    assert expansion == ((0,), 0, ((1, (1,)), (-1, (1, 2)), (1, (2,))))


def test_long_conjunction_is_one_term():
    expansion = expand(functools.reduce(operator.and_, fresh_leaves(1200)).expression)
    assert expansion == (tuple(range(1200)), 1, ())


def test_term_limit_is_exact():
    *leaves, extra = fresh_leaves(17)
    largest = ~any_of(leaves)
    assert len(expand(largest.expression).terms) + 1 == MAX_TERMS == 65_536
    with pytest.raises(ValueError, match="more than 65,536 terms"):
        expand((largest - extra).expression)
