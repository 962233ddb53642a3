"""Recognise the weight of a `BoxEmbedding` that does not hold corners, but looks as if it did.

It is known by its memory. A mark on the tensor would be lost by `detach`, `deepcopy` and the like.
"""

import weakref

import torch
from torch import Tensor

_modules: set[weakref.ref[torch.nn.Module]] = set()


def note_raw_weight(module: torch.nn.Module) -> None:
    _modules.add(weakref.ref(module, _modules.discard))


def refuse_raw_weight(name: str, table: Tensor) -> None:
    """For a table that has memory of its own, as any that reaches a kernel does."""
    for reference in tuple(_modules):
        module = reference()
        weight = getattr(module, "weight", None)
        if module is None or weight is None or weight.device != table.device:
            continue
        try:
            offset = table.data_ptr() - weight.data_ptr()
        except RuntimeError:  # A transform has put a tensor of its own in the weight's place.
            continue
        if table.numel() and 0 <= offset < weight.nbytes:
            raise ValueError(
                f"{name} is the weight of a {module.parameterization!r} BoxEmbedding, which does "
                "not hold corners; pass the module to a loss, and its boxes() to anything else"
            )
