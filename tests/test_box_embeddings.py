"""The mapping in docs/box-embeddings.md, against that package in float64."""

import pytest
import torch
from support import random_boxes

import boxkernels as bk

pytest.importorskip("box_embeddings")

from box_embeddings.modules.intersection import GumbelIntersection, HardIntersection
from box_embeddings.modules.volume import BesselApproxVolume, HardVolume, SoftVolume
from box_embeddings.parameterizations import BoxTensor

TAU, NU = 0.3, 0.7


@pytest.mark.parametrize(
    ("intersection", "volume", "temperatures"),
    [
        (GumbelIntersection(TAU), SoftVolume(volume_temperature=NU), (TAU, NU, False)),
        (
            GumbelIntersection(TAU),
            BesselApproxVolume(volume_temperature=NU, intersection_temperature=TAU),
            (TAU, NU, True),
        ),
        (HardIntersection(), SoftVolume(volume_temperature=NU), (0.0, NU, False)),
        (HardIntersection(), HardVolume(), (0.0, 0.0, False)),
    ],
)
def test_the_mapping(intersection, volume, temperatures):
    options = dict(
        zip(("intersection_temp", "volume_temp", "gumbel_shift"), temperatures, strict=True)
    )
    boxes = random_boxes(2, 9, dims=5, dtype=torch.float64).requires_grad_()
    query, item = map(BoxTensor, boxes)
    overlap = intersection(query, item)
    theirs = [torch.stack([overlap.z, overlap.Z], -2), volume(item), volume(overlap) - volume(item)]
    ours = [
        bk.intersect(boxes, 0, intersection_temp=options["intersection_temp"]),
        bk.log_volume(boxes[1], **options),
        bk.log_score(*boxes, **options),
    ]
    for results in (theirs, ours):
        results.append(torch.autograd.grad(results[-1].sum(), boxes))
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)
