"""Refuse a fit that cannot fit in memory, before it starts."""

import os
import resource

import torch

from boxkernels.recommender.settings import Settings

# The least that either training holds for each box, in boxes: Adam has two moments, and least
# squares has the factors, their squares and then the boxes.
_COPIES = 3


def check_memory(settings: Settings, boxes: int, pairs: int, device: torch.device) -> None:
    box_bytes, culprits = 2 * settings.dim * 4, "dim"
    needed = _COPIES * boxes * box_bytes
    if settings.trains_jointly:
        batch = min(settings.batch_size_for(pairs), pairs)
        needed += batch * (2 + settings.descent.negatives) * box_bytes
        culprits = "dim, negatives or batch_size"
    if needed > (limit := _memory_of(device)):
        raise ValueError(
            f"fitting {boxes:,} boxes needs at least {needed / 1e9:,.1f} GB, and there are "
            f"{limit / 1e9:,.1f} GB; lower {culprits}"
        )


def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
