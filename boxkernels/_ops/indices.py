"""Check tensors of row numbers. The kernels trust them."""

import torch
from torch import Tensor

_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_index_tensor(name: str, indices: Tensor, table: Tensor) -> None:
    if not isinstance(indices, Tensor) or indices.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor of integers, got {type(indices).__name__}")
    if indices.dtype not in _INDEX_DTYPES:
        raise TypeError(f"{name} must be a tensor of integers, got {indices.dtype}")
    if indices.device != table.device:
        raise ValueError(f"{name} is on {indices.device} but the boxes are on {table.device}")


def check_index_range(name: str, indices: Tensor, rows: int, least: int = 0) -> None:
    """Raise IndexError for the first index outside [least, rows). On a GPU this synchronises."""
    if indices.numel() == 0:
        return
    lowest, highest = indices.aminmax()
    if int(lowest) >= least and int(highest) < rows:
        return
    position = ((indices.long() < least) | (indices.long() >= rows)).nonzero()[0].tolist()
    raise IndexError(
        f"{name}{position} is {int(indices[tuple(position)])}, out of range for {rows:,} boxes"
    )


def check_weights(weights: Tensor, rows: Tensor) -> None:
    if not isinstance(weights, Tensor) or weights.is_complex():
        raise TypeError("weights must be a tensor of real numbers")
    if weights.shape != rows.shape:
        raise ValueError(f"weights must have shape {list(rows.shape)}, got {list(weights.shape)}")
    if weights.device != rows.device:
        raise ValueError(f"weights is on {weights.device} but the boxes are on {rows.device}")


def check_loss_rows(
    table: Tensor, queries: Tensor, positives: Tensor, negatives: Tensor, weights: Tensor | None
) -> None:
    """Check all but the range of a sampled loss's indices."""
    for name, indices in (("queries", queries), ("positives", positives), ("negatives", negatives)):
        check_index_tensor(name, indices, table)
    if queries.dim() != 1:
        raise ValueError(f"queries must have shape [B], got {list(queries.shape)}")
    rows = queries.shape[0]
    if positives.shape != queries.shape:
        raise ValueError(f"positives must have shape [{rows}], got {list(positives.shape)}")
    if negatives.dim() != 2 or negatives.shape[0] != rows:
        raise ValueError(f"negatives must have shape [{rows}, K], got {list(negatives.shape)}")
    if weights is not None:
        check_weights(weights, queries)


def sparse_rows(indices: Tensor, rows: Tensor, shape: torch.Size) -> Tensor:
    """The gradient of a table of `shape`, from that of each of its looked-up `rows`."""
    positions, values = indices.reshape(1, -1).long(), rows.reshape(indices.numel(), *shape[1:])
    return torch.sparse_coo_tensor(positions, values, shape, check_invariants=False)
