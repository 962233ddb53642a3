"""Time `StructuredCF`'s fit and a top 10 for every user, for each way to build a profile, on a fold
of MovieLens-100K and on MovieLens-1M. Needs Linux, for the peak memory."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from interactions import add_data_option, load_interactions
from options import common_parser
from peak_memory import in_fresh_process, peak_bytes
from reporting import format_seconds, print_table, save_results

from boxkernels.data import load_movielens_1m, load_movielens_100k
from boxkernels.experiments.poster import TABLES, fold, poster_model
from boxkernels.structured import StructuredCF

SMALL, LARGE = "100K, one fold", "1M"
MODELS = {"The default": StructuredCF()} | {
    name: poster_model(builder) for table in TABLES.values() for name, builder in table.items()
}


def load_tables(folder: Path | None, size: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if folder:
        movies = load_movielens_100k(folder) if size == SMALL else load_movielens_1m(folder)
        return fold(movies.interactions, 0)[
            0
        ] if size == SMALL else movies.interactions, movies.attributes
    pairs, rng = load_interactions(None, torch.device("cpu")), np.random.default_rng(0)
    ratings = pd.DataFrame(
        {
            "user": pairs.users.numpy(),
            "item": pairs.items.numpy(),
            "rating": rng.integers(1, 6, len(pairs)),
        }
    )
    if size == SMALL:
        ratings = ratings[(ratings["user"] < 943) & (ratings["item"] < 1682)]
    items = ratings["item"].unique().repeat(2)
    return ratings, pd.DataFrame({"attribute": rng.integers(18, size=len(items)), "item": items})


def measure(name: str, ratings: pd.DataFrame, attributes: pd.DataFrame) -> dict[str, float]:
    model = MODELS[name]
    model.fit(ratings[:500], attributes)  # Imports what it needs.
    start = time.perf_counter()
    model.fit(ratings, attributes).recommend(model.users)
    return {"seconds": time.perf_counter() - start, "bytes": peak_bytes(torch.device("cpu"))}


def main() -> None:
    parser = common_parser(__doc__)
    add_data_option(parser)
    options = parser.parse_args()
    tables = {
        size: load_tables(options.data, size)
        for size in ([SMALL] if options.quick else [SMALL, LARGE])
    }
    results = {
        name: {size: in_fresh_process(measure, name, *both) for size, both in tables.items()}
        for name in list(MODELS)[: 1 if options.quick else None]
    }
    rows = [
        {"Profile": name}
        | {size: format_seconds(found["seconds"]) for size, found in by_size.items()}
        | {"Peak memory": f"{max(found['bytes'] for found in by_size.values()) / 1e9:.2f} GB"}
        for name, by_size in results.items()
    ]
    source = "MovieLens" if options.data else "Generated data of MovieLens's shapes"
    print_table(
        f"{source}: fit, and the top 10 for every user",
        rows,
        "All but the default keep every Pearson similarity.",
    )
    save_results("structured_time", {"data": source, "profiles": results}, options)


if __name__ == "__main__":
    main()
