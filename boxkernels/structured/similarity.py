"""Each item's nearest neighbours, from the ratings."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

Similarity = Literal["cosine", "pearson"]

_BLOCK_CELLS = 2**21

# For a block of items: a matrix with an entry for each item that shares a user with them, and what
# breaks ties between those entries.
_Measure = Callable[[slice], tuple[csr_array, NDArray[np.int64]]]


def nearest_neighbours(ratings: csr_array, similarity: Similarity, count: int) -> csr_array:
    """`[items, items]`. A row holds the item itself at 1, then up to `count` others above 0, the
    most similar first. Its columns are therefore not sorted, and must stay so."""
    items = ratings.shape[1]
    measure = {"cosine": _cosine, "pearson": _pearson}[similarity](ratings.astype(np.float64))
    height = max(_BLOCK_CELLS // items, 1)

    def rows_from(first: int) -> list[tuple[NDArray[np.int32], NDArray[np.float32]]]:
        block, support = measure(slice(first, first + height))
        values = block.data.clip(0, 1).astype(np.float32)
        # Positive floats order as their bits do.
        keys = -(values.view(np.int32).astype(np.int64) << 32 | support)
        rows = []
        for item, (start, end) in enumerate(
            zip(block.indptr, block.indptr[1:], strict=False), first
        ):
            entries = start + np.flatnonzero(
                (values[start:end] > 0) & (block.indices[start:end] != item)
            )
            if len(entries) > count:
                entries = entries[keys[entries] <= np.partition(keys[entries], count)[count]]
            best = entries[np.lexsort((block.indices[entries], keys[entries]))[:count]]
            rows.append(
                (
                    np.append(item, block.indices[best]).astype(np.int32),
                    np.append(np.float32(1), values[best]),
                )
            )
        return rows

    # scipy's products release the GIL.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        rows = [row for block in pool.map(rows_from, range(0, items, height)) for row in block]
    neighbours, values = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, neighbours)])
    return csr_array((np.concatenate(values), np.concatenate(neighbours), starts), (items, items))


def _cosine(ratings: csr_array) -> _Measure:
    """Of the raw rating columns."""
    norms = np.sqrt(np.bincount(ratings.indices, ratings.data**2))
    units = with_values(ratings, ratings.data / norms[ratings.indices].clip(min=1e-300))
    by_item = units.T.tocsr()

    def measure(items: slice) -> tuple[csr_array, NDArray[np.int64]]:
        block = by_item[items] @ units
        return block, np.zeros(block.nnz, np.int64)

    return measure


def _pearson(ratings: csr_array) -> _Measure:
    """Over the users who rated both items. It often ties at 1, and then more such users win."""
    # With no zeros, all six products have the same entries in the same order.
    tops = ratings.max(axis=0).toarray().ravel()
    shifted = ratings.data + np.where(tops > 0, tops, 1)[ratings.indices]
    powers = [with_values(ratings, shifted**power) for power in range(3)]
    by_item = [matrix.T.tocsr() for matrix in powers]

    def measure(items: slice) -> tuple[csr_array, NDArray[np.int64]]:
        own = [matrix[items] for matrix in by_item]
        block = own[0] @ powers[0]
        users = block.data
        x, xx, y, yy, xy = (
            (own[i] @ powers[j]).data for i, j in ((1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
        )
        x_spread, y_spread = users * xx - x * x, users * yy - y * y
        varies = (x_spread > 1e-12 * users * xx) & (y_spread > 1e-12 * users * yy)
        block.data = (users * xy - x * y) / np.sqrt(np.where(varies, x_spread * y_spread, np.inf))
        return block, users.astype(np.int64)

    return measure


def with_values(matrix: csr_array, values: NDArray[np.floating]) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
