"""The sampled losses, with a loss for each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxkernels import reference
from boxkernels._ops import extension
from boxkernels._ops.arguments import check_tables, result_dtype
from boxkernels._ops.indices import check_index_range, check_loss_rows, sparse_rows
from boxkernels._ops.operation import Batch, Differentiable, Operands, Settings, TensorType
from boxkernels._ops.raw_weights import refuse_raw_weight
from boxkernels._ops.registration import register
from boxkernels._ops.temperatures import (
    Temperature,
    check_temperatures,
    precision_for,
    temperature_gradient,
)


class Inputs(NamedTuple):
    """The operands, by name."""

    tau: Temperature
    nu: Temperature
    negative_weight: Tensor | float
    query_table: Tensor
    item_table: Tensor
    queries: Tensor  # [B]
    candidates: Tensor  # [B, 1 + K]: the positive, then the negatives


# The places of the tables among the operands. Each table's indices come two places later.
_TABLES = (3, 4)


class Spec(NamedTuple):
    dtype: torch.dtype
    gumbel_shift: bool
    sparse: tuple[bool, bool]  # for each table; such a gradient has a row for each index


class SampledLoss(Differentiable[Spec]):
    """It saves the slopes: each row's derivatives with respect to its log scores."""

    schema = "bool gumbel_shift, bool sparse_queries, bool sparse_items"
    scalars = 3

    def __init__(self, loss: str) -> None:
        self.name, self.loss, self.number = f"{loss}_loss", loss, extension.cpu.LOSSES[loss]

    def check(self, operands: Operands, settings: Settings) -> None:
        tau, nu, _, query_table, item_table, queries, candidates = operands
        check_tables(query_table, item_table)
        check_temperatures(tau, nu, item_table)
        check_loss_rows(item_table, queries, queries, candidates, None)
        if candidates.shape[1] == 0:
            raise ValueError("candidates must begin with the positives")

    def specify(self, operands: Operands, settings: Settings) -> Spec:
        return Spec(result_dtype([operands[i] for i in _TABLES]), settings[0], settings[1:])

    def result_types(self, spec: Spec, operands: Operands) -> list[TensorType]:
        shape = Inputs(*operands).candidates.shape
        return [(shape[:1], spec.dtype), (shape, spec.dtype)]

    def run(self, spec: Spec, operands: Operands) -> tuple[Tensor, Tensor]:
        inputs = Inputs(*operands)
        _refuse_raw_weights(inputs)
        _check_ranges(inputs, again=False)
        precision = precision_for(spec.dtype, inputs.tau, inputs.nu)
        slopes = inputs.item_table.new_empty(inputs.candidates.shape, dtype=precision)
        losses = slopes.new_empty(slopes.shape[0])
        self._launch(spec, inputs, slopes, losses=losses)
        if precision is spec.dtype:
            return losses, slopes
        return losses.to(spec.dtype), slopes.to(spec.dtype)

    def reads_result(self, operands: Operands) -> bool:
        return False

    def run_backward(
        self,
        spec: Spec,
        operands: Operands,
        upstream: Tensor,
        result: Tensor | None,
        saved: Tensor | None,
        needed: Sequence[bool],
    ) -> list[Tensor | None]:
        assert saved is not None
        inputs = Inputs(*operands)
        _check_ranges(inputs, again=True)
        precision = precision_for(spec.dtype, inputs.tau, inputs.nu)
        slopes, upstream = saved.to(precision).contiguous(), upstream.to(precision).contiguous()

        # The CUDA kernel leaves adding up a dense gradient to torch.
        by_index = True in spec.sparse or extension.kernels(slopes) is not extension.cpu
        gradients: list[Tensor | None] = [None] * len(operands)
        for i in _TABLES:
            if needed[i] and by_index:
                gradients[i] = slopes.new_empty(_rows_shape(operands, i))
            elif needed[i]:
                gradients[i] = slopes.new_zeros(operands[i].shape)
        box = inputs.item_table.shape[1:]
        by_dimension = slopes.new_zeros(box) if needed[0] or needed[1] else None
        query_sink, item_sink = gradients[3:5]
        self._launch(
            spec,
            inputs,
            slopes,
            upstream=upstream,
            query_sink=query_sink,
            item_sink=item_sink,
            temperature_sink=by_dimension,
            sparse=by_index,
        )

        for i, sparse in zip(_TABLES, spec.sparse, strict=True):
            if by_index and not sparse and (rows := gradients[i]) is not None:
                dense = rows.new_zeros(operands[i].shape)
                gradients[i] = dense.index_add_(0, _rows_used(operands, i), rows.flatten(0, -3))
        if by_dimension is not None:
            gradients[:2] = map(temperature_gradient, operands[:2], by_dimension, needed)
        return gradients

    def gradient_shape(self, spec: Spec, operands: Operands, index: int) -> Sequence[int]:
        if index in _TABLES and spec.sparse[_TABLES.index(index)]:
            return _rows_shape(operands, index)
        return super().gradient_shape(spec, operands, index)

    def densely(self, settings: Settings) -> Settings:
        return settings[0], False, False

    def assemble(
        self, gradients: list[Tensor | None], operands: Operands, settings: Settings
    ) -> list[Tensor | None]:
        for i, sparse in zip(_TABLES, settings[1:], strict=True):
            if sparse and (rows := gradients[i]) is not None:
                gradients[i] = sparse_rows(_rows_used(operands, i), rows, operands[i].shape)
        return gradients

    def reference(self, operands: Operands, settings: Settings) -> list[Tensor]:
        tau, nu, negative_weight, query_table, item_table, queries, candidates = operands
        _refuse_raw_weights(Inputs(*operands))
        boxes = _select_rows(query_table, queries), _select_rows(item_table, candidates)
        softmax = self.loss == "softmax"
        return [reference.row_losses(*boxes, tau, nu, settings[0], softmax, negative_weight)]

    def run_batch(self, batch: Batch, settings: Settings) -> list[Tensor] | None:
        if any(batch.is_batched[:-2]):
            return None
        queries, candidates = batch.expanded(-2), batch.expanded(-1)
        results = batch.call((*batch.operands[:-2], queries.flatten(), candidates.flatten(0, 1)))
        return [result.unflatten(0, queries.shape) for result in results]

    def _launch(self, spec: Spec, inputs: Inputs, slopes: Tensor, **others: Any) -> None:
        weight = inputs.negative_weight
        if isinstance(weight, Tensor):
            weight = float(weight) if weight.is_cpu else weight.double()
        extension.kernels(slopes).sampled_loss(
            loss=self.number,
            negative_weight=weight,
            query_table=inputs.query_table,
            item_table=inputs.item_table,
            query_ids=inputs.queries.long().contiguous(),
            item_ids=inputs.candidates.long().contiguous(),
            tau=inputs.tau,
            nu=inputs.nu,
            gumbel_shift=spec.gumbel_shift,
            slopes=slopes,
            **others,
        )


