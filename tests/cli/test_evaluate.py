from boxkernels.cli import main
from boxkernels.data import generate_films
from boxkernels.experiments.models import MODELS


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
        *(model.title for model in MODELS.values()),
        "p-norm",
        "hard boxes",
        "spectrum",
        "both missed",
    ]:
        assert word in report
    assert (tmp_path / "out" / "hit_rate.png").read_bytes().startswith(b"\x89PNG")
    assert main(["evaluate", "likes.csv", "-o", "out"]) == 1
    assert "give two tables" in capsys.readouterr().err
