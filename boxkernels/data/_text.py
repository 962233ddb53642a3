"""Read columns from delimited text. pandas parses it, from the header on."""

import contextlib
import csv
import gzip
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from boxkernels.data._headers import Wanted, simplified
from boxkernels.recommender.base.ids import abridge

MAX_LINES_ABOVE_HEADER = 50

_SEPARATORS = ",;\t|"
_CHUNK_ROWS = 2**20


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_text(path: Path, wanted: Wanted, encoding: str) -> pd.DataFrame:
    """Its index counts lines from 1."""
    with _opened(path, encoding) as file, warnings.catch_warnings():
        header = _read_header(file, wanted.required)
        positions = wanted.locate(header.cells)
        # One more column catches a name that an unquoted separator has split. Of any column that
        # is not wanted, the first byte is enough to tell whether it is blank.
        types: dict[Any, Any] = dict.fromkeys(range(len(header.cells) + 1), "S1")
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            chunks = pd.read_csv(
                file,
                sep=header.separator,
                names=list(types),
                index_col=False,
                dtype=types | dict.fromkeys(positions.values(), str),
                na_filter=False,  # "NA" and "null" are names.
                skip_blank_lines=False,  # So that rows count lines.
                skipinitialspace=True,
                chunksize=_CHUNK_ROWS,
            )
            table = pd.concat(_data_rows(chunk, header, [*positions.values()]) for chunk in chunks)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(
                f"below the header, a quote is never closed or a row has more than "
                f"{len(header.cells)} cells; put names that contain {header.separator!r} in quotes "
                f"({str(error).strip()})"
            ) from error
    return table.set_axis(list(positions), axis="columns")


@contextlib.contextmanager
def _opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding=encoding) as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden file for each real one.
        files = [Path(entry.filename) for entry in archive.infolist() if not entry.is_dir()]
        names = [file.as_posix() for file in files if not file.name.startswith(".")]
        if len(names) != 1:
            raise ValueError(f"a zip must hold one table, not {abridge(names) or 'none'}; unzip it")
        with zipfile.Path(archive, names[0]).open(encoding=encoding) as file:
            yield file


def _read_header(file: IO[str], columns: Sequence[str]) -> _Header:
    """Consume lines up to the header."""
    wanted = set(map(simplified, columns))
    candidates = []
    for number, line in enumerate(itertools.islice(file, MAX_LINES_ABOVE_HEADER + 1), start=1):
        for separator in _SEPARATORS:
            text = line.removeprefix("\ufeff")
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            found = len(wanted & set(map(simplified, cells)))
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


def _data_rows(chunk: pd.DataFrame, header: _Header, positions: list[int]) -> pd.DataFrame:
    """The wanted cells, without blank rows or the repeated headers of joined files."""
    chunk.index += header.line + 1
    others = (at for at in range(chunk.shape[1]) if at not in positions)
    filled = {at: chunk[at].to_numpy() != b"" for at in others}
    # Separators that trail the header make no room for more cells.
    width = max(at for at, cell in enumerate(header.cells, start=1) if cell.strip())
    overflowing = chunk.index[np.any([filled[at] for at in filled if at >= width], axis=0)]
    if len(overflowing):
        raise ValueError(
            f"line {abridge(overflowing.tolist())} has more cells than the header; "
            f"put names that contain {header.separator!r} in quotes"
        )
    cells, empty, repeats = zip(*(_cleaned(chunk[at], header, at) for at in positions), strict=True)
    skipped = (np.all(empty, axis=0) & ~np.any([*filled.values()], axis=0)) | np.all(
        repeats, axis=0
    )
    table: pd.DataFrame = pd.concat(cells, axis="columns")
    return table[~skipped] if skipped.any() else table


def _cleaned(
    column: "pd.Series[str]", header: _Header, position: int
) -> tuple["pd.Series[str]", np.ndarray, np.ndarray]:
    """The cells without their spaces, which of them are empty, and which repeat the header."""
    distinct = pd.Series(column.unique(), dtype=column.dtype)  # Far fewer to look at than the rows.
    texts = distinct.str.strip()

    def rows(marked: "pd.Series[bool]") -> np.ndarray:
        found = distinct[marked.index[marked]]
        return column.isin(found).to_numpy() if len(found) else np.zeros(len(column), bool)

    broken = texts[texts.str.contains("\n", regex=False)]
    if (runaway := rows(broken.str.contains(header.separator, regex=False))).any():
        raise ValueError(
            f"the id on line {column.index[runaway][0]} seems to take in the rows below it: close "
            "its quote, or remove the line break"
        )
    # Each joined file may bring a BOM, which also hides the quotes around its first cell.
    name = header.cells[position].strip().lower()
    is_header = texts.str.strip('\ufeff"').str.lower() == name
    cells = column if texts.equals(distinct) else column.str.strip()
    return cells, rows(texts == ""), rows(is_header)
