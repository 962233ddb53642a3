"""`BoxEmbedding`, and training with it."""

import pytest
import torch

import boxkernels as bk
from boxkernels import reference
from boxkernels.nn import BoxEmbedding

parameterizations = pytest.mark.parametrize("parameterization", ["corners", "lower_side"])


@parameterizations
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 3)], ids=str)
def test_lookup_is_a_row_of_the_table(parameterization, shape):
    embedding = BoxEmbedding(7, 5, parameterization=parameterization)
    indices = torch.randint(7, shape)
    assert embedding.boxes().shape == (7, 2, 5)
    torch.testing.assert_close(embedding(indices), embedding.boxes()[indices])


@parameterizations
def test_initial_boxes_are_proper_and_distinct(parameterization):
    boxes = BoxEmbedding(50, 64, parameterization=parameterization).boxes()
    assert (boxes[:, 1] > boxes[:, 0]).all()
    assert len(boxes.unique(dim=0)) == 50


def test_lower_side_never_inverts():
    embedding = BoxEmbedding(50, 5, parameterization="lower_side")
    torch.nn.init.normal_(embedding.weight, std=10)
    lower, upper = embedding.boxes().unbind(-2)
    assert (upper >= lower).all()


@parameterizations
def test_sparse_gradient_equals_dense(parameterization):
    dense, sparse = [
        BoxEmbedding(7, 5, parameterization=parameterization, sparse=flag) for flag in (False, True)
    ]
    sparse.load_state_dict(dense.state_dict())
    for embedding in (dense, sparse):
        bk.log_score(*embedding(torch.tensor([[0, 1, 1], [2, 2, 5]]))).sum().backward()
    assert sparse.weight.grad.is_sparse
    torch.testing.assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)


def test_device_and_dtype():
    embedding = BoxEmbedding(7, 5, device="meta", dtype=torch.float64)
    assert [name for name, _ in embedding.named_parameters()] == ["weight"]
    assert (embedding.weight.device.type, embedding.weight.dtype) == ("meta", torch.float64)


def test_unknown_parameterization():
    with pytest.raises(ValueError, match="parameterization"):
        BoxEmbedding(7, 5, parameterization="centre")


def train(api, device, parameterization):
    """Fit who likes what, with every default untouched. Returns the losses and the final scores."""
    torch.manual_seed(0)
    likes = (torch.arange(6)[:, None] % 3 == torch.arange(9) % 3).to(device)
    users, items = [BoxEmbedding(n, 8, parameterization=parameterization) for n in likes.shape]
    optimizer = torch.optim.Adam([users.to(device).weight, items.to(device).weight], lr=0.1)
    losses = []
    for _ in range(60):
        query, item = bk.Box(users.boxes()[:, None]), items.boxes()
        loss = -torch.where(likes, api.log_score(query, item), api.log_score(~query, item)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, (api.score(query, item) > 0.5) == likes


@parameterizations
def test_training_converges_like_the_reference(device, parameterization):
    losses, is_right = train(bk, device, parameterization)
    expected, _ = train(reference, device, parameterization)
    assert losses[:5] == pytest.approx(expected[:5], rel=1e-3)
    assert losses[-1] == pytest.approx(expected[-1], rel=0.1, abs=1e-3)
    assert losses[-1] < losses[0] / 5
    assert is_right.all()
