"""The registered operators, which torch.compile calls and anyone may."""

import pytest
import torch
from support import QUERIES, learned, random_boxes, random_inputs

from boxkernels import Box

ops = torch.ops.boxkernels


def score_arguments(kind, dtype=torch.float32):
    *leaves, item = random_inputs(QUERIES[kind], (3, 1), (4,), dims=5, dtype=dtype)
    query = QUERIES[kind](*map(Box, leaves))
    boxes = [box.requires_grad_() for box in (item, *query.leaves)]
    return boxes, list(query.expression), learned(0.1), learned(torch.full((5,), 0.3)), True


@pytest.mark.parametrize(
    ("name", "kind", "dtype"),
    [
        ("log_score", "box", torch.bfloat16),
        ("log_score", "difference", torch.float32),
        ("score", "union", torch.float32),
    ],
)
def test_scores(name, kind, dtype):
    arguments = score_arguments(kind, dtype)
    torch.library.opcheck(getattr(ops, name), arguments)
    with torch.no_grad():
        values, saved = getattr(ops, name)(*arguments)
    boxes, expression, tau, nu, shift = arguments
    constant = [box.detach() for box in boxes], expression, tau.detach(), nu.detach(), shift
    needed = [True] * (2 + len(boxes))
    torch.library.opcheck(
        getattr(ops, f"{name}_backward"),
        (torch.ones_like(values), values, saved, needed, *constant),
    )


@pytest.mark.parametrize("name", ["log_volume", "intersect"])
def test_geometry(name):
    boxes = random_boxes(3, 4, dims=5).requires_grad_()
    torch.library.opcheck(getattr(ops, name), ([boxes], [], learned(0.1), learned(0.3), False))


@pytest.mark.parametrize("softmax", [False, True])
def test_sampled_loss(softmax):
    tables = [random_boxes(6, dims=5).requires_grad_() for _ in range(2)]
    indices = torch.randint(6, (4,)), torch.randint(6, (4, 3))
    torch.library.opcheck(
        ops.sampled_loss,
        (*tables, learned(0.1), learned(0.3), *indices, torch.tensor(2.0), False, softmax, False),
    )


@pytest.mark.parametrize("expression", [[], [5], [0, 0], [0, -1], [0, 0, -7]])
def test_a_malformed_expression_is_refused(expression):
    boxes, _, *options = score_arguments("box")
    with pytest.raises(ValueError, match="expression"):
        ops.log_score(boxes, expression, *options)


def test_backward_refuses_results_of_another_shape():
    wrong = torch.ones(2)
    with pytest.raises(ValueError, match="not given the results"):
        ops.log_score_backward(wrong, wrong, wrong, [True] * 4, *score_arguments("box"))
