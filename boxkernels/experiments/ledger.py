"""Keep each finished piece of an experiment on disk, so that an interrupted one can go on."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from boxkernels.recommender.base.files import FilePath, replacing

_RECORD = "results.json"
OUTPUTS = (_RECORD, "report.md", "results.csv", "measures.csv", "hit_rate.png", "precision.png")


def check_folder(folder: Path) -> None:
    """Without a record, such files are someone's own."""
    taken = [name for name in OUTPUTS if os.path.lexists(folder / name)]
    if taken and _RECORD not in taken:
        raise ValueError(f"the results would overwrite {folder / taken[0]}; choose another folder")


class Ledger:
    def __init__(self, folder: FilePath, identity: dict[str, Any]) -> None:
        """`identity` is whatever would make earlier results wrong if it changed."""
        self.folder = Path(folder).expanduser()
        check_folder(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path = self.folder / _RECORD
        identity = json.loads(json.dumps(identity))
        self._record: dict[str, Any] = {"experiment": identity, "results": {}}
        if not self._path.exists():
            return
        try:
            record = json.loads(self._path.read_bytes())
            changed = [
                name for name in identity if record["experiment"].get(name) != identity[name]
            ]
            self._record["results"].update(record["results"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{self._path} is not an experiment's results; choose another folder"
            ) from error
        if changed:
            raise ValueError(
                f"{self._path} holds an experiment with other {' and '.join(changed)}; "
                "choose another folder"
            )

    def recall(self, key: str, compute: Callable[[], Any]) -> Any:
        results = self._record["results"]
        if key not in results:
            results[key] = json.loads(json.dumps(compute()))
            self.save()
        return results[key]

    def save(self) -> None:
        with replacing(self._path) as draft:
            draft.write_text(json.dumps(self._record, indent=1, ensure_ascii=False), "utf-8")
