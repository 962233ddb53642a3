import dataclasses
import os

import pytest
import torch
from pandas.testing import assert_frame_equal

from boxkernels import data
from boxkernels.experiments import (
    QUICK,
    run_box_paper,
    run_poster,
)
from boxkernels.experiments.baselines import leave_own_row_out
from boxkernels.experiments.models import MODELS, Range
from boxkernels.experiments.networks import LightGCN, MatrixFactorisation, NeuMF
from boxkernels.experiments.poster import fold
from boxkernels.experiments.retrieval_metrics import retrieval_metrics
from boxkernels.experiments.scorers import Run
from boxkernels.experiments.selection import Trial, Validation, run_trial, search
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.structured import StructuredCF

FOLDER = os.environ.get("BOXKERNELS_DATA")
NEEDS_DATA = pytest.mark.skipif(not FOLDER, reason="BOXKERNELS_DATA names no data folder")


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name not in ("popularity", "boxes-tuned")]
)
def test_every_model_beats_popularity(split, protocol, name):
    validation, run = (
        Validation.carve(split.train, protocol, 0),
        Run(split.train, torch.device("cpu"), 0),
    )

    def score(name):
        options = MODELS[name].searches["ours"][0]
        options = options | ({"batch_size": 256} if "batch_size" in options else {})
        return run_trial(MODELS[name], options, validation, run, MODELS[name].most_epochs).score

    assert score(name) > 1.2 * score("popularity")


@pytest.mark.parametrize("kind", [MatrixFactorisation, NeuMF, LightGCN])
def test_networks_score_all_pairs_as_they_train(split, kind):
    network, rows = kind(split.train.users), torch.arange(5)
    row_vectors, item_vectors = network.vectors()
    every = torch.arange(split.train.num_items).expand(5, -1)
    torch.testing.assert_close(
        network.all_logits(row_vectors[rows], item_vectors), network(rows, every)
    )


def test_lightgcn_against_its_dense_formula():
    liked = torch.tensor([[1.0, 1, 0], [0, 1, 1]])
    network = LightGCN(ItemSets.from_pairs(*liked.numpy().nonzero(), (2, 3)), layers=2)
    graph = torch.zeros(5, 5)
    graph[:2, 2:] = liked / (liked.sum(1, keepdim=True) * liked.sum(0)).sqrt()
    graph = graph + graph.T
    expected = (torch.eye(5) + graph + graph @ graph) / 3 @ torch.cat(list(network.parameters()))
    both = [
        (x, torch.autograd.grad(x.square().sum(), list(network.parameters())))
        for x in (torch.cat(network.vectors()), expected)
    ]
    torch.testing.assert_close(*both)


def test_ease_predicts_an_attribute_without_its_own_row():
    rows = (torch.rand(12, 6) < 0.4).double()

    def inverse(rows):
        return (3 * rows.T @ rows + 2 * torch.eye(6)).inverse()

    others = inverse(rows[1:])
    expected = rows[0] @ (others / -others.diagonal()).fill_diagonal_(0)
    torch.testing.assert_close(leave_own_row_out(rows, inverse(rows), 3)[0], expected)


def test_a_search_improves_and_repeats_itself():
    def attempt(_, options):
        return Trial(options, 1, -abs(options["rate"] - 0.1) - options["size"])

    found = [
        search({"rate": 1.0, "size": 2}, {"rate": Range(0.01, 1), "size": [1, 2]}, 15, attempt, 0)
        for _ in range(2)
    ]
    assert found[0] == found[1]
    assert found[0].score > -1.05


@pytest.mark.parametrize("space", ["ours", "paper"])
def test_an_interrupted_run_resumes(films, protocol, space, tmp_path, monkeypatch):
    plan = dataclasses.replace(
        QUICK, models=["boxes-paper", "ease"], seeds=[0, 1], trials=3, space=space, spectrum=False
    )
    fits, ease = [], MODELS["ease"]

    def run(folder, plan=plan):
        return run_box_paper(
            films.interactions,
            films.attributes,
            tmp_path / folder,
            protocol=protocol,
            plan=plan,
            progress=False,
        )

    def interrupted_once(*arguments):
        fits.append(arguments)
        if len(fits) == plan.trials + 2:  # The settings are chosen, and the first seed is tested.
            raise KeyboardInterrupt
        return ease.train(*arguments)

    unbroken = run("unbroken")
    monkeypatch.setitem(MODELS, "ease", ease._replace(train=interrupted_once))
    with pytest.raises(KeyboardInterrupt):
        run("broken")
    assert_frame_equal(run("broken"), unbroken)
    assert len(fits) == plan.trials + 3
    with pytest.raises(ValueError, match="other trials"):
        run("broken", dataclasses.replace(plan, trials=1))


def test_kinds_of_query_that_a_split_lacks(films, protocol, tmp_path):
    plan, strict = dataclasses.replace(QUICK, models=["mf"]), dataclasses.replace(protocol, alpha=0)
    table = run_box_paper(
        films.interactions, films.attributes, tmp_path, protocol=strict, plan=plan
    )
    assert table["query"].unique().tolist() == ["u∧a"]
    assert "A higher alpha" in (tmp_path / "report.md").read_text("utf-8")


def test_too_few_tags_to_hold_out(films, tmp_path):
    with pytest.raises(ValueError, match="no tag is left"):
        run_box_paper(films.interactions, films.attributes[:1], tmp_path, plan=QUICK)


def test_the_posters_tables(films, tmp_path):
    ratings = films.interactions.sample(1500, random_state=0)
    ratings = ratings.assign(rating=ratings.index % 5 + 1)
    table = run_poster(ratings, films.attributes, tmp_path, folds=1, progress=False).set_index(
        "method"
    )
    assert table["P@10"].idxmax() == "StructuredCF()"
    assert (tmp_path / "report.md").read_text("utf-8").count("\n## ") == 3


@NEEDS_DATA
def test_the_structured_default_on_movielens_100k():
    ratings, precisions = data.load_movielens_100k(FOLDER).interactions, []
    for train, test in (fold(ratings, number) for number in range(5)):
        model = StructuredCF().fit(train)
        candidates = model.items.intersection(test["item"].unique())
        precisions.append(
            retrieval_metrics(model.recommend(model.users, candidates=candidates), test)["P@10"]
        )
    assert sum(precisions) / 5 >= 0.335
