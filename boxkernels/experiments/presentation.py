"""Tables and charts of figures that vary over seeds or folds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from boxkernels._extras import import_extra


def markdown(table: pd.DataFrame) -> str:
    rows = table.reset_index().fillna("").to_dict("records")
    return tabulate(rows, "keys", "pipe", disable_numparse=True)


def mean_and_spread(values: "pd.Series[float]") -> str:
    """The spread is the standard deviation."""
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if values.count() > 1 else "")


def write_sections(path: Path, title: str, sections: Mapping[str, str], rest: str = "") -> None:
    text = "".join(f"\n## {heading}\n\n{body}\n" for heading, body in sections.items())
    path.write_text(f"# {title}\n{text}" + (rest and f"\n{rest}"), encoding="utf-8")


def bar_chart(path: Path, panels: Mapping[str, Any], label: str) -> None:
    """A panel for each grouped series, with each group's mean and standard deviation."""
    height = 1.2 + 0.25 * max(map(len, panels.values()))
    figure = import_extra("matplotlib.figure", "experiments").Figure(
        (3 + 3 * len(panels), height), layout="constrained"
    )
    for axes, (title, groups) in zip(
        figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels.items(), strict=True
    ):
        means = groups.mean()
        bars = axes.barh(means.index, means, xerr=groups.std().fillna(0), color="#4c78a8")
        axes.bar_label(bars, fmt="%.1f" if means.max() > 1 else "%.3f", padding=3, fontsize=8)
        axes.set(title=title, xlabel=label)
        axes.margins(x=0.15, y=0.01)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.savefig(path, dpi=120)
