"""The same functions in plain PyTorch: the specification, for any device and any derivative.

Per dimension, over the item and every box of a conjunction, with τ = `intersection_temp`,
ν = `volume_temp`, and s = 2γτ under `gumbel_shift` and otherwise 0:

    lo   =  τ log Σ exp( lo_i / τ)
    hi   = -τ log Σ exp(-hi_i / τ)
    side = ν log(1 + exp((hi - lo - s) / ν))
    log P(query | item) = Σ_d log(side / the item's own side)

`torch.where` differentiates both of its branches, so the branch not taken is always given a
harmless argument: otherwise 0 × inf would put NaN in the gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxkernels._ops.arguments import (
    check_boxes,
    check_members,
    check_pairs,
    neutral_where_masked,
    result_dtype,
)
from boxkernels._ops.expansion import NOT, Expression, SignedSum, expand
from boxkernels._ops.exportable import expm1, log1p, softplus
from boxkernels._ops.temperatures import (
    DEFAULT_INTERSECTION_TEMP,
    DEFAULT_VOLUME_TEMP,
    Temperature,
    check_temperature_values,
)
from boxkernels.query import Box, split_query

__all__ = ["evaluate", "intersect", "log_score", "log_volume", "row_losses", "score"]

_EULER_GAMMA = 0.5772156649015329
# Stands in for the log of a signed sum that has vanished, though soft boxes never truly score 0.
_LOG_FLOOR = -120 * math.log(2)
# The exponential of this is exactly 0 in every precision.
_UNDERFLOW = -1000.0


def score(
    query: Tensor | Box,
    item: Tensor,
    *,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """P(query | item) for boxes `[..., 2, D]`, over their broadcast leading axes."""
    leaves, expression = _checked_query(query, item, intersection_temp, volume_temp)
    return evaluate(leaves, expression, item, intersection_temp, volume_temp, gumbel_shift, False)


def log_score(
    query: Tensor | Box,
    item: Tensor,
    *,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """log P(query | item), which keeps its value and gradient where `score` underflows."""
    leaves, expression = _checked_query(query, item, intersection_temp, volume_temp)
    return evaluate(leaves, expression, item, intersection_temp, volume_temp, gumbel_shift, True)


def log_volume(
    boxes: Tensor,
    *,
    volume_temp: Temperature = DEFAULT_VOLUME_TEMP,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
    gumbel_shift: bool = False,
) -> Tensor:
    """The log volume `[...]` of boxes `[..., 2, D]`. Only the shift uses `intersection_temp`."""
    check_boxes("boxes", boxes)
    check_temperature_values("volume_temp", volume_temp, boxes)
    check_temperature_values("intersection_temp", intersection_temp, boxes)
    boxes = boxes.to(result_dtype([boxes]))
    geometry = _geometry(intersection_temp, volume_temp, gumbel_shift, boxes)
    lower, upper = boxes.unbind(-2)
    log_sides = geometry.log_side(geometry.shifted(upper - lower))
    nu = geometry.nu
    log_unit = torch.where(nu == 0, 1, nu).log() if isinstance(nu, Tensor) else math.log(nu or 1)
    return _detach_where_empty((log_sides + log_unit).sum(-1))


def intersect(
    boxes: Tensor,
    dim: int = -3,
    *,
    mask: Tensor | None = None,
    intersection_temp: Temperature = DEFAULT_INTERSECTION_TEMP,
) -> Tensor:
    """Intersect boxes `[..., n, ..., 2, D]` along `dim`, leaving out those whose mask is False.

    The intersection of no boxes is the whole space, [-inf, inf].
    """
    dim = check_members(boxes, dim, mask)
    check_temperature_values("intersection_temp", intersection_temp, boxes)
    boxes = boxes.to(result_dtype([boxes]))
    if boxes.shape[dim] == 0:
        boxes, mask = boxes.sum(dim, keepdim=True), boxes.new_zeros((), dtype=torch.bool)
    members = neutral_where_masked(boxes, mask).movedim(dim, 0)
    corners = _smooth_max(_mirror(members), _temperature_like(intersection_temp, boxes))
    return _mirror(corners.hard + corners.excess)


def evaluate(
    leaves: Sequence[Tensor],
    expression: Expression,
    item: Tensor,
    intersection_temp: Temperature,
    volume_temp: Temperature,
    gumbel_shift: bool,
    log: bool,
) -> Tensor:
    """Score an expression over `leaves`, or take its log. The arguments are not checked."""
    expansion = expand(expression)
    dtype = working_dtype = result_dtype([*leaves, item])
    if not expansion.is_conjunction and item.device.type != "mps":
        # Signed sums cancel, and the second derivative of log(1e-30) overflows float32.
        working_dtype = torch.float64
    leaves, item = [leaf.to(working_dtype) for leaf in leaves], item.to(working_dtype)
    geometry = _geometry(intersection_temp, volume_temp, gumbel_shift, item)
    common = [leaves[position] for position in expansion.common]

    log_p = geometry.log_conjunction(common, item)
    if expansion.is_conjunction and len(common) == len(leaves):
        return log_p if log else log_p.exp()

    log_p = log_p + _zeros_depending_on([*leaves, item], [geometry.tau, geometry.nu])
    if expansion.is_difference:
        negated = [leaves[position] for position in expansion.terms[0].leaves]
        log_rest = geometry.log_outside(common, negated, item)
    else:
        log_rest = _log_signed_sum(expansion, leaves, item, log_p, geometry)
    if log and (expansion.constant or expansion.terms):
        log_rest = torch.where(log_rest == -math.inf, geometry.log_floor(item), log_rest)
    log_p = log_p + log_rest
    log_p = _detach_where_empty(torch.where(log_p > 0, 0, log_p))
    return (log_p if log else log_p.exp()).to(dtype)


def row_losses(
    queries: Tensor,
    candidates: Tensor,
    intersection_temp: Temperature,
    volume_temp: Temperature,
    gumbel_shift: bool,
    softmax: bool,
    negative_weight: float | Tensor,
) -> Tensor:
    """`nce_loss` or `softmax_loss` for each row, from its boxes: queries `[B, 2, D]`, and
    candidates `[B, 1 + K, 2, D]` with the positive first. The arguments are not checked."""
    temperatures = intersection_temp, volume_temp, gumbel_shift
    log_p = evaluate([queries[:, None]], (0,), candidates, *temperatures, True)
    if softmax:
        return log_p.clamp(min=torch.finfo(log_p.dtype).min).logsumexp(1) - log_p[:, 0]
    log_not_p = evaluate([queries[:, None]], (0, NOT), candidates[:, 1:], *temperatures, True)
    # Unlike a log score, a loss stays finite for a negative inside a hard box.
    log_not_p = log_not_p.clamp(min=_LOG_FLOOR)
    return -log_p[:, 0] - negative_weight * log_not_p.sum(1) / max(1, log_not_p.shape[1])


class _Corners(NamedTuple):
    """Mirrored corners `[..., 2, D]`, in two parts: far from the origin their sum would round."""

    hard: Tensor
    excess: Tensor


class _Geometry(NamedTuple):
    """What intersections and volumes mean at given temperatures."""

    tau: Temperature
    nu: Temperature
    gumbel_shift: bool

    def shifted(self, width: Tensor) -> Tensor:
        return width - 2 * _EULER_GAMMA * self.tau if self.gumbel_shift else width

    def corners(self, boxes: Sequence[Tensor]) -> _Corners:
        """The corners of the intersection of `boxes`."""
        members = torch.stack(torch.broadcast_tensors(*[_mirror(box) for box in boxes]))
        return _smooth_max(members, self.tau)

    def width(self, corners: _Corners) -> Tensor:
        return self.shifted(-corners.hard.sum(-2) - corners.excess.sum(-2))

    def log_side(self, width: Tensor) -> Tensor:
        """The log side, in units of ν where ν > 0: the unit cancels from every ratio."""

        def soft(nu: Temperature) -> Tensor:
            x, tail = width / nu, _softplus_tail(width)
            return torch.where(x < -tail, x, softplus(x.clamp(min=-2 * tail), 1, tail).log())

        return _soft_or_hard(self.nu, soft, lambda: _log_of_positive(width))

    def log_ratio(self, width: Tensor, outer_width: Tensor) -> Tensor:
        """Per dimension, the log of a side over the side that contains it. 0 / 0 is 0."""
        log_outer = self.log_side(outer_width)
        if not _is_surely_soft(self.nu):
            log_outer = torch.where(log_outer == -math.inf, 0, log_outer)
        return self.log_side(width) - log_outer

    def log_conjunction(self, boxes: Sequence[Tensor], item: Tensor) -> Tensor:
        """log P(all of `boxes` | item)."""
        if not boxes:
            return item.new_zeros(item.shape[:-2])
        item_lower, item_upper = item.unbind(-2)
        item_width = self.shifted(item_upper - item_lower)
        if len(boxes) == 1 and _is_surely_soft(self.tau):
            # The smooth maximum of two is one softplus: what the query cuts off each end.
            lower, upper = boxes[0].unbind(-2)
            below = _smooth_relu(lower - item_lower, self.tau)
            above = _smooth_relu(item_upper - upper, self.tau)
            width = item_width - below - above
        else:
            width = self.width(self.corners([*boxes, item]))
        log_p = self.log_ratio(width, item_width).sum(-1)
        # Only rounding can make it positive.
        return _detach_where_empty(log_p - log_p.detach().clamp(min=0))

    def log_outside(
        self, boxes: Sequence[Tensor], negated: Sequence[Tensor], item: Tensor
    ) -> Tensor:
        """log(1 - P(all of `negated` | `boxes` ∩ item)), without cancellation."""
        inner, outer = self.corners([*boxes, item]), self.corners(negated)
        width = self.width(inner)
        overhang = (outer.hard - inner.hard) + (outer.excess - inner.excess)
        cut = _smooth_relu(overhang, self.tau).sum(-2)
        plain = self.log_ratio(self.width(self.corners([*boxes, *negated, item])), width)

        def soft(nu: Temperature) -> Tensor:
            tail = _softplus_tail(width)
            x, t = (width / nu).clamp(min=-tail), (cut / nu).clamp(max=2)
            lost = log1p(torch.sigmoid(x) * expm1(-t)) / softplus(x, 1, tail)
            return torch.where(t < 1, log1p(lost), plain)

        def hard() -> Tensor:
            is_small = 2 * cut < width
            lost = torch.where(is_small, cut, 0) / torch.where(is_small, width, 1)
            return torch.where(is_small, log1p(-lost), plain)

        outside = -expm1(_soft_or_hard(self.nu, soft, hard).sum(-1))
        return _log_of_positive(outside, noise=math.exp(_LOG_FLOOR))

    def log_floor(self, like: Tensor) -> Tensor:
        """The log of a signed sum that has vanished. Hard boxes can truly score 0."""
        floor = like.new_full((), _LOG_FLOOR)
        if isinstance(self.tau, Tensor):
            return torch.where((self.tau == 0).all(), -math.inf, floor)
        return floor if self.tau > 0 else floor - math.inf


def _log_signed_sum(
    expansion: SignedSum,
    leaves: Sequence[Tensor],
    item: Tensor,
    log_common: Tensor,
    geometry: _Geometry,
) -> Tensor:
    """The log of inclusion-exclusion's sum, over the probability of its common factor."""
    log_terms = [log_common if expansion.constant else log_common.detach() - math.inf]
    coefficients = [expansion.constant]
    for term in expansion.terms:
        boxes = [leaves[position] for position in expansion.common + term.leaves]
        log_terms.append(geometry.log_conjunction(boxes, item))
        coefficients.append(term.coefficient)
    stacked = torch.stack(torch.broadcast_tensors(*log_terms), -1)
    # Scaled by its largest term, the sum survives when every term would underflow.
    log_largest = stacked.detach().amax(-1).clamp(min=torch.finfo(item.dtype).min)
    total = ((stacked - log_largest[..., None]).exp() * item.new_tensor(coefficients)).sum(-1)
    log_total = _log_of_positive(total, noise=16 * torch.finfo(item.dtype).eps) + log_largest
    return log_total - torch.where(log_common == -math.inf, 0, log_common)


