"""The poster's metrics, as `trec_eval` defines them."""

import numpy as np
import pandas as pd

PRECISION_CUTOFFS, NDCG_CUTOFFS = (1, 3, 5, 10), (3, 5, 50)


def retrieval_metrics(lists: pd.DataFrame, judgements: pd.DataFrame) -> dict[str, float]:
    """Means over the judged users. One without a list scores 0.

    Args:
        lists: `user`, `rank` and `item`.
        judgements: `user`, `item` and `rating`, which is the gain. Any above 0 is relevant.
    """
    users = judgements["user"].nunique()
    relevant = judgements[judgements["rating"] > 0]
    hits = lists.merge(relevant, on=["user", "item"])
    ideal = relevant.assign(rank=relevant.groupby("user")["rating"].rank("first", ascending=False))

    def gain(ranked: pd.DataFrame, cutoff: int) -> "pd.Series[float]":
        top = ranked[ranked["rank"] <= cutoff]
        discounted: pd.Series[float] = top["rating"] / np.log2(top["rank"] + 1)
        return discounted.groupby(top["user"]).sum()

    totals = {f"P@{k}": (hits["rank"] <= k).sum() / k for k in PRECISION_CUTOFFS}
    totals |= {f"NDCG@{k}": (gain(hits, k) / gain(ideal, k)).sum() for k in NDCG_CUTOFFS}
    totals["MRR"] = (1 / hits.groupby("user")["rank"].min()).sum()
    return {name: float(total / users) for name, total in totals.items()}
