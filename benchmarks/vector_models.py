"""The box paper's vector baselines, in ordinary PyTorch loops."""

from functools import partial

from interactions import Interactions
from models import FACTORISATION, Model
from torch import Tensor
from training import Training, pytorch_loops

from boxkernels.experiments.networks import (
    LightGCN,
    MatrixFactorisation,
    Network,
    NeuMF,
    sampled_loss,
)
from boxkernels.recommender.base.item_sets import ItemSets


class VectorModel(Model):
    """One of the paper's baselines, as the experiments train it."""

    learning_rate = 0.01

    def __init__(self, kind: type[Network], data: Interactions, sparse: bool) -> None:
        super().__init__()
        users, items = data.users.numpy(force=True), data.items.numpy(force=True)
        pairs = ItemSets.from_pairs(users, items, (data.num_users, data.num_items))
        self.network = kind(pairs, sparse=True) if sparse else kind(pairs)

    def forward(self, users: Tensor, candidates: Tensor) -> Tensor:
        return sampled_loss(self.network(users, candidates)).mean()


def vector_loops(data: Interactions, batch_size: int) -> dict[str, list[Training]]:
    loops = {
        FACTORISATION: pytorch_loops(partial(VectorModel, MatrixFactorisation), data, batch_size)
    }
    # These have parameters that every step changes, which SparseAdam cannot take.
    for kind in (NeuMF, LightGCN):
        loops[kind.__name__] = pytorch_loops(
            partial(VectorModel, kind), data, batch_size, dense_only=True
        )
    return loops
