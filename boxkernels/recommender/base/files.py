"""Replace a file so that a crash or a full disk leaves the older one whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

FilePath = str | os.PathLike[str]

_DRAFTS, _DRAFT, _LOCK = ".boxkernels-draft-", "draft", "lock"


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yields a draft to write. It has a folder of its own, since a writer may add files to it."""
    target = destination(path)
    remove_abandoned_drafts(target.parent)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=target.parent) as folder,
            FileLock(Path(folder, _LOCK)),
        ):
            draft = Path(folder, _DRAFT)
            draft.touch()
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def remove_abandoned_drafts(folder: Path) -> None:
    """A save holds its lock for as long as it has a draft, unless it was killed."""
    for drafts in folder.glob(f"{_DRAFTS}*"):
        with contextlib.suppress(OSError):  # It is in use, or someone else's.
            if (drafts / _DRAFT).exists():
                with FileLock(drafts / _LOCK, timeout=0):
                    shutil.rmtree(drafts)


def destination(path: FilePath) -> Path:
    """The file that saving would replace. Call it early to fail before a long fit, not after."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {path}: it is a folder or a device, not a file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot save to {path}: {target.parent} is not writable")
    if target.exists() and not os.access(target, os.W_OK):  # Renaming over it would not ask.
        raise PermissionError(f"cannot save to {path}: the file is read-only")
    return target
