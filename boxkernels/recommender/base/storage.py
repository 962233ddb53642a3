"""Model files: one versioned safetensors file, with a checksum."""

import contextlib
import errno
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxkernels.recommender.base.files import FilePath, replacing
from boxkernels.recommender.base.fingerprint import fingerprint
from boxkernels.recommender.base.ids import Ids
from boxkernels.recommender.base.item_sets import ItemSets

FORMAT = 2

_HEADER_KEY = "boxkernels"


class ModelFileError(ValueError):
    """A file that is not a whole model which this version can read."""


@dataclass
class Contents:
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def array(
        self,
        name: str,
        dtype: type,
        shape: tuple[int, ...],
        limits: tuple[float, float] | None = None,
    ) -> NDArray[Any]:
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(f"{name} is not a finite {dtype.__name__} array {list(shape)}")
        if limits and ((array < limits[0]) | (array > limits[1])).any():
            raise ValueError(f"{name} is out of range")
        return array

    def put_tensors(self, **tensors: Tensor) -> None:
        self.arrays.update({name: t.contiguous().numpy(force=True) for name, t in tensors.items()})

    def tensor(self, name: str, shape: tuple[int, ...], least: float | None = None) -> Tensor:
        limits = None if least is None else (least, np.inf)
        return torch.from_numpy(self.array(name, np.float32, shape, limits))

    def put_sets(self, kind: str, sets: ItemSets) -> None:
        self.arrays[f"{kind}_starts"] = sets.starts.astype(np.int64)
        self.arrays[f"{kind}_items"] = sets.items.astype(np.int32)

    def sets(self, kind: str, rows: int, items: int) -> ItemSets:
        starts = self.array(f"{kind}_starts", np.int64, (rows + 1,))
        if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"{kind}_starts does not rise from 0")
        members = self.array(f"{kind}_items", np.int32, (int(starts[-1]),), (0, items - 1))
        return ItemSets(starts, members.astype(np.int64), items)

    def put_ids(self, ids: Ids) -> None:
        # JSON keeps "7" apart from 7. It goes in an array because the header's size is limited.
        text = json.dumps(ids.tolist(), default=lambda id_: {"uuid": str(id_)})
        self.arrays[f"{ids.kind}_ids"] = np.frombuffer(text.encode(), np.uint8)

    def ids(self, kind: str) -> Ids:
        text = self.arrays[f"{kind}_ids"].tobytes()
        return Ids(kind, json.loads(text, object_hook=lambda id_: UUID(id_["uuid"])))


def write(path: FilePath, contents: Contents) -> None:
    """Straight from the arrays, with no copy of the file in memory."""
    arrays = {name: np.require(array, requirements="C") for name, array in contents.arrays.items()}
    header = {"format": FORMAT, "model": contents.model, "settings": contents.settings}
    header["checksum"] = _checksum(header, arrays)
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, {_HEADER_KEY: json.dumps(header)})
        except safetensors.SafetensorError as error:  # Its word for a full disk, too.
            raise OSError(errno.EIO, str(error)) from error


def read(path: FilePath, *, arrays: bool = True) -> Contents:
    source = Path(path).expanduser()
    if source.exists() and not source.is_file():
        raise ModelFileError(f"{path} is a folder, a pipe or a device, not a model file")
    source.open("rb").close()  # For the operating system's own error, which safetensors rewords.
    with reporting_damage(path), safetensors.safe_open(source, "numpy") as file:
        metadata = file.metadata() or {}
        if _HEADER_KEY not in metadata:
            raise ModelFileError(f"{path} is a safetensors file, but not a boxkernels model")
        header = json.loads(metadata[_HEADER_KEY])
        if header["format"] > FORMAT:
            raise ModelFileError(
                f"{path} has format {header['format']}, and this version of boxkernels reads up "
                f"to format {FORMAT}; upgrade boxkernels"
            )
        names = file.keys() if arrays else []
        found = {name: file.get_tensor(name) for name in names}
        # Format 1 has no checksum. Both must say so, since one flipped bit could change either.
        is_signed = header["format"] != 1 or "checksum" in header
        if arrays and is_signed and header.pop("checksum") != _checksum(header, found):
            raise ValueError("its checksum does not match")
        return Contents(header["model"], header["settings"], found)


def _checksum(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> str:
    parts: list[object] = [json.dumps(header)]
    for name, array in sorted(arrays.items()):
        parts += [json.dumps([name, array.dtype.name, array.shape]), array]
    return fingerprint(*parts)


@contextlib.contextmanager
def reporting_damage(path: FilePath) -> Iterator[None]:
    """Blame the file for whatever goes wrong in making sense of it."""
    try:
        yield
    except ModelFileError:
        raise
    except (
        safetensors.SafetensorError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(
            f"{path} is not a boxkernels model, or is cut short or damaged ({cause})"
        ) from error
