"""The sampled losses as torch operators, with a loss for each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxkernels import reference
from boxkernels._ops import extension
from boxkernels._ops.arguments import Temperature, check_tables, check_temperatures, result_dtype
from boxkernels._ops.broadcast import temperature_gradient
from boxkernels._ops.higher_order import differentiable_gradients
from boxkernels._ops.indices import check_index_range, check_loss_rows, sparse_rows
from boxkernels._ops.operators import as_tensor
from boxkernels._ops.precision import cast, precision_for
from boxkernels._ops.registration import Kernel, register
from boxkernels._ops.route import is_direct


class Inputs(NamedTuple):
    """The operators' arguments. The first four are differentiable. Only `direct_losses` takes
    numbers in place of tensors."""

    query_table: Tensor
    item_table: Tensor
    tau: Temperature
    nu: Temperature
    queries: Tensor  # [B]
    candidates: Tensor  # [B, 1 + K]: the positive, then the negatives
    negative_weight: Tensor | float  # on the CPU; a float would be compiled afresh for every value
    gumbel_shift: bool
    softmax: bool
    sparse: bool

    @property
    def dtype(self) -> torch.dtype:
        return result_dtype([self.query_table, self.item_table])

    def as_tensors(self) -> "Inputs":
        tau, nu, weight = map(as_tensor, (self.tau, self.nu, self.negative_weight))
        return self._replace(tau=tau, nu=nu, negative_weight=weight)

    def rows_used(self, table: int) -> Tensor:
        """The rows of table 0 or 1, flat and in range even if they went unchecked. It is a copy: a
        sparse gradient outlives the batch, whose tensors the caller may refill."""
        indices = (self.queries, self.candidates)[table]
        return indices.flatten().long().clamp(0, len(self[:2][table]) - 1)

    def gradient_shapes(self) -> list[tuple[int, ...]]:
        """A sparse gradient has a row for each index."""
        shapes: list[tuple[int, ...]] = [getattr(value, "shape", ()) for value in self[:4]]
        if self.sparse:
            box = self.item_table.shape[1:]
            shapes[:2] = (*self.queries.shape, *box), (*self.candidates.shape, *box)
        return shapes


_INPUTS = (
    "Tensor query_table, Tensor item_table, Tensor tau, Tensor nu, Tensor queries, "
    "Tensor candidates, Tensor negative_weight, bool gumbel_shift, bool softmax, bool sparse"
)


def _check(inputs: Inputs) -> None:
    query_table, item_table, tau, nu, queries, candidates, *_ = inputs
    check_tables(query_table, item_table)
    check_temperatures(tau, nu, item_table)
    check_loss_rows(item_table, queries, queries, candidates, None)
    if candidates.shape[1] == 0:
        raise ValueError("candidates must begin with the positives")


def _check_ranges(inputs: Inputs, *, again: bool = False) -> None:
    query_table, item_table, _, _, queries, candidates, *_ = inputs
    # A graph being captured cannot read them, and a backward pass should not wait to. The CUDA
    # kernel turns the row of a bad index into NaN.
    unread = queries.is_cuda and (again or torch.cuda.is_current_stream_capturing())
    if unread and len(query_table) * len(item_table):
        return
    check_index_range("queries", queries, len(query_table))
    try:
        check_index_range("candidates", candidates, len(item_table))
    except IndexError:
        check_index_range("positives", candidates[:, 0], len(item_table))
        check_index_range("negatives", candidates[:, 1:], len(item_table))


def _launch(
    inputs: Inputs,
    slopes: Tensor,
    losses: Tensor | None = None,
    upstream: Tensor | None = None,
    sinks: Sequence[Tensor | None] = (None, None, None),
) -> None:
    extension.kernels(slopes).sampled_loss(
        int(inputs.softmax), float(inputs.negative_weight), inputs.query_table, inputs.item_table,
        inputs.queries.long().contiguous(), inputs.candidates.long().contiguous(),
        inputs.tau, inputs.nu, inputs.gumbel_shift, losses, slopes, upstream,
        sinks[0], sinks[1], inputs.sparse, sinks[2],
    )  # fmt: skip


def _allocate(inputs: Inputs, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    shape = inputs.candidates.shape
    slopes = inputs.item_table.new_empty(shape, dtype=dtype)
    return slopes.new_empty(shape[0]), slopes


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    inputs = Inputs(*arguments)
    _check(inputs)
    return _losses_and_slopes(inputs)


def _losses_and_slopes(inputs: Inputs) -> tuple[Tensor, Tensor]:
    _check_ranges(inputs)
    dtype = inputs.dtype
    losses, slopes = _allocate(inputs, precision_for(dtype, inputs.tau, inputs.nu))
    _launch(inputs, slopes, losses)
    return losses.to(dtype), slopes.to(dtype)


def _fake_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    inputs = Inputs(*arguments)
    return _allocate(inputs, inputs.dtype)


def _backward(
    upstream: Tensor, slopes: Tensor, needed: list[bool], *arguments: Any
) -> list[Tensor]:
    inputs = Inputs(*arguments)
    _check(inputs)
    expected = inputs.queries.shape, inputs.candidates.shape, inputs.queries.device
    if (
        upstream.shape,
        slopes.shape,
        slopes.device,
    ) != expected or upstream.device != slopes.device:
        raise ValueError("sampled_loss_backward was not given the results of sampled_loss")
    return _gradients(upstream, slopes, needed, inputs)


def _gradients(
    upstream: Tensor, slopes: Tensor, needed: list[bool], inputs: Inputs
) -> list[Tensor]:
    _check_ranges(inputs, again=True)
    precision = precision_for(inputs.dtype, inputs.tau, inputs.nu)
    slopes, upstream = slopes.to(precision).contiguous(), upstream.to(precision).contiguous()

    # The CUDA kernel leaves adding up a dense gradient to torch.
    by_index = inputs.sparse or extension.kernels(slopes) is not extension.cpu
    launched = inputs._replace(sparse=by_index)
    allocate = slopes.new_empty if by_index else slopes.new_zeros
    shapes = launched.gradient_shapes()
    tables = [allocate(shapes[i]) if needed[i] else None for i in (0, 1)]
    by_dimension = slopes.new_zeros(inputs.item_table.shape[1:]) if any(needed[2:]) else None
    _launch(launched, slopes, upstream=upstream, sinks=[*tables, by_dimension])
    for i, rows in enumerate(tables):
        if rows is not None and by_index and not inputs.sparse:
            indices = inputs.rows_used(i)
            tables[i] = rows.new_zeros(inputs[:2][i].shape).index_add_(
                0, indices, rows.flatten(0, -3)
            )

    gradients = [
        cast(tables[0], inputs.query_table.dtype),
        cast(tables[1], inputs.item_table.dtype),
    ]
    if by_dimension is not None:
        gradients += map(temperature_gradient, (inputs.tau, inputs.nu), by_dimension, needed[2:])
    return [gradient for gradient in gradients if gradient is not None]


def _fake_backward(
    upstream: Tensor, slopes: Tensor, needed: list[bool], *arguments: Any
) -> list[Tensor]:
    shapes = Inputs(*arguments).gradient_shapes()
    return [arguments[i].new_empty(shapes[i]) for i in range(4) if needed[i]]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[7:]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], *inputs[:7])


def _differentiate(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    slopes, *tensors = ctx.saved_tensors
    inputs = Inputs._make([*tensors, *ctx.options])
    return *_any_gradients(upstream, slopes, list(ctx.needs_input_grad[:4]), inputs), *[None] * 6


def _any_gradients(
    upstream: Tensor, slopes: Tensor, needed: list[bool], inputs: Inputs, direct: bool = False
) -> list[Tensor | None]:
    """One for each of the first four inputs, in whichever way autograd's state calls for."""
    if torch.is_grad_enabled():
        return differentiable_gradients(
            lambda *varied: reference_losses(Inputs._make(varied + inputs[4:])),
            inputs[:4],
            upstream,
            needed,
        )

    operator = torch.ops.boxkernels.sampled_loss_backward
    found = iter(
        _gradients(upstream, slopes, needed, inputs)
        if direct
        else operator(upstream, slopes, needed, *inputs.as_tensors())
    )
    gradients = [next(found) if is_needed else None for is_needed in needed]
    for i, rows in enumerate(gradients[:2]):
        if inputs.sparse and rows is not None:
            gradients[i] = sparse_rows(inputs.rows_used(i), rows, inputs[:2][i].shape)
    return gradients


