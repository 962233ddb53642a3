"""Print result frames."""

import csv
import io
import json
import re
import sys
from typing import Any

import pandas as pd
from tabulate import tabulate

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
    print(tabulate(rows, list(shown.columns), disable_numparse=True, colalign=sides))


def _readable(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:#.3g}"
    return str(cell) if str(cell).isprintable() else repr(cell)


def _print_csv(frame: pd.DataFrame) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    # Quoting all text keeps a name with a semicolon whole where spreadsheets split on those.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(sys.stdout, lineterminator="\n").writerow(frame.columns)
    writer.writerows(map(_inert, row) for row in frame.itertuples(index=False))


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _print_json(frame: pd.DataFrame) -> None:
    # pandas's own writer rounds small scores to zero.
    print(json.dumps(frame.to_dict("records")))
