"""A fit that is stopped and resumed, or shared between processes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from boxkernels.cli import main
from boxkernels.data import generate_films
from boxkernels.recommender import ModelFileError, Recommender
from boxkernels.recommender.base import storage
from boxkernels.recommender.training import checkpoint
from boxkernels.recommender.training.factoring import Factoring
from boxkernels.recommender.training.joint import JointTraining

RANKS = Path(__file__).parent / "ranks.py"
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def weights(model):
    return torch.cat([model.user_boxes, model.attribute_boxes, model.item_boxes])


@pytest.fixture
def tables(films, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    held_out = films.interactions.groupby("user").sample(3, random_state=0)
    films.interactions.drop(held_out.index).to_csv("likes.csv", index=False)
    films.attributes.to_csv("tags.csv", index=False)
    return held_out


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("stop", [1, 7, 10, 12])
@pytest.mark.parametrize(
    ("method", "training"), [("calibrated", Factoring), ("geometric", JointTraining)]
)
def test_a_resumed_fit_ends_as_an_unbroken_one(
    films, tmp_path, monkeypatch, method, training, stop, validated
):
    held_out = films.interactions[::20]
    options = {"validation": held_out, "patience": 9} if validated else {}

    def fit(seed=0, **more):
        model = Recommender(method=method, dim=8, epochs=12, seed=seed)
        return model.fit(
            films.interactions.drop(held_out.index),
            films.attributes,
            progress=False,
            **options,
            **more,
        )

    unbroken, epochs, real = fit(), [], training.epoch

    def stopping_once(*arguments, **options):
        epochs.append(real(*arguments, **options))
        if len(epochs) == stop:
            raise KeyboardInterrupt
        return epochs[-1]

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training, "epoch", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "saved")
    resumed = fit(checkpoint=tmp_path / "saved")
    assert len(epochs) == len(unbroken.history) + 1
    assert torch.equal(weights(resumed), weights(unbroken))
    assert resumed.history.equals(unbroken.history)
    with pytest.raises(ModelFileError, match="other data, settings"):
        fit(seed=1, checkpoint=tmp_path / "saved")
    resumed.save(tmp_path / "saved")
    with pytest.raises(ModelFileError, match="not a checkpoint"):
        fit(checkpoint=tmp_path / "saved")


def test_a_format_1_checkpoint_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parent / "fixtures" / "format_1.checkpoint", tmp_path)
    likes = pd.DataFrame({"user": [1, 1, 2, 3], "item": [5, 6, 6, 7]})
    model = Recommender(method="geometric", dim=2, epochs=4)
    history = model.fit(likes, checkpoint=path, progress=False).history
    assert history["loss"].tolist()[:3] == [
        epoch[1] for epoch in storage.read(path).settings["history"]
    ]
    assert len(history) == 4


def test_the_command_resumes_after_a_kill(tables):
    command = ["fit", "likes.csv", "tags.csv", "--dim", "8", "--epochs", "150", "-q", "-o"]
    with subprocess.Popen([sys.executable, RANKS, "saving", *command, "resumed"]) as process:
        while process.poll() is None and not Path("resumed.checkpoint").exists():
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert main([*command, "resumed"]) == main([*command, "unbroken"]) == 0
    assert Path("resumed").read_bytes() == Path("unbroken").read_bytes()
    assert not Path("resumed.checkpoint").exists()


def test_two_ranks_solve_the_least_squares_as_one_process_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_films(1_500).interactions.to_csv("likes.csv", index=False)
    fit = ["fit", "likes.csv", "--dim", "16", "-q", "-o"]
    subprocess.run(
        [*TORCHRUN, "-m", "boxkernels", *fit, "shared"], env=LOOPBACK, check=True, timeout=200
    )
    assert main([*fit, "alone"]) == 0
    assert weights(Recommender.load("shared")).equal(weights(Recommender.load("alone")))


def test_two_ranks_train_one_model_jointly(tables):
    fit = ["fit", "likes.csv", "tags.csv", "--method", "geometric", "--dim", "32", "-q", "-o"]
    subprocess.run(
        [*TORCHRUN, "-m", "boxkernels", *fit, "shared"], env=LOOPBACK, check=True, timeout=200
    )
    assert main([*fit, "alone"]) == 0
    shared, alone = (
        len(m.recommend(m.users, k=20).merge(tables))
        for m in map(Recommender.load, ("shared", "alone"))
    )
    assert shared > 0.93 * alone > 100

    # One rank dies half-way, which ends the job and leaves the older model whole.
    Path("resumed").write_bytes(older := Path("alone").read_bytes())
    killed = subprocess.run(
        [*TORCHRUN, RANKS, "dying", *fit, "resumed"], env=LOOPBACK, capture_output=True, timeout=200
    )
    assert killed.returncode != 0
    assert Path("resumed").read_bytes() == older
    assert Path("resumed.checkpoint.1").exists()
    subprocess.run(
        [*TORCHRUN, RANKS, "comparing", *fit, "resumed"], env=LOOPBACK, check=True, timeout=200
    )
    assert Path("resumed").read_bytes() == Path("shared").read_bytes()
    assert not list(Path().glob("*.checkpoint*"))


def test_distributed_data_parallel():
    subprocess.run([*TORCHRUN, RANKS, "ddp"], env=LOOPBACK, check=True, timeout=200)
