import numpy as np
import pandas as pd
import pytest

from boxkernels.cli import main
from boxkernels.data import generate_films, split_interactions
from boxkernels.experiments import QUICK
from boxkernels.experiments.models import MODELS
from boxkernels.experiments.own_tables import quick_sample
from boxkernels.recommender import Recommender


def test_the_command_on_ones_own_tables(tmp_path, monkeypatch, capsys):
    films = generate_films(150, missing_tags=0)
    monkeypatch.chdir(tmp_path)
    films.interactions.to_csv("likes.csv", index=False)
    films.attributes.to_parquet("tags.parquet")
    command = ["evaluate", "likes.csv", "tags.parquet", "-o", "out", "--quick"]
    assert (
        main([*command, "--draws", "400", "--pool", "150", "--alpha", "0.93", "--epsilon", "3"])
        == 0
    )
    report = capsys.readouterr().out
    for word in [
        *map(QUICK.title, MODELS),
        "p-norm",
        "hard boxes",
        "spectrum",
        "both missed",
    ]:
        assert word in report
    assert (tmp_path / "out" / "hit_rate.png").read_bytes().startswith(b"\x89PNG")
    assert "defaults" not in report
    for text in (report, (tmp_path / "out" / "report.md").read_text("utf-8")):
        assert text.index("Hit rate") < text.index("Set-theoretic")


@pytest.mark.parametrize("time", [None, "day"])
def test_one_table_gets_the_library_s_measures(run, films, time):
    likes = films.interactions.assign(day=films.interactions.index % 10)
    likes.to_csv("dated.csv", index=False)
    train, test = split_interactions(likes, time_column=time)
    model = Recommender().fit(train)
    expected = model.evaluate(test, 5)
    options = ["--time-column", time] if time else []
    assert f"{expected['ndcg']['model']:.3f}" in run(
        "evaluate", "dated.csv", "-k", "5", "-o", "out", *options
    )
    found = pd.read_csv("out/measures.csv", index_col="model").loc[["Recommender()", "Popularity"]]
    np.testing.assert_allclose(found, expected)

    model.save("m")
    test.to_csv("later.csv")
    run("evaluate", "later.csv", "--saved", "m", "-k", "5", "-o", "out")
    np.testing.assert_allclose(pd.read_csv("out/measures.csv", index_col="model"), expected)


def test_a_quick_run_cuts_large_data():
    likes = pd.DataFrame({"user": np.arange(9_000) % 2_999, "item": np.arange(9_000) // 3})
    data = QUICK.data(likes, likes.rename(columns={"user": "attribute"}))
    assert (len(data.users), len(data.attributes), data.num_items) == QUICK.core
    train, judged = quick_sample(*split_interactions(generate_films(2_000).interactions))
    assert (len(train), len(judged)) == pytest.approx((20_000, 1_000), rel=0.2)
    assert judged["user"].isin(train["user"]).all()
