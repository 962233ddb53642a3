import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_code_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    # The public data sets are tested apart, when they are at hand.
    runnable = [block for block in blocks if "boxkernels.data" not in block]
    assert runnable
    exec(compile("\n".join(runnable), page, "exec"), {})


def test_the_example_learns():
    assert runpy.run_path(str(ROOT / "examples" / "train_boxes.py"))["loss"] < 1
