"""What test_resuming.py runs in other processes: a scenario, then the command's arguments."""

import copy
import itertools
import os
import signal
import sys

import torch
from torch import distributed

import boxkernels as bk
from boxkernels.cli import main
from boxkernels.recommender.training import checkpoint
from boxkernels.recommender.training.joint import JointTraining


class Model(torch.nn.Module):
    def __init__(self, loss, sparse):
        super().__init__()
        self.users, self.items = (
            (bk.nn.SparseBoxEmbedding if sparse else bk.nn.BoxEmbedding)(9, 4) for _ in range(2)
        )
        self.loss, self.sparse = loss, sparse

    def forward(self, rows):
        if self.loss is bk.log_score:
            return -bk.log_score(self.users(rows[:, :1]), self.items(rows[:, 1:])).mean()
        tables = self.users.weight, self.items.weight
        return self.loss(*tables, rows[:, 0], rows[:, 1], rows[:, 2:], sparse=self.sparse)


def ddp():
    """Each rank's half of a batch gives every rank the whole batch's gradient."""
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    for loss, sparse in itertools.product(
        (bk.log_score, bk.nce_loss, bk.softmax_loss), (False, True)
    ):
        alone, batch = Model(loss, sparse), torch.randint(9, (16, 5))
        shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
        alone(batch).backward()
        shared(batch.chunk(2)[distributed.get_rank()]).backward()
        torch.testing.assert_close(
            *([p.grad.to_dense() for p in m.parameters()] for m in (shared, alone))
        )
    distributed.destroy_process_group()


def after_each_epoch(act):
    real = JointTraining.epoch

    def epoch(training, number, progress):
        loss = real(training, number, progress)
        act(training, number)
        return loss

    JointTraining.epoch = epoch


def die(_, number):
    if distributed.get_rank() == 1 and number == 20:
        os.kill(os.getpid(), signal.SIGKILL)


def compare(training, number):
    assert number >= 20
    everyone = [None] * 2
    distributed.all_gather_object(everyone, training.tables)
    torch.testing.assert_close(*everyone, rtol=0, atol=0)


if __name__ == "__main__":
    scenario, *arguments = sys.argv[1:]
    checkpoint.SECONDS_BETWEEN_SAVES = 0
    if scenario in ("dying", "comparing"):
        after_each_epoch(die if scenario == "dying" else compare)
    sys.exit(ddp() if scenario == "ddp" else main(arguments))
