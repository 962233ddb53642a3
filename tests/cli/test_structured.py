import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boxkernels.cli import main
from boxkernels.structured import StructuredCF


@pytest.fixture
def ratings(films):
    table = films.interactions
    return table.assign(rating=np.random.default_rng(0).integers(1, 6, len(table)))


@pytest.mark.parametrize("profile", ["flat", "item-based", "expansion", "subprofiles"])
def test_the_command_line(films, ratings, profile, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    halves = ratings.assign(rating=ratings["rating"] / 2)
    halves.rename(columns={"rating": "Rating"}).to_csv(
        "ratings.csv", sep=";", decimal=",", index=False
    )
    films.attributes.to_csv("tags.csv", index=False)
    assert (
        main(
            [
                "fit",
                "ratings.csv",
                "tags.csv",
                "--model",
                "structured",
                "--profile",
                profile,
                "-o",
                "m",
            ]
        )
        == 0
    )
    assert main(["recommend", "m", "--user", "user1", "--explain"]) == 0
    expected = StructuredCF(StructuredCF.load("m").builder).fit(halves, films.attributes)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_frame_equal(printed, expected.recommend("user1", explain=True), check_dtype=False)
    assert main(["recommend", "m", "--where", "comedy"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed["item"].tolist() == expected.recommend(None, "comedy")["item"].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ("1,000", [], "could be a fraction or thousands"),
        ("1.200\nv;i;950", [], "could be a fraction or thousands"),
        ("3", ["--device", "cuda"], "--device does not apply"),
        ("good", [], "the rating 'good' on line 2 is not a plain number"),
        ("", [], "no rating on line 2"),
        ("3", ["--rating-column", "stars"], "has no column 'stars'"),
        ("3", ["--dim", "4"], "--dim does not apply"),
    ],
)
def test_the_command_line_refuses(cells, options, message, tmp_path, capsys):
    (tmp_path / "r.csv").write_text(f"user;item;rating\nu;i;{cells}\n")
    command = ["fit", str(tmp_path / "r.csv"), "--model", "structured", "-o", str(tmp_path / "m")]
    assert main(command + options) == 1
    assert message in capsys.readouterr().err
