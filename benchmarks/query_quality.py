"""Do the answers obey the query? On complete genres with tags hidden, beside ALS and a filter."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from catalogues import Catalogue, catalogues
from numpy.typing import NDArray
from options import catalogue_parser
from peers import Numbers, Scorer, judge, judged_users, top_lists, tuned_als
from reporting import print_table, save_results

from boxkernels.recommender import Recommender

WITH_GENRES = "Generated films", "MovieLens-100K", "MovieLens-1M"
HIDDEN_SHARES = 0.0, 0.3, 0.6
LEAST_ITEMS, LEAST_MATCHES, PAIRS, MOST_USERS, LIST_LENGTH = 40, 10, 20, 500, 10
PEER = "ALS and a filter"


class Query(NamedTuple):
    wanted: tuple[str, ...]
    unwanted: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " and ".join(
            [*(f'"{a}"' for a in self.wanted), *(f'not "{a}"' for a in self.unwanted)]
        )

    def holds(self, tags: pd.DataFrame) -> NDArray[np.bool_]:
        """For each row of a table of items × attributes."""
        return (tags[[*self.wanted]].all(axis=1) & ~tags[[*self.unwanted]].any(axis=1)).to_numpy()


def as_table(tags: pd.DataFrame, items: int, names: list[str]) -> pd.DataFrame:
    counts = pd.crosstab(tags["item"], tags["attribute"])
    return counts.reindex(index=range(items), columns=names, fill_value=0) > 0


def draw_queries(truth: pd.DataFrame, count: int) -> dict[str, list[Query]]:
    """Pairs are of genres that meet, since otherwise neither `and` nor `and not` asks anything."""
    meet = [
        pair
        for pair in itertools.permutations(truth.columns, 2)
        if Query(pair).holds(truth).sum() >= LEAST_MATCHES
    ]
    pairs = [meet[at] for at in np.random.default_rng(0).permutation(len(meet))]
    return {
        "a": [Query((a,)) for a in truth.columns[:count]],
        "a and b": [Query((a, b)) for a, b in pairs if a < b][:count],
        "a and not b": [Query((a,), (b,)) for a, b in pairs][:count],
    }


def judge_queries(
    answer: Callable[[Query, Numbers], pd.DataFrame],
    queries: list[Query],
    catalogue: Catalogue,
    truth: pd.DataFrame,
) -> dict[str, float]:
    ndcgs, obeyed = [], []
    for query in queries:
        holds = query.holds(truth)
        relevant = catalogue.test.multiply(holds).tocsr()
        if len(users := judged_users(relevant, MOST_USERS)):
            lists = answer(query, users)
            ndcgs.append(judge(lists, relevant, users, LIST_LENGTH).ndcg)
            obeyed.append(holds[lists["item"].to_numpy(int)])
    return {"ndcg": float(np.mean(ndcgs)), "obey": float(np.concatenate(obeyed).mean())}


def calibration(model: Recommender, truth: pd.DataFrame, coverage: float) -> dict[str, Any]:
    """Of the probabilities of untagged items: how often they come true, and how far they follow
    popularity, which is the score of nobody in particular."""
    options: dict[str, Any] = {"k": len(truth), "tag_coverage": coverage, "min_probability": 0}
    popularity = model.recommend(None, k=len(truth)).set_index("item")["score"]
    frames, correlations = [], []
    for name in truth.columns:
        inferred = model.recommend(None, f'"{name}"', **options).query("probability < 1")
        frames.append(inferred.assign(true=truth[name].to_numpy()[inferred["item"]]))
        if inferred["probability"].nunique() > 1:
            correlations.append(
                inferred["probability"].corr(inferred["item"].map(popularity), "spearman")
            )
    rows = pd.concat(frames)
    bins = rows.groupby(pd.cut(rows["probability"], [0, 0.05, 0.25, 0.5, 0.7, 1]), observed=True)
    return {
        "stated, true, items": bins.agg(
            p=("probability", "mean"), t=("true", "mean"), n=("true", "size")
        )
        .to_numpy()
        .tolist(),
        "spearman_with_popularity": float(np.mean(correlations)),
    }


def measure(
    catalogue: Catalogue, als: Scorer, hidden: float, device: torch.device, quick: bool
) -> dict[str, Any]:
    tags, items = catalogue.tags, catalogue.train.shape[1]
    names = sorted(tags["attribute"].value_counts().loc[lambda sizes: sizes >= LEAST_ITEMS].index)
    kept = tags[np.random.default_rng(0).random(len(tags)) >= hidden]
    truth, known = (as_table(table, items, names) for table in (tags, kept))
    model = Recommender(device=device).fit(catalogue.interactions, kept, progress=False)
    methods: dict[str, Callable[[Query, Numbers], pd.DataFrame]] = {
        PEER: lambda query, users: top_lists(
            als, catalogue.train, users, LIST_LENGTH, query.holds(known)
        ),
        "defaults": lambda query, users: model.recommend(users, str(query)),
    }
    if hidden:
        methods[f"tag_coverage={1 - hidden:g}"] = lambda query, users: model.recommend(
            users, str(query), tag_coverage=1 - hidden
        )
    queries = draw_queries(truth, 1 if quick else PAIRS)
    return {
        "methods": {
            method: {
                kind: judge_queries(answer, asked, catalogue, truth)
                for kind, asked in queries.items()
            }
            for method, answer in methods.items()
        },
        "calibration": calibration(model, truth, 1 - hidden) if hidden else None,
    }


def report(name: str, results: dict[str, dict[str, Any]]) -> None:
    rows, notes = [], ["Cells are `a` / `a and b` / `a and not b`."]
    for hidden, found in results.items():
        peer = found["methods"][PEER]
        for method, kinds in found["methods"].items():
            rows.append(
                {
                    "Hidden": hidden,
                    "Method": method,
                    f"NDCG@{LIST_LENGTH}": " / ".join(
                        f"{cell['ndcg']:.3f}" for cell in kinds.values()
                    ),
                    "Over ALS": " / ".join(
                        f"{kinds[kind]['ndcg'] / peer[kind]['ndcg']:.2f}" for kind in kinds
                    ),
                    "Obey, %": " / ".join(f"{100 * cell['obey']:.0f}" for cell in kinds.values()),
                }
            )
        if inferred := found["calibration"]:
            bins = ", ".join(
                f"{p:.2f} → {true:.2f}" for p, true, _ in inferred["stated, true, items"]
            )
            notes.append(
                f"{hidden} hidden, stated → true: {bins}. "
                f"Spearman with popularity: {inferred['spearman_with_popularity']:.2f}."
            )
    print_table(name, rows, "\n".join(notes))


def main() -> None:
    options, results = catalogue_parser(__doc__).parse_args(), {}
    for name, load in catalogues(options.data).items():
        if name in (options.only or WITH_GENRES):
            catalogue = load()
            als = tuned_als(catalogue, options.quick).scorer
            results[name] = {
                f"{hidden:.0%}": measure(catalogue, als, hidden, options.device, options.quick)
                for hidden in HIDDEN_SHARES
            }
            report(name, results[name])
    save_results("query_quality", results, options, partial=bool(options.only) or not options.data)


if __name__ == "__main__":
    main()
