"""Print result frames."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Iterable
from typing import Any

import pandas as pd
from tabulate import tabulate

from boxkernels.cli.terminal import printable

# What a spreadsheet would run as a formula. A negative whole number is harmless.
_FORMULA = re.compile(r"(?!-\d+\Z)(\s*[=+\-@]|[\t\r\n])")


def print_frame(frame: pd.DataFrame, form: str | None) -> None:
    form = form or ("table" if sys.stdout.isatty() else "csv")
    {"table": _print_table, "csv": _print_csv, "json": _print_json}[form](frame)


def describe(model: Any) -> str:
    users, items, attributes = map(len, (model.users, model.items, model.attributes))
    return f"{users:,} users, {items:,} items and {attributes:,} attributes"


def _print_table(frame: pd.DataFrame) -> None:
    if frame.empty:
        print("No items match.")
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    shown = frame.dropna(axis="columns", how="all")
    rows = [map(_readable, row) for row in shown.itertuples(index=False)]
    sides = ["right" if dtype.kind in "if" else "left" for dtype in shown.dtypes]
    print(tabulate(rows, [*map(printable, shown.columns)], disable_numparse=True, colalign=sides))


def _readable(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:#.3g}"
    return printable(str(cell))


def _print_csv(frame: pd.DataFrame) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    # Quoting all text keeps a name with a semicolon whole where spreadsheets split on those.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    rows: Iterable[Iterable[object]]
    rows = (map(_inert, row) for row in _with_gaps(frame).itertuples(index=False))
    if all(map(str.isidentifier, frame.columns)):
        print(*frame.columns, sep=",")
    else:
        rows = itertools.chain([map(_inert, frame.columns)], rows)
    if sys.stdout.isatty():
        rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
    writer.writerows(rows)


def _with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    """None in place of NaN, which neither CSV nor JSON has."""
    gaps = frame.isna()
    return frame.astype(object).mask(gaps, None) if gaps.any(axis=None) else frame


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _print_json(frame: pd.DataFrame) -> None:
    # pandas's own writer rounds small scores to zero.
    print(json.dumps(_with_gaps(frame).to_dict("records"), default=str))
