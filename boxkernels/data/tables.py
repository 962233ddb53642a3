"""Read columns of ids from users' own CSV, TSV and Parquet files."""

import csv
import gzip
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow
from pyarrow import compute

from boxkernels.data._headers import Wanted, simplified
from boxkernels.data._text import read_text
from boxkernels.recommender.base.ids import abridge

_ROUNDED_NUMBER = r"\d([.,]\d+)?[eE]\+\d\d"
_BAD_ARCHIVE = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)


def read_columns(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    numbers: Sequence[str] = (),
    may_be_empty: Sequence[str] = (),
    encoding: str = "utf-8",
    allow_rounded_ids: bool = False,
) -> pd.DataFrame:
    """The named columns of a table: text, which may be gzipped or zipped, or else Parquet.

    Names match whatever their letter case, spaces, hyphens and underscores. A text file's header
    is its first line that has them all, and sets the separator. Its cells stay text, without the
    spaces around them, and its blank rows are skipped.

    Args:
        path: A file, or a folder of Parquet files.
        numbers: More columns, to read as numbers if the table has them.
        may_be_empty: Those of `columns` that are not ids, and need not be filled in on every row.
        allow_rounded_ids: Take an id such as 1.23457E+11 as it is. It is otherwise refused, since
            a spreadsheet that rounds long numbers merges their users or items.
    """
    source, wanted = Path(path).expanduser(), Wanted(columns, numbers)
    if len(set(map(simplified, names := [*columns, *numbers]))) != len(names):
        raise ValueError(f"the columns to read must differ, got {abridge(names)}")
    try:
        if is_parquet(source):
            from boxkernels.data._parquet import read_parquet  # Slow to import.

            table, unit = read_parquet(source, wanted), "row"
        else:
            table, unit = read_text(source, wanted, encoding), "line"
        for name in table.columns.difference(list(may_be_empty), sort=False):
            may_have_gaps, may_be_rounded = _glance(table[name])
            if may_have_gaps:
                _check_filled(table[name], unit)
            if name in numbers:
                table[name] = _as_numbers(table[name], unit)
            elif may_be_rounded and not allow_rounded_ids:
                _refuse_rounding(table[name], unit)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text: save it as CSV UTF-8, or name its encoding, such as "
            "cp1252 or utf-16"
        ) from error
    except (ValueError, csv.Error, *_BAD_ARCHIVE) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error
    return table.reset_index(drop=True)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") or path.expanduser().is_dir()


def _glance(column: "pd.Series[str]") -> tuple[bool, bool]:
    """Whether any cell is empty, and whether any has a plus. Looking through all the text at once
    is many times quicker than going cell by cell."""
    if not (len(column) and pd.api.types.is_string_dtype(column)):
        return column.hasnans, False
    texts = pyarrow.table({"texts": column})["texts"].cast(pyarrow.large_string())
    shortest = compute.min(compute.binary_length(texts), skip_nulls=False).as_py()
    return not shortest, any(b"+" in bytes(chunk.buffers()[-1]) for chunk in texts.chunks)


def _check_filled(column: "pd.Series[str]", unit: str) -> None:
    missing = column.isna()
    if pd.api.types.is_string_dtype(column):
        missing |= column == ""
    if missing.any():
        places = abridge(column.index[missing].tolist())
        raise ValueError(f"no {column.name} on {unit} {places}; fill in or remove those rows")


def _refuse_rounding(column: "pd.Series[str]", unit: str) -> None:
    for place, cell in column[column.str.fullmatch(_ROUNDED_NUMBER)][:1].items():
        raise ValueError(
            f"the {column.name} {cell!r} on {unit} {place} looks like a long number that a "
            "spreadsheet rounded, which merges ids. Export that column as text or, if such names "
            "are meant, pass --allow-rounded-ids (allow_rounded_ids=True)"
        )


def _as_numbers(column: "pd.Series[str]", unit: str) -> "pd.Series[float]":
    """A comma is a decimal point, unless a comma or a point may be grouping thousands."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    codes, distinct = pd.factorize(column)
    texts = distinct.to_series().astype(str)
    values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    grouped = texts.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}")
    whole = texts.str.isdigit()
    grouped &= bool(texts.str.contains(",").any() or (whole.any() and (whole | grouped).all()))
    for wrong, problem in (
        (grouped, "could be a fraction or thousands; save it without a comma or grouping"),
        (values.isna(), "is not a plain number"),
    ):
        if wrong.any():
            place, cell = next(iter(column[wrong.to_numpy()[codes]].items()))
            raise ValueError(f"the {column.name} {cell!r} on {unit} {place} {problem}")
    return pd.Series(values.to_numpy(float)[codes], column.index)
