import numpy as np
import pandas as pd
import pytest
import torch

import boxkernels as bk
from boxkernels.experiments import metrics
from boxkernels.experiments.box_paper import compounding
from boxkernels.experiments.compositions import Composer, best_f1_thresholds
from boxkernels.experiments.metrics import MISS, Outcome, measure
from boxkernels.experiments.rankers import BoxRanker, ScoreRanker
from boxkernels.experiments.retrieval_metrics import retrieval_metrics
from boxkernels.experiments.scorers import Scorer
from boxkernels.experiments.selection import SampledTask
from boxkernels.experiments.splits import DIFFERENCE, QUERY_KINDS, SIMPLE, Queries

CPU = torch.device("cpu")


@pytest.mark.parametrize("kind", QUERY_KINDS)
@pytest.mark.parametrize("method", ["Filter", "Product", "p-norm", "Geometric"])
def test_against_a_loop(split, kind, method, monkeypatch):
    monkeypatch.setitem(metrics._BATCH_CELLS, "cpu", 7 * split.full.num_items)
    users, items = split.full.users.shape
    chances = torch.rand(users + len(split.full.attributes), items, dtype=torch.float64)
    composer = Composer(Scorer(lambda rows: chances[rows].log(), is_linear=True), split.train, CPU)
    queries = split.queries[kind].take(slice(30))
    outcome = measure(composer.methods, queries, split.full, split.train, CPU)[method]

    tags, known = split.full.attributes.dense(), split.train.attributes.dense()
    for row, (user, wanted, unwanted, target) in enumerate(zip(*queries, strict=True)):
        parts = torch.cat([chances[[user]], chances[users + wanted], 1 - chances[users + unwanted]])
        passes = composer.predicted[wanted].all(0) & ~composer.predicted[unwanted].any(0)
        scores = {
            "Filter": parts[0].where(passes, -torch.inf),
            "Product": parts.prod(0),
            "p-norm": 1 - (1 - parts).square().mean(0).sqrt(),
            "Geometric": parts.logit().sum(0),
        }[method].tolist()
        satisfies = tags[wanted].all(0) & ~tags[unwanted].any(0)
        allowed = [m for m in range(items) if scores[m] > -np.inf and not known[unwanted, m].any()]
        liked, seen = set(split.full.users[user]), set(split.train.users[user])
        rivals = [
            m for m in allowed if scores[m] >= scores[target] and not (m in liked and satisfies[m])
        ]
        listed = sorted(set(allowed) - seen, key=lambda m: -scores[m])[:10]
        assert outcome.ranks[row] == (1 + len(rivals) if target in allowed else MISS)
        assert outcome.unseen_ranks[row] == (
            1 + len(set(rivals) - seen) if target in allowed else MISS
        )
        assert (outcome.listed[row], outcome.satisfying[row]) == (
            len(listed),
            satisfies[listed].sum(),
        )


def test_ties_count_against_the_target():
    ranker = ScoreRanker(torch.tensor([[1.0, 1, 1, 0, 2]]))
    assert ranker.ranks(torch.tensor([0]), torch.tensor([[1, 1, 0, 0, 0]]).bool()).tolist() == [3]


def test_boxes_rank_as_their_scores_do(split):
    users, tags, items = (
        bk.nn.BoxEmbedding(count, 4, scale=1, dtype=torch.float64).boxes().detach()
        for count in (len(split.full.users), *split.full.attributes.shape)
    )

    def methods(batch):
        leaves = (
            users[batch.distinct_users[batch.users], None],
            tags[batch.wanted],
            tags[batch.unwanted],
        )
        user, wanted, unwanted = map(bk.Box, leaves)
        return {
            "search": BoxRanker.of(batch, users, tags, bk.Catalogue(items)),
            "matrix": ScoreRanker(bk.log_score(user & wanted & ~unwanted, items)),
        }

    found = measure(methods, split.queries[DIFFERENCE], split.full, split.train, CPU)
    torch.testing.assert_close(vars(found["search"]), vars(found["matrix"]))


def test_the_threshold_has_the_best_f1():
    scores, known = torch.randint(12, (20, 30)).float(), torch.rand(20, 30) < 0.4

    def f1(thresholds):
        chosen = scores >= thresholds
        return 2 * (chosen & known).sum(1) / (chosen.sum(1) + known.sum(1))

    best = torch.stack([f1(threshold) for threshold in range(12)]).amax(0)
    torch.testing.assert_close(f1(best_f1_thresholds(scores, known)), best)


def test_sampled_negatives_are_the_items_a_row_lacks(split):
    task = SampledTask.of(split.queries[SIMPLE], split.full.users, 0)
    liked = torch.from_numpy(np.vstack([split.full.users.dense(), split.full.attributes.dense()]))
    assert not liked[task.rows[:, :1], task.candidates[:, 1:]].any()
    assert len(task.candidates[:, 1:].unique()) == split.full.num_items
    assert task.measure(Scorer(lambda rows: liked[rows].float()), CPU) == {"HR@10": 1, "NDCG": 1}
    all_tied = task.measure(Scorer(lambda rows: 0.0 * liked[rows]), CPU)
    assert all_tied == pytest.approx({"HR@10": 0, "NDCG": 1 / np.log2(102)})


def test_error_compounding():
    predicted = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0]]).bool()
    queries = Queries(np.zeros(4, int), np.array([[0, 1]] * 4), np.empty((4, 0), int), np.arange(4))
    ranks = torch.tensor([1, 50, 51, 99])
    assert compounding(predicted, queries, {"Product": Outcome(*[ranks] * 4)}) == {
        "one attribute missed": {"share of queries": 50, "Product": 50},
        "both missed": {"share of queries": 25, "Product": 0},
    }


def test_the_posters_metrics_are_trec_evals():
    rng = np.random.default_rng(0)
    lists = pd.DataFrame(
        (user, rank, item)
        for user in range(20)
        for rank, item in enumerate(rng.permutation(80)[: 2 + 4 * user], 1)
    ).set_axis(["user", "rank", "item"], axis=1)
    judgements = pd.DataFrame(
        (user, item, rng.integers(6))
        for user in range(20)
        for item in rng.permutation(80)[: 1 + user]
    ).set_axis(["user", "item", "rating"], axis=1)
    # From pytrec_eval 0.5.11: P_k, ndcg_cut_k and recip_rank.
    expected = {
        "MRR": 0.18691,
        "P@1": 0.05,
        "P@3": 0.083333,
        "P@5": 0.11,
        "P@10": 0.1,
        "NDCG@3": 0.051639,
        "NDCG@5": 0.07117,
        "NDCG@50": 0.232722,
    }
    assert retrieval_metrics(lists, judgements) == pytest.approx(expected, abs=1e-6)
