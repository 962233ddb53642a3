"""Read columns from a Parquet file, or from a folder of them."""

from pathlib import Path

import pandas as pd
import pyarrow
from pyarrow import dataset

from boxkernels.data._headers import Wanted

_WHOLE_GROUP = 2**24  # Rows. Smaller batches would each carry their whole group's text.


def read_parquet(path: Path, wanted: Wanted) -> pd.DataFrame:
    """Its index counts rows from 1."""
    path.stat()  # For the operating system's own error, which Arrow rewords.
    files, ranges = dataset.dataset(path, partitioning="hive"), {}
    if not files.files:
        raise ValueError("the folder has no Parquet files")
    if path.is_dir():
        # Arrow would read a folder named item=007 as the number 7.
        keys = dataset.get_partition_keys(next(files.get_fragments()).partition_expression)
        as_text = pyarrow.schema([(name, pyarrow.string()) for name in keys])
        files = dataset.dataset(path, partitioning=dataset.partitioning(as_text, flavor="hive"))
    else:
        # pandas saves an index of evenly spaced integers as a description, not as a column.
        for index in (files.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *files.schema.names):
                ranges[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    names = [*files.schema.names, *ranges]
    chosen = {column: names[at] for column, at in wanted.locate(names).items()}
    stored = files.to_table(
        [name for name in chosen.values() if name not in ranges], batch_size=_WHOLE_GROUP
    )
    table: pd.DataFrame = stored.to_pandas(ignore_metadata=True, split_blocks=True)
    table = table.assign(**ranges)[list(chosen.values())].set_axis(list(chosen), axis="columns")
    return table.set_axis(table.index + 1)
