"""The conventions for arguments, and their checks, shared by the kernels and the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxkernels._ops.expansion import Expression
from boxkernels._ops.options import LARGEST, check_amount
from boxkernels.query import Box

Temperature = float | Tensor

DEFAULT_INTERSECTION_TEMP = 0.02
DEFAULT_VOLUME_TEMP = 1.0

BOX_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def split_query(query: Tensor | Box) -> tuple[tuple[Tensor, ...], Expression]:
    """A query's leaves and its expression over them."""
    if isinstance(query, Tensor):
        return (query,), (0,)
    if isinstance(query, Box):
        return query.leaves, query.expression
    raise TypeError(f"query must be a tensor [..., 2, D] or a Box, got {type(query).__name__}")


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


def check_temperature(name: str, temperature: Temperature, boxes: Tensor) -> None:
    """Check what can be checked without reading a tensor, which would stall a GPU."""
    if isinstance(temperature, Tensor):
        if temperature.dtype not in BOX_DTYPES or temperature.layout != torch.strided:
            raise TypeError(f"{name} must be a dense floating-point tensor or a float")
        if temperature.dim() != 0 and temperature.shape != boxes.shape[-1:]:
            raise ValueError(
                f"{name} must have shape [] or [{boxes.shape[-1]}], got {list(temperature.shape)}"
            )
        # As elsewhere in PyTorch, a scalar on the CPU goes with any device.
        if temperature.device != boxes.device and not (
            temperature.is_cpu and temperature.dim() == 0
        ):
            raise ValueError(
                f"{name} is on {temperature.device} but the boxes are on {boxes.device}"
            )
    else:
        check_amount(name, temperature)


def check_temperature_values(name: str, temperature: Temperature, boxes: Tensor) -> None:
    """Also read a tensor on the CPU, as the kernels do."""
    check_temperature(name, temperature, boxes)
    if not isinstance(temperature, Tensor) or torch.compiler.is_compiling():
        return
    if temperature.is_cpu and not ((temperature >= 0) & (temperature.double() <= LARGEST)).all():
        raise ValueError(f"{name} must be finite and not negative")


def check_temperatures(tau: Temperature, nu: Temperature, boxes: Tensor) -> bool:
    """Check both, and return whether both are plain numbers."""
    if type(tau) is float and type(nu) is float and 0 <= tau <= LARGEST and 0 <= nu <= LARGEST:
        return True
    check_temperature("intersection_temp", tau, boxes)
    check_temperature("volume_temp", nu, boxes)
    return not (isinstance(tau, Tensor) or isinstance(nu, Tensor))


def check_operands(
    boxes: Sequence[Tensor], expression: Sequence[int], tau: Temperature, nu: Temperature
) -> None:
    """Check an item, the leaves of a query on it, if any, and the temperatures."""
    check_pairs(boxes[1:], boxes[0])
    check_temperatures(tau, nu, boxes[0])
    if max([-1, *expression]) != len(boxes) - 2:
        raise ValueError("expression does not match the boxes")


def check_members(boxes: Tensor, dim: int, mask: Tensor | None) -> int:
    """Check the arguments of `intersect`, and return `dim` counted from the front."""
    check_boxes("boxes", boxes)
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
