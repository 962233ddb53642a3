"""Read columns of ids from users' own CSV, TSV and Parquet files."""

import csv
import itertools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd

from boxkernels.recommender.base.ids import abridge

MAX_LINES_ABOVE_HEADER = 50

_SEPARATORS = ",;\t|"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_ROUNDED_NUMBER = r"\d[.,]\d+E\+\d\d"
_CHUNK_ROWS = 500_000


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_columns(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    numbers: Sequence[str] = (),
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """The named columns of a table, each of which must be filled in on every row.

    Names match whatever their letter case, spaces, hyphens and underscores. A text file's header
    is its first line that has them all, and sets the separator. Its cells stay text, without the
    spaces around them, and its blank rows are skipped. Any of `numbers` that the table has are
    read too, as numbers.
    """
    source = Path(path).expanduser()
    if len(set(map(_simplified, wanted := [*columns, *numbers]))) != len(wanted):
        raise ValueError(f"the columns to read must differ, got {abridge(wanted)}")
    try:
        if source.suffix.lower() in _PARQUET_SUFFIXES:
            table, unit = _read_parquet(source, columns, numbers), "row"
        else:
            with source.open(encoding=encoding) as file:
                table, unit = _read_text(file, columns, numbers), "line"
                _warn_of_rounding(table[list(columns)], path)
        _check_filled(table, unit)
        for name in table.columns[len(columns) :]:
            table[name] = _as_numbers(table[name], unit)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text: save it as CSV UTF-8, or name its encoding, such as "
            "cp1252 or utf-16"
        ) from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error
    return table.reset_index(drop=True)


def _read_parquet(path: Path, columns: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    import pyarrow.parquet  # Slow to import, and only its schema is needed here.

    with path.open("rb") as file:
        schema = pyarrow.parquet.read_schema(file)
        # pandas saves an index of evenly spaced integers as a description, not as a column.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = [
            str(index["name"]) for index in indexes if isinstance(index, dict) and index["name"]
        ]
        names = schema.names + ranges
        columns = [*columns, *_present(optional, names)]
        chosen = [names[position] for position in _locate(columns, names)]
        stored = [name for name in chosen if name in schema.names]
        table = pd.read_parquet(file, columns=stored, dtype_backend="numpy_nullable")
    table = table.reset_index(drop=all(name in table for name in chosen))[chosen]
    return table.set_axis(list(columns), axis="columns").set_axis(table.index + 1)


def _read_text(file: TextIO, columns: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    header = _read_header(file, columns)
    columns = [*columns, *_present(optional, header.cells)]
    positions = _locate(columns, header.cells)
    # The spare column catches a name that an unquoted separator has split.
    spare = len(header.cells)
    chunks = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            for chunk in pd.read_csv(
                file,
                sep=header.separator,
                names=range(spare + 1),
                index_col=False,
                dtype=str,
                na_filter=False,  # "NA" and "null" are names.
                skip_blank_lines=False,  # So that rows count lines.
                skipinitialspace=True,
                chunksize=_CHUNK_ROWS,
            ):
                chunk.index += header.line + 1
                chunks.append(_data_rows(chunk, header, positions))
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(
                f"below the header, a quote is never closed or a row has more than {spare} cells; "
                f"put names that contain {header.separator!r} in quotes ({str(error).strip()})"
            ) from error
    return pd.concat(chunks).set_axis(list(columns), axis="columns")


def _read_header(file: TextIO, columns: Sequence[str]) -> _Header:
    """Consume lines up to the header."""
    wanted = set(map(_simplified, columns))
    candidates = []
    for number, line in enumerate(itertools.islice(file, MAX_LINES_ABOVE_HEADER + 1), start=1):
        for separator in _SEPARATORS:
            text = line.removeprefix("\ufeff")
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            found = len(wanted & set(map(_simplified, cells)))
            if found == len(wanted):
                return _Header(number, separator, cells)
            candidates.append((found, len(cells), cells))
    _, _, likeliest = max(candidates, key=lambda candidate: candidate[:2], default=(0, 0, []))
    if not "".join(likeliest).strip():
        raise ValueError("the file is empty")
    raise ValueError(
        f"no header has the columns {abridge(columns)}; the closest line has "
        f"{abridge([cell[:40] for cell in likeliest])}. Name the columns to use, or add a header"
    )


def _locate(columns: Sequence[str], header: Sequence[str]) -> list[int]:
    names = [_simplified(cell) for cell in header]
    for column in columns:
        if (count := names.count(_simplified(column))) != 1:
            raise ValueError(f"{count or 'no'} columns are named {column!r} in {abridge(header)}")
    return [names.index(_simplified(column)) for column in columns]


def _present(columns: Sequence[str], header: Sequence[str]) -> list[str]:
    return [column for column in columns if _simplified(column) in map(_simplified, header)]


def _simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _data_rows(chunk: pd.DataFrame, header: _Header, positions: list[int]) -> pd.DataFrame:
    """The wanted cells, without blank rows or the repeated headers of joined files."""
    # Separators that trail the header make no room for more cells.
    width = max(at for at, cell in enumerate(header.cells, start=1) if cell.strip())
    overflowing = chunk.index[(_stripped(chunk.iloc[:, width:]) != "").any(axis="columns")]
    if len(overflowing):
        raise ValueError(
            f"line {abridge(overflowing.tolist())} has more cells than the header; "
            f"put names that contain {header.separator!r} in quotes"
        )
    cells = _stripped(chunk[positions])
    for position in positions:
        broken = cells[position][cells[position].str.contains("\n", regex=False)]
        runaway = broken.index[broken.str.contains(header.separator, regex=False)]
        if len(runaway):
            raise ValueError(
                f"the id on line {runaway[0]} seems to take in the rows below it: close its quote, "
                "or remove the line break"
            )
    without_ids = _stripped(chunk[(cells == "").all(axis="columns")])
    blank = without_ids.index[(without_ids == "").all(axis="columns")]
    repeated = cells
    for position in positions:
        # Each joined file may bring a BOM, which also hides the quotes around its first cell.
        names = repeated[position].str.strip('\ufeff"').str.lower()
        repeated = repeated[names == header.cells[position].strip().lower()]
    return cells.drop(blank.union(repeated.index))


def _stripped(cells: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: column.str.strip() for name, column in cells.items()})


def _warn_of_rounding(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    for name, column in table.items():
        rounded = column[column.str.fullmatch(_ROUNDED_NUMBER)]
        if len(rounded):
            warnings.warn(
                f"{path}: the {name} {rounded.iloc[0]!r} on line {rounded.index[0]} looks like a "
                "long number that a spreadsheet rounded, which merges ids; save it as text",
                stacklevel=3,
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


def _check_filled(table: pd.DataFrame, unit: str) -> None:
    for name, column in table.items():
        missing = table.index[column.isna() | column.isin([""])]
        if len(missing):
            raise ValueError(
                f"no {name} on {unit} {abridge(missing.tolist())}; fill in or remove those rows"
            )
