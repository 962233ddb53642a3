"""The tables and charts of the box paper's experiment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from boxkernels.experiments.metrics import CUTOFFS
from boxkernels.experiments.presentation import bar_chart, markdown, mean_and_spread, write_sections
from boxkernels.experiments.splits import SPECTRUM

Records = Sequence[dict[str, Any]]

_METHOD = ["model", "method"]


def write_report(records: Records, folder: Path) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "model": record["model"],
            "method": method,
            "seed": record["seed"],
            "seen": record["seen"],
            "query": kind,
            "rows": found["rows"],
        }
        | summary
        for record in records
        for kind, found in record["queries"].items()
        for method, summary in found["methods"].items()
    )
    table.to_csv(folder / "results.csv", index=False, encoding="utf-8-sig")
    main, tested = table[table["seen"] == "neither"], [r for r in records if r["seen"] == "neither"]
    sections = {
        "Queries": _query_counts(tested),
        "Constraint precision": _by_query(main, "precision"),
        **{f"HR@{k}, the paper's masking": _by_query(main, f"HR@{k}") for k in CUTOFFS},
        **{
            f"HR@{k}, without the user's training items": _by_query(main, f"unseen HR@{k}")
            for k in CUTOFFS
        },
        "Chosen settings, and sampled metrics on the held-out interactions": _selection(tested),
    }
    if (table["seen"] != "neither").any():
        for kind, rows in table.groupby("query", sort=False):
            sections[
                f"Generalisation spectrum, {kind}: HR@10 / 20 / 50 by the target's pairs seen"
            ] = _spectrum(rows)
    if any(record.get("compounding") for record in tested):
        sections["Error compounding, u∧a1∧a2: HR@50 where the filter fails"] = _compounding(tested)
    write_sections(folder / "report.md", "Set-theoretic recommendation", sections)

    for name, metric in (("hit_rate", "HR@10"), ("precision", "precision")):
        panels = {
            str(kind): rows[metric].groupby(rows["model"] + ": " + rows["method"], sort=False)
            for kind, rows in main.groupby("query", sort=False)
        }
        bar_chart(folder / f"{name}.png", panels, f"{metric}, %")
    return table


def _query_counts(records: Records) -> str:
    counts = {
        r["seed"]: {kind: found["rows"] for kind, found in r["queries"].items()} for r in records
    }
    table = pd.DataFrame(counts).T.rename_axis("seed")
    advice = "\n\nA higher alpha or a lower epsilon lets more pairs of attributes make a query."
    return markdown(table) + ("" if table.all(axis=None) else advice)


def _by_query(table: pd.DataFrame, metric: str) -> str:
    return markdown(table.pivot_table(metric, _METHOD, "query", mean_and_spread, sort=False))


def _selection(records: Records) -> str:
    table = pd.DataFrame(
        {
            "model": record["model"],
            "validation NDCG": f"{100 * record['score']:.1f}",
            "settings": ", ".join(f"{name} {value:g}" for name, value in record["options"].items())
            + (f", {record['epochs']} epochs" if record["epochs"] > 1 else ""),
        }
        | {metric: 100 * value for metric, value in record["sampled"].items()}
        for record in records
    )
    columns = {
        "HR@10": mean_and_spread,
        "NDCG": mean_and_spread,
        "validation NDCG": "first",
        "settings": "first",
    }
    return markdown(table.groupby("model", sort=False).agg(columns))  # type: ignore[arg-type]


def _spectrum(table: pd.DataFrame) -> str:
    weakest = table[table["seen"] == "both"].set_index([*_METHOD, "seed"])
    rows = {
        seen: table[table["seen"] == seen].set_index([*_METHOD, "seed"]).loc[weakest.index]
        for seen in SPECTRUM
    }
    cells = {
        seen: [
            " / ".join(f"{rate:.1f}" for rate in rates)
            for rates in found[[f"HR@{k}" for k in CUTOFFS]].to_numpy()
        ]
        for seen, found in rows.items()
    }
    gap = (1 - rows["neither"]["HR@50"] / weakest["HR@50"]).map("{:.0%}".format)
    return markdown(pd.DataFrame(cells | {"gap at 50": gap}, weakest.index).droplevel("seed"))


def _compounding(records: Records) -> str:
    table = pd.DataFrame(
        {"model": record["model"], "error": error, "column": column, "value": value}
        for record in records
        for error, found in record.get("compounding", {}).items()
        for column, value in found.items()
    )
    return markdown(
        table.pivot_table("value", ["model", "error"], "column", mean_and_spread, sort=False)
    )
