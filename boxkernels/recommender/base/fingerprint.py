"""Tell whether saved progress belongs to the work at hand."""

import hashlib

import numpy as np


def fingerprint(*parts: object) -> str:
    """Of arrays, and of anything whose `repr` says all about it."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
        digest.update(b"\0")
    return digest.hexdigest()