def _soft_or_hard(
    temperature: Temperature, soft: Callable[[Temperature], Tensor], hard: Callable[[], Tensor]
) -> Tensor:
    """`soft(temperature)`, or its limit `hard()` in the dimensions whose temperature is 0."""
    if not isinstance(temperature, Tensor):
        return soft(temperature) if temperature > 0 else hard()
    is_hard = temperature == 0
    return torch.where(is_hard, hard(), soft(torch.where(is_hard, 1, temperature)))


def _is_surely_soft(temperature: Temperature) -> bool:
    return not isinstance(temperature, Tensor) and temperature > 0


def _smooth_max(values: Tensor, temperature: Temperature) -> _Corners:
    """τ log Σ exp(values / τ) along the first axis. The excess carries the whole gradient."""
    largest = values.detach().amax(0)
    gaps = values - largest.clamp(min=torch.finfo(values.dtype).min)
    is_unbounded = largest == -math.inf

    def soft(tau: Temperature) -> Tensor:
        total = _exponent(gaps, tau).exp().sum(0)
        return tau * torch.where(is_unbounded, 1, total).log()

    excess = _soft_or_hard(temperature, soft, lambda: torch.where(is_unbounded, 0, gaps.amax(0)))
    return _Corners(largest, excess)


def _smooth_relu(x: Tensor, temperature: Temperature) -> Tensor:
    """τ log(1 + exp(x / τ))."""

    def soft(tau: Temperature) -> Tensor:
        if isinstance(tau, Tensor):
            return tau * softplus(_exponent(x, tau), 1, _softplus_tail(x))
        return softplus(x, 1 / tau, _softplus_tail(x))

    # Unlike relu, maximum gives a tie half the gradient.
    return _soft_or_hard(temperature, soft, lambda: torch.maximum(x, x.new_zeros(())))


