"""Save a fit between epochs, so that it can be resumed."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

from boxkernels.recommender.base import storage
from boxkernels.recommender.base.storage import Contents, FilePath, ModelFileError
from boxkernels.recommender.training.ranks import Ranks

SECONDS_BETWEEN_SAVES = 30.0
_KIND = "checkpoint"


def path_for_rank(path: FilePath, rank: int) -> Path:
    """Each rank has its own optimiser, and so its own file."""
    return Path(f"{path}.{rank}" if rank else path).expanduser()


class Checkpoint:
    def __init__(self, path: FilePath, identity: str, ranks: Ranks) -> None:
        self._path = storage.destination(path_for_rank(path, ranks.rank))
        self._identity = f"{identity} on {ranks.size}"
        self._ranks = ranks
        self._last_save = time.monotonic()

    def resume(self, restore: Callable[[Contents], None]) -> None:
        contents = storage.read(self._path) if self._path.exists() else None
        if contents and contents.model != _KIND:
            raise ModelFileError(f"{self._path} is a model, not a checkpoint")
        with storage.reporting_damage(self._path):
            if contents and contents.settings["identity"] != self._identity:
                raise ModelFileError(
                    f"{self._path} is from a fit with other data, settings, device or ranks; "
                    "repeat that fit, or delete the file to start this one"
                )
            epoch = contents and contents.settings["next_epoch"]
        if len(set(self._ranks.gather(epoch))) > 1:
            warnings.warn(
                "the ranks' checkpoints are from different epochs; starting over", stacklevel=4
            )
        elif contents:
            with storage.reporting_damage(self._path):
                restore(contents)

    def save_if_due(self, store: Callable[[Contents], None]) -> None:
        if any(self._ranks.gather(time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES)):
            contents = Contents(_KIND, {"identity": self._identity})
            store(contents)
            storage.write(self._path, contents)
            self._last_save = time.monotonic()
