"""Check tensors of boxes, for the kernels and the reference alike."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

BOX_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def result_dtype(boxes: Sequence[Tensor]) -> torch.dtype:
    """float64 if any of the boxes is, otherwise float32."""
    for box in boxes:
        if box.dtype == torch.float64:
            return torch.float64
    return torch.float32


def check_boxes(name: str, boxes: Tensor) -> None:
    if not isinstance(boxes, Tensor):
        raise TypeError(f"{name} must be a tensor [..., 2, D], got {type(boxes).__name__}")
    if boxes.dtype not in BOX_DTYPES:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {boxes.dtype}")
    if boxes.layout != torch.strided or boxes.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    if boxes.dim() < 2 or boxes.shape[-2] != 2:
        raise ValueError(
            f"{name} must have shape [..., 2, D] (lower corner, upper corner), "
            f"got {list(boxes.shape)}"
        )


def check_alike(name: str, boxes: Tensor, other_name: str, other: Tensor) -> None:
    """Check that two tensors of boxes lie in the same space, on the same device."""
    if boxes.shape[-1] != other.shape[-1]:
        raise ValueError(
            f"{name} has D = {boxes.shape[-1]} but {other_name} has D = {other.shape[-1]}"
        )
    if boxes.device != other.device:
        raise ValueError(f"{name} is on {boxes.device} but {other_name} is on {other.device}")


def check_pairs(leaves: Sequence[Tensor], item: Tensor) -> tuple[int, ...]:
    """Check a query's leaves against the item, and return the shape of their scores."""
    check_boxes("item", item)
    for leaf in leaves:
        check_boxes("query", leaf)
        check_alike("query", leaf, "item", item)
    return batch_shape([item.shape, *[leaf.shape for leaf in leaves]])


def batch_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Broadcast the leading axes of the item's shape, which comes first, and the leaves'."""
    batch = [1] * (max([len(shape) for shape in shapes]) - 2)
    for shape in shapes:
        for axis in range(2 - len(shape), 0):
            size = shape[axis - 2]
            if batch[axis] == 1:
                batch[axis] = size
            elif size != 1 and size != batch[axis]:
                queries = " and ".join([str(list(leaf)) for leaf in shapes[1:]])
                raise ValueError(
                    f"the leading dimensions of query {queries} and item {list(shapes[0])} "
                    "do not broadcast; for all pairs, use query[:, None] and item[None]"
                )
    return tuple(batch)


def broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size == 1 or size == full for size, full in sizes)


def check_members(boxes: Tensor, dim: int, mask: Tensor | None) -> int:
    """Check the arguments of `intersect`, and return `dim` counted from the front."""
    check_boxes("boxes", boxes)
    if not isinstance(dim, numbers.Integral):
        raise TypeError(
            f"dim must be an integer, got {type(dim).__name__}; "
            "to intersect a with b, write intersect(torch.stack([a, b]), 0)"
        )
    if not -boxes.dim() <= dim < boxes.dim() or dim % boxes.dim() >= boxes.dim() - 2:
        raise ValueError(
            f"dim must be a leading axis of boxes {list(boxes.shape)}, not one of the last two; "
            f"got {dim}"
        )
    if mask is not None:
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            raise TypeError("mask must be a boolean tensor")
        leading = boxes.shape[:-2]
        if not broadcasts_to(mask.shape, leading):
            raise ValueError(f"mask {list(mask.shape)} does not broadcast to {list(leading)}")
        if mask.device != boxes.device:
            raise ValueError(f"mask is on {mask.device} but boxes is on {boxes.device}")
    return dim % boxes.dim()


def neutral_where_masked(boxes: Tensor, mask: Tensor | None) -> Tensor:
    """Replace the boxes whose mask is False by [-inf, inf], which intersects to no effect."""
    if mask is None:
        return boxes
    everything = (torch.arange(2, dtype=boxes.dtype, device=boxes.device) - 0.5) * torch.inf
    return torch.where(mask[..., None, None], boxes, everything[:, None])


def check_table(name: str, table: Tensor) -> None:
    check_boxes(name, table)
    if table.dim() != 3:
        raise ValueError(f"{name} must have shape [N, 2, D], got {list(table.shape)}")


def check_tables(query_table: Tensor, item_table: Tensor) -> None:
    check_table("query_table", query_table)
    check_table("item_table", item_table)
    check_alike("query_table", query_table, "item_table", item_table)