def _exponent(x: Tensor, temperature: Temperature) -> Tensor:
    """x / τ, cut off where its exponential is 0, so that τ has a gradient even at x = -inf."""
    underflows = x < _UNDERFLOW * temperature
    return torch.where(underflows, _UNDERFLOW, torch.where(underflows, 0, x) / temperature)


def _softplus_tail(like: Tensor) -> float:
    """Beyond ± this, softplus(x) is x or exp(x) to within rounding."""
    return 40.0 if like.dtype == torch.float64 else 20.0


def _log_of_positive(x: Tensor, noise: float = 0.0) -> Tensor:
    """log(x), or -inf with no gradient where x is at most `noise`."""
    vanishes = x <= noise
    return torch.where(vanishes, -math.inf, torch.where(vanishes, 1, x).log())


def _detach_where_empty(log_value: Tensor) -> Tensor:
    return torch.where(log_value == -math.inf, -math.inf, log_value)


def _mirror(boxes: Tensor) -> Tensor:
    """Negate the upper corner, so that intersecting takes the maximum of both corners."""
    lower, upper = boxes.unbind(-2)
    return torch.stack([lower, -upper], -2)


def _zeros_depending_on(boxes: Sequence[Tensor], temperatures: Sequence[Temperature]) -> Tensor:
    """Empty sums, through which even a cancelled input gets its shape broadcast and a gradient."""
    sums = [box[..., 0, :0].sum(-1) for box in boxes]
    sums += [temp.reshape(-1)[:0].sum() for temp in temperatures if isinstance(temp, Tensor)]
    return sum(sums[1:], sums[0])


def _geometry(tau: Temperature, nu: Temperature, gumbel_shift: bool, boxes: Tensor) -> _Geometry:
    return _Geometry(_temperature_like(tau, boxes), _temperature_like(nu, boxes), gumbel_shift)


def _temperature_like(temperature: Temperature, boxes: Tensor) -> Temperature:
    if not isinstance(temperature, Tensor):
        return temperature
    # A negative value that could not be checked must not pass for a result.
    return torch.where(temperature < 0, math.nan, temperature).to(boxes)


def _checked_query(
    query: Tensor | Box, item: Tensor, intersection_temp: Temperature, volume_temp: Temperature
) -> tuple[tuple[Tensor, ...], Expression]:
    leaves, expression = split_query(query)
    check_pairs(leaves, item)
    check_temperature_values("intersection_temp", intersection_temp, item)
    check_temperature_values("volume_temp", volume_temp, item)
    return leaves, expression