class _Direct(torch.autograd.Function):
    """Past torch's dispatcher, which costs more than a small batch's arithmetic."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs = Inputs(*arguments)
        losses, slopes = _losses_and_slopes(inputs)
        ctx.numbers, ctx.options = arguments[2:4], arguments[6:]
        ctx.save_for_backward(slopes, *arguments[:2], *arguments[4:6])
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        slopes, *tensors = ctx.saved_tensors
        inputs = Inputs._make([*tensors[:2], *ctx.numbers, *tensors[2:], *ctx.options])
        direct = is_direct((upstream, *tensors)) and not upstream._is_zerotensor()
        needed = list(ctx.needs_input_grad[:4])
        return *_any_gradients(upstream, slopes, needed, inputs, direct), *[None] * 6


def direct_losses(inputs: Inputs) -> Tensor:
    """For checked inputs whose tensors are `is_direct`, and whose temperatures are numbers."""
    return _Direct.apply(*inputs)  # type: ignore[no-any-return]


def reference_losses(inputs: Inputs) -> Tensor:
    return reference.row_losses(
        inputs.query_table[inputs.queries.long()], inputs.item_table[inputs.candidates.long()],
        inputs.tau, inputs.nu, inputs.gumbel_shift, inputs.softmax, inputs.negative_weight,
    )  # fmt: skip


SAMPLED_LOSS = register(
    "sampled_loss",
    Kernel(f"({_INPUTS}) -> (Tensor losses, Tensor slopes)", _forward, _fake_forward),
    Kernel(
        f"(Tensor upstream, Tensor slopes, bool[] needed, {_INPUTS}) -> Tensor[]",
        _backward,
        _fake_backward,
    ),
    _setup_context,
    _differentiate,
)
