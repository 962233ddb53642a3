"""Place vectors in box space, so that the log score of two boxes is their vectors' dot product.

Take a box's 2D coordinates to be its lower corner and its negated upper corner, in units of τ.
When ν is far above the sides, log P(user | item) is a multiple of -Σ softplus(x - y) over the
user's x and the item's y. Near 0, softplus(z) = log 2 + z / 2 + z² / 8, so that sum is

    x · y / 4  +  terms of the user alone  +  terms of the item alone.

Moving all of an item's coordinates together cancels its own terms, and leaves x · y alone because
every x sums to 0. What remains is of fourth order, a few percent of the scores at most.
"""

import functools
import math

import torch
from torch import Tensor

import boxkernels as bk
from boxkernels.recommender.boxes.base import Temperatures

TEMPERATURES = Temperatures(intersection_temp=1.0, volume_temp=200.0)
# The longest vector's coordinates, as a root mean square. Larger ones would bend the scores, and
# smaller ones lose them to rounding.
_REACH = 0.2
_HALF_SIDE = 2.0  # Of the zero vector's box. It keeps boxes from being inverted.
# What a score loses, in nats, for each unit that is cut from a side: the slope of log softplus.
_RATE = 0.5 / math.log(2) / TEMPERATURES["volume_temp"]
_LEVELLING_STEPS = 4


def scale_for(vectors: Tensor, dim: int) -> float:
    """What to multiply these by before they are placed."""
    longest = float(vectors.norm(dim=1).max()) if len(vectors) else 0.0
    return _REACH * math.sqrt(2 * dim) / max(longest, 1e-12)


def within_reach(vectors: Tensor, dim: int) -> Tensor:
    """Scaled vectors, cut to the length of the longest that `scale_for` allows."""
    return vectors.renorm(2, 0, _REACH * math.sqrt(2 * dim))


def sharpness(user_scale: float, item_scale: float) -> float:
    """The change in the vectors' dot product for each nat of their boxes' log score."""
    return 4 / (_RATE * user_scale * item_scale)


def query_boxes(vectors: Tensor, dim: int) -> Tensor:
    """From scaled vectors `[N, F]`, where F is below 2 × dim."""
    boxes = (vectors @ _basis(vectors.shape[1], dim, vectors.device)).view(-1, 2, dim)
    boxes[:, 1].neg_()
    return boxes.add_(_outward(boxes), alpha=_HALF_SIDE)


def item_boxes(vectors: Tensor, dim: int) -> Tensor:
    """The same, with each box resized until the zero vector scores it as it scores itself."""
    boxes = query_boxes(vectors, dim)
    origin = _origin(dim, boxes.device)
    own_score = baseline(origin)
    for _ in range(_LEVELLING_STEPS):
        excess = bk.log_score(origin, boxes, **TEMPERATURES) - own_score
        boxes.addcmul_(excess[:, None, None], _outward(boxes), value=1 / (_RATE * dim))
    return boxes


def vectors_of(boxes: Tensor, factors: int) -> Tensor:
    """The scaled vectors that either kind of box was made from."""
    dim = boxes.shape[-1]
    coordinates = (_HALF_SIDE - boxes * _outward(boxes)).flatten(1)
    return coordinates @ _basis(factors, dim, boxes.device).T


def baseline(queries: Tensor) -> Tensor:
    """The log score that stands for a dot product of 0."""
    return bk.log_score(queries, _origin(queries.shape[-1], queries.device), **TEMPERATURES)


def greatest_gain(lengths: Tensor, dim: int) -> Tensor:
    """How far above its baseline any item can score, for scaled query vectors of these lengths."""
    return lengths * (_REACH * math.sqrt(2 * dim) * _RATE / 4)


def _outward(boxes: Tensor) -> Tensor:
    return boxes.new_tensor([[-1.0], [1.0]])


@functools.lru_cache(maxsize=8)
def _origin(dim: int, device: torch.device) -> Tensor:
    return query_boxes(torch.zeros(1, 0, dtype=torch.float32, device=device), dim)


@functools.lru_cache(maxsize=8)
def _basis(factors: int, dim: int, device: torch.device) -> Tensor:
    """Orthonormal cosines, which sum to 0 and spread a strong factor over all the coordinates."""
    frequencies = torch.arange(1, factors + 1, dtype=torch.float64, device="cpu")[:, None]
    places = torch.arange(2 * dim, dtype=torch.float64, device="cpu") + 0.5
    cosines = (frequencies * places * (math.pi / (2 * dim))).cos() / math.sqrt(dim)
    return cosines.to(device, torch.float32)
