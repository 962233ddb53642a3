"""Read the tables that a command line names."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from boxkernels.data import read_columns
from boxkernels.recommender.base.columns import IdColumn


def read_table(
    path: Path, kind: str, options: Namespace, rating: str | None = None
) -> pd.DataFrame:
    """As columns `kind` and "item", and "rating" if it has the column that `rating` names."""
    columns = [getattr(options, f"{kind}_column"), options.item_column]
    table = read_columns(
        path, columns, numbers=[rating] if rating else [], encoding=options.encoding
    )
    return table.set_axis([kind, "item", "rating"][: table.shape[1]], axis="columns")


def match_id_types(*tables: pd.DataFrame | None) -> None:
    """Parquet keeps numbers and CSV has only text, so where they meet, ids compare as text."""
    for name in ("user", "item"):
        holders = [table for table in tables if table is not None and name in table and len(table)]
        numeric = [table for table in holders if not isinstance(table[name].iloc[0], str)]
        if len(numeric) < len(holders):
            for table in numeric:
                ids = IdColumn.read(table, "the Parquet table", name, name)
                table[name] = pd.Index(map(str, ids.distinct)).take(ids.codes)
