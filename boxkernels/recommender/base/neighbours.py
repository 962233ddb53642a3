"""Each item's nearest neighbours, from the ratings."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from boxkernels.recommender.base.item_sets import split_rows
from boxkernels.recommender.settings import Similarity

_BLOCK_CELLS = 2**21

# A walk's ends are discounted by these powers of their ratings, which keeps popular items likely.
_START_POWER, _END_POWER = 0.8, 0.1
# This much of what chance would give is taken off, or on dense data all walks would end alike.
_CHANCE_SHARE = 0.9
# A walk goes on to about this many of a user's items, since their number costs its square.
_MOST_STEPS = 500

# For a block of items: a matrix with an entry for each item that shares a user with them, and what
# breaks ties between those entries.
_Measure = Callable[[slice], tuple[csr_array, NDArray[np.int64] | int]]


def nearest_neighbours(ratings: csr_array, similarity: Similarity, count: int) -> csr_array:
    """`[items, items]`. A row holds the item itself at 1, then up to `count` others above 0, the
    most similar first. Its columns are therefore not sorted, and must stay so."""
    items = ratings.shape[1]
    measure = {"walk": _walk, "cosine": _cosine, "pearson": _pearson}[similarity](ratings)

    def nearest(rows: slice) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
        block, support = measure(rows)
        own = np.arange(rows.start, rows.stop)
        values = block.data.clip(0, 1).astype(np.float32)
        values[block.indices == np.repeat(own, np.diff(block.indptr))] = 0
        # Positive floats order as their bits do.
        keys = -(values.view(np.int32).astype(np.int64) << 32 | support)
        chosen = []
        for start, end in itertools.pairwise(block.indptr.tolist()):
            row, limit = keys[start:end], -(1 << 32)
            if end - start > count:
                limit = min(limit, np.partition(row, count)[count])
            entries = start + np.flatnonzero(row <= limit)
            chosen.append(entries[np.lexsort((block.indices[entries], keys[entries]))[:count]])
        sizes, entries = np.array([len(entries) for entries in chosen]), np.concatenate(chosen)
        firsts = sizes.cumsum() - sizes
        return (
            sizes + 1,
            np.insert(block.indices[entries].astype(np.int64), firsts, own),
            np.insert(values[entries], firsts, 1),
        )

    sizes = np.diff(ratings.indptr)
    reach = (with_values(ratings, np.ones(ratings.nnz, np.float32)).T @ sizes).clip(max=items)
    # scipy's products release the GIL.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        blocks = list(pool.map(nearest, split_rows(reach + 16, _BLOCK_CELLS)))
    sizes, neighbours, values = map(np.concatenate, zip(*blocks, strict=True))
    starts = np.append(0, sizes.cumsum())
    if similarity == "walk" and len(values) > items:
        # Any one walk is unlikely. On this scale, a typical item's nearest neighbour is at 1/2.
        values /= values + values[starts[:-1][sizes > 1] + 1].mean()
        values[starts[:-1]] = 1
    return csr_array((values, neighbours, starts), (items, items))


def _walk(ratings: csr_array) -> _Measure:
    """How much more often than by chance a step from the item to one of its users, and on to one of
    their items, ends at the other. Cosine would put one user's rare items above all else."""
    ratings = with_values(ratings, ratings.data / max(ratings.data.max(), 1e-30))
    totals = np.bincount(ratings.indices, ratings.data, ratings.shape[1]).clip(min=1e-30)
    sizes = np.diff(ratings.indptr)
    onward = ratings.copy()
    if sizes.max() > _MOST_STEPS:
        draws = np.random.default_rng(0).random(ratings.nnz, np.float32)
        onward.data[draws * np.repeat(sizes.astype(np.float32), sizes) > _MOST_STEPS] = 0
        onward.eliminate_zeros()
    onward.data /= np.repeat(onward.sum(axis=1).clip(min=1e-30), np.diff(onward.indptr))
    by_item = ratings.T.tocsr()
    chance, ends = (
        (_CHANCE_SHARE * totals / totals.sum()).astype(np.float32),
        (totals**-_END_POWER).astype(np.float32),
    )
    totals = totals.astype(np.float32)

    def measure(items: slice) -> tuple[csr_array, int]:
        block = by_item[items] @ onward
        counts = np.diff(block.indptr)
        block.data -= np.repeat(totals[items], counts) * chance[block.indices]
        block.data *= np.repeat(totals[items] ** -_START_POWER, counts) * ends[block.indices]
        return block, 0

    return measure


def _cosine(ratings: csr_array) -> _Measure:
    """Of the raw rating columns."""
    ratings = ratings.astype(np.float64)
    norms = np.sqrt(np.bincount(ratings.indices, ratings.data**2))
    units = with_values(ratings, ratings.data / norms[ratings.indices].clip(min=1e-300))
    by_item = units.T.tocsr()

    return lambda items: (by_item[items] @ units, 0)


def _pearson(ratings: csr_array) -> _Measure:
    """Over the users who rated both items. It often ties at 1, and then more such users win."""
    ratings = ratings.astype(np.float64)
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
