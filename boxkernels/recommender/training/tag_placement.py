"""Place what least squares cannot: the attributes, and the items that nobody liked."""

import numpy as np
import torch
from torch import Tensor

from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.boxes import embedding


def place_by_tags(
    items: Tensor, spectrum: Tensor, likes: ItemSets, tags: ItemSets, dim: int
) -> Tensor:
    """A box for each attribute that scores its items highly. In `items`, the factors of one that
    nobody liked are changed to point as the others with its tags do."""
    known, lengths = items.numpy(force=True), items.norm(dim=1).numpy(force=True)
    is_liked = likes.counts() > 0
    to_direction = is_liked / lengths.clip(min=1e-20)
    members = tags.only(is_liked[tags.items])
    centres = members.matrix(to_direction[members.items]) @ known
    centres /= members.sizes()[:, None] + 1
    attributes = torch.from_numpy(centres - to_direction @ known / is_liked.sum()).to(items)

    unliked = np.flatnonzero(~is_liked)
    own = tags.transposed().take(unliked)
    shares = (lengths[is_liked].min() / own.sizes()[own.rows()]).astype(np.float32)
    placed = torch.from_numpy(own.matrix(shares) @ centres).to(items)
    items[torch.as_tensor(unliked, device=items.device)] = placed

    attributes /= (spectrum + spectrum.mean()).sqrt().clamp(min=1e-20)
    attributes = torch.nn.functional.normalize(attributes)
    return embedding.query_boxes(attributes.mul_(embedding.scale_for(attributes, dim)), dim)
