"""Time reading, the default fit and a top 10 for everyone, on generated data of MovieLens-20M's
shape and on a tenth of it. Needs Linux, for the peak memory."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from options import common_parser
from peak_memory import in_fresh_process, peak_bytes
from reporting import format_seconds, print_table, save_results

from boxkernels.data import read_columns
from boxkernels.recommender import Recommender

USERS, ITEMS, ROWS = 138_493, 26_744, 20_000_000
TASTES = 20


def write_ratings(path: Path, users: int, rows: int) -> None:
    """Skewed activity and popularity. Half of a user's items come from one of a few tastes."""
    rng = np.random.default_rng(0)
    activity, popularity = rng.lognormal(0, 1, users), rng.lognormal(0, 2, ITEMS)
    keys = np.arange(max(users, ITEMS))
    keys = keys % users * ITEMS + keys % ITEMS
    while len(keys) < rows:
        count = int(1.3 * (rows - len(keys))) + 100
        user = rng.choice(users, count, p=activity / activity.sum())
        item = rng.choice(ITEMS, count, p=popularity / popularity.sum())
        item = (item + rng.integers(2, size=count) * (user % TASTES)) % ITEMS
        keys = pd.unique(np.concatenate([keys, user * ITEMS + item]))
    user, item = np.divmod(np.sort(keys[:rows]), ITEMS)
    pd.DataFrame({"user": user, "item": item, "rating": 4.0}).to_csv(path, index=False)


def measure(path: Path, device: torch.device) -> dict[str, float]:
    marks = [time.perf_counter()]
    table = read_columns(path, ["user", "item"])
    marks.append(time.perf_counter())
    model = Recommender(device=device).fit(table, progress=False)
    marks.append(time.perf_counter())
    model.recommend(model.users)
    marks.append(time.perf_counter())
    seconds = dict(zip(("Read", "Fit", "Top 10"), np.diff(marks).tolist(), strict=True))
    return seconds | {"In all": marks[-1] - marks[0], "bytes": peak_bytes(torch.device("cpu"))}


def main() -> None:
    options = common_parser(__doc__).parse_args()
    results = {}
    for divisor in (700,) if options.quick else (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "ratings.csv"
            write_ratings(path, USERS // divisor, ROWS // divisor)
            name = f"{USERS // divisor:,} users, {ROWS // divisor:,} rows"
            results[name] = in_fresh_process(measure, path, options.device)
    least = min(found["In all"] for found in results.values())
    rows = [
        {"Data": name}
        | {step: format_seconds(value) for step, value in found.items() if step != "bytes"}
        | {
            "Against the least": f"{found['In all'] / least:.1f}×",
            "Peak memory": f"{found['bytes'] / 1e9:.2f} GB",
        }
        for name, found in results.items()
    ]
    print_table(f"{ITEMS:,} items, from a CSV file", rows)
    save_results("scale_time", results, options)


if __name__ == "__main__":
    main()
