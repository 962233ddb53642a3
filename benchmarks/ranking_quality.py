"""Are the unseen items good? Both recommenders' defaults, beside ALS, EASE and a graph filter."""

import time
from typing import Any

import torch
from catalogues import Catalogue, catalogues
from options import catalogue_parser
from peers import (
    EASE_MOST_ITEMS,
    LIST_LENGTH,
    ease,
    graph_filter,
    judge,
    judge_scorer,
    judged_users,
    tuned_als,
)
from reporting import format_seconds, print_table, save_results

from boxkernels.recommender import Recommender
from boxkernels.structured import StructuredCF

OURS, PEERS = ("Recommender", "StructuredCF"), ("ALS", "EASE", "Filter")
LEAST_ALS_SECONDS = 1.0


def measure(catalogue: Catalogue, device: torch.device, quick: bool) -> dict[str, Any]:
    train, likes, users = catalogue.train, catalogue.interactions, judged_users(catalogue.test)
    als = tuned_als(catalogue, quick)
    start = time.perf_counter()
    boxes = Recommender(device=device).fit(likes, catalogue.tags, progress=False)
    seconds = {"Recommender": time.perf_counter() - start, "ALS": als.seconds}
    models: list[Recommender | StructuredCF] = [boxes, StructuredCF().fit(likes)]
    quality = {
        name: judge(model.recommend(users, k=LIST_LENGTH), catalogue.test, users)
        for name, model in zip(OURS, models, strict=True)
    }
    quality |= {"ALS": als.quality, "Filter": judge_scorer(graph_filter(train), catalogue)}
    if train.shape[1] <= EASE_MOST_ITEMS:
        quality["EASE"] = judge_scorer(ease(train), catalogue)
    return {
        "users, items, likes": [*train.shape, train.nnz],
        "als_settings": als.settings,
        "fit_seconds": seconds,
        "quality": {name: found._asdict() for name, found in quality.items()},
    }


def row(name: str, found: dict[str, Any]) -> dict[str, str]:
    ndcg = {model: quality["ndcg"] for model, quality in found["quality"].items()}
    ours, seconds = ndcg["Recommender"], found["fit_seconds"]
    return {
        "Data": name,
        **{model: f"{ndcg[model]:.3f}" if model in ndcg else "" for model in (*OURS, *PEERS)},
        "Over ALS": f"{ours / ndcg['ALS']:.2f}×",
        "Over the best": f"{ours / max(ndcg.get(peer, 0) for peer in PEERS):.2f}×",
        "Recall": f"{found['quality']['Recommender']['recall']:.3f}",
        "Fit": format_seconds(seconds["Recommender"]),
        "Against ALS": f"{seconds['Recommender'] / max(seconds['ALS'], LEAST_ALS_SECONDS):.1f}×",
    }


def main() -> None:
    options = catalogue_parser(__doc__).parse_args()
    results = {
        name: measure(load(), options.device, options.quick)
        for name, load in catalogues(options.data).items()
        if name in (options.only or [name])
    }
    print_table(
        f"NDCG@{LIST_LENGTH}",
        [row(*result) for result in results.items()],
        "The last five columns are the Recommender's. ALS counts as at least "
        f"{LEAST_ALS_SECONDS:g} s.",
    )
    save_results(
        "ranking_quality", results, options, partial=bool(options.only) or not options.data
    )


if __name__ == "__main__":
    main()