def _refuse_raw_weights(inputs: Inputs) -> None:
    refuse_raw_weight("query_table", inputs.query_table)
    refuse_raw_weight("item_table", inputs.item_table)


def _select_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Unlike `table[indices]`, this refuses a negative index, as the kernels do."""
    return table.index_select(0, indices.flatten().long()).view(*indices.shape, *table.shape[1:])


def _check_ranges(inputs: Inputs, *, again: bool) -> None:
    queries, candidates = inputs.queries, inputs.candidates
    query_rows, item_rows = inputs.query_table.shape[0], inputs.item_table.shape[0]
    # A graph being captured cannot read them, and a backward pass should not wait to. The CUDA
    # kernel turns the row of a bad index into NaN.
    unread = queries.is_cuda and (again or torch.cuda.is_current_stream_capturing())
    if unread and query_rows * item_rows:
        return
    check_index_range("queries", queries, query_rows)
    try:
        check_index_range("candidates", candidates, item_rows)
    except IndexError:
        check_index_range("positives", candidates[:, 0], item_rows)
        check_index_range("negatives", candidates[:, 1:], item_rows)


def _rows_shape(operands: Operands, table: int) -> tuple[int, ...]:
    return (*operands[table + 2].shape, *operands[table].shape[1:])


def _rows_used(operands: Operands, table: int) -> Tensor:
    """A table's indices, flat and in range even if they went unchecked. It is a copy: a sparse
    gradient outlives the batch, whose tensors the caller may refill."""
    indices: Tensor = operands[table + 2]
    return indices.flatten().long().clamp(0, operands[table].shape[0] - 1)


NCE_LOSS = register(SampledLoss("nce"))
SOFTMAX_LOSS = register(SampledLoss("softmax"))
