"""Building expressions."""

import operator

import pytest
import torch

from boxkernels import Box
from boxkernels._ops.expansion import AND, NOT, OR


def test_leaves_are_distinct_tensors_in_order_of_appearance():
    a, b = torch.zeros(2, 3), torch.zeros(2, 3)
    query = (Box(b) & Box(a)) | (Box(a) - Box(b))
    assert list(map(id, query.leaves)) == [id(b), id(a)]
    assert query.expression == (0, 1, AND, 1, 0, NOT, AND, OR)


def test_combining_leaves_the_operands_unchanged():
    a, b = Box(torch.zeros(2, 3)), Box(torch.zeros(2, 3))
    assert len((~a & b).leaves) == 2
    assert (len(a.leaves), a.expression, len(b.leaves), b.expression) == (1, (0,), 1, (0,))


def test_repr_shows_the_expression_and_shapes():
    query = Box(torch.zeros(5, 2, 3)) - Box(torch.zeros(2, 3))
    assert repr(query) == "Box((box0 & ~box1), box0=[5, 2, 3], box1=[2, 3])"


def test_keywords_and_or_not_are_refused():
    with pytest.raises(TypeError, match="no truth value"):
        bool(Box(torch.zeros(2, 3)))


def test_only_tensors_are_wrapped():
    with pytest.raises(TypeError, match="boxes must be a tensor"):
        Box([[0.0], [1.0]])


@pytest.mark.parametrize("combine", [operator.and_, operator.or_, operator.sub])
def test_bare_tensor_operand_is_explained(combine):
    with pytest.raises(TypeError, match=r"wrap a tensor as Box\(tensor\)"):
        combine(Box(torch.zeros(2, 3)), torch.zeros(2, 3))


def test_expression_cannot_grow_without_bound():
    def double(query, times):
        return double(query & query, times - 1) if times else query

    with pytest.raises(ValueError, match="boxes and operators"):
        double(Box(torch.zeros(2, 3)), 60)
