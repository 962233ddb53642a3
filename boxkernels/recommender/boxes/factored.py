"""Boxes that were fitted by least squares, with the evidence that is added to their scores."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from boxkernels._ops.options import check_amount, check_count
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.storage import Contents
from boxkernels.recommender.boxes import embedding
from boxkernels.recommender.boxes.base import Boxes, Liking
from boxkernels.recommender.training.blend import neighbour_votes, tastes
from boxkernels.recommender.training.least_squares import Objective, fold_in

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BATCH_CELLS = 2**22  # Users × items whose neighbours' votes are held at a time.
_BENDING = 1.05  # The most by which boxes overstate a dot product.


@dataclass(frozen=True, eq=False)
class FactorBoxes(Boxes):
    spectrum: Tensor  # [factors]: the diagonal of the items' Gram matrix
    shrinkage: Tensor  # [factors]: from a user's taste to the scaled vector of their box
    item_scale: float
    sharpness: float
    prior: Tensor  # [items], in nats
    neighbours: "csr_array | None"  # [liked item, candidate], in nats

    def likings(self, users: Tensor, likes: ItemSets) -> Iterator[Liking]:
        size = max(len(users) if self.neighbours is None else _BATCH_CELLS // len(self.items), 1)
        for first in range(0, len(users), size):
            rows, evidence = slice(first, first + size), self.prior
            if self.neighbours is not None:
                evidence = self.tensor(neighbour_votes(likes.between(rows), self.neighbours))
                evidence += self.prior
            lengths = embedding.vectors_of(users[rows], len(self.spectrum)).norm(dim=1)
            most = embedding.greatest_gain(lengths.double() * _BENDING, users.shape[-1])
            ceiling = embedding.baseline(users[rows]) + most + evidence.amax(-1) / self.sharpness
            yield Liking(rows, self.sharpness, ceiling[:, None], evidence)

    def new_user(self, liked: ItemSets) -> Tensor:
        """The box that the fit would have given them, had they not moved any item's."""
        items = self.tensor(liked.items)
        factors = embedding.vectors_of(self.items[items], len(self.spectrum)) / self.item_scale
        user = fold_in(self._objective, items, factors, self.spectrum)
        vector = tastes(user, self.spectrum) * self.shrinkage
        return embedding.query_boxes(vector, self.items.shape[-1])

    def similarities(self, item: int) -> NDArray[np.float64]:
        """(1 + the cosine of the boxes' vectors) / 2. Overlap would find all rare items alike."""
        cosines = self._directions @ self._directions[item]
        return cosines.double().clamp_(-1, 1).add_(1).div_(2).numpy(force=True)

    def item_factors(self, count: int) -> Tensor:
        """The strongest ones, up to a scale."""
        return embedding.vectors_of(self.items, min(count, len(self.spectrum)))

    @functools.cached_property
    def _directions(self) -> Tensor:
        vectors = self.item_factors(len(self.spectrum))
        # Below this length, a vector is only the rounding of its box's corners.
        return normalize(
            vectors.mul_((self.shrinkage / self.shrinkage.max().clamp(min=1e-30)).sqrt()), eps=1e-4
        )

    @functools.cached_property
    def _objective(self) -> Objective:
        return Objective.of(self.likes, self.items.device)

    def store(self, contents: Contents) -> None:
        super().store(contents)
        contents.settings["factors"] = {
            "count": len(self.spectrum),
            "item_scale": self.item_scale,
            "sharpness": self.sharpness,
        }
        contents.put_tensors(spectrum=self.spectrum, shrinkage=self.shrinkage, prior=self.prior)
        if self.neighbours is not None:
            contents.put_sets("neighbour", ItemSets.of_matrix(self.neighbours))
            contents.arrays["neighbour_weights"] = self.neighbours.data

    @classmethod
    def restore(cls, contents: Contents, shared: dict[str, Any]) -> "FactorBoxes":
        """`shared` comes from `Boxes.stored_fields`."""
        stored, (items, _, dim) = contents.settings["factors"], shared["items"].shape
        factors = check_count("count", stored["count"], 1)
        scale, sharpness = (check_amount(n, stored[n]) for n in ("item_scale", "sharpness"))
        if not (scale and sharpness) or factors >= 2 * dim:
            raise ValueError("the factors do not fit the boxes")
        neighbours = None
        if "neighbour_weights" in contents.arrays:
            sets = contents.sets("neighbour", items, items)
            neighbours = sets.matrix(
                contents.array("neighbour_weights", np.float32, sets.items.shape)
            )
        return cls(
            **shared,
            spectrum=contents.tensor("spectrum", (factors,), least=0),
            shrinkage=contents.tensor("shrinkage", (factors,), least=0),
            item_scale=scale,
            sharpness=sharpness,
            prior=contents.tensor("prior", (items,)),
            neighbours=neighbours,
        )
