import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/box-embeddings.md"])
def test_the_code_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    # The public data sets are tested apart, when they are at hand.
    runnable = [block for block in blocks if "boxkernels.data" not in block]
    assert runnable
    exec(compile("\n".join(runnable), page, "exec"), {})


def test_the_taxonomy_is_learned_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["taxonomy.py", str(tmp_path / "boxes.png")])
    assert runpy.run_path(str(ROOT / "examples" / "taxonomy.py"))["accuracy"] > 0.95
    assert (tmp_path / "boxes.png").stat().st_size > 1000


def test_the_example_learns():
    assert runpy.run_path(str(ROOT / "examples" / "train_boxes.py"))["loss"] < 1
