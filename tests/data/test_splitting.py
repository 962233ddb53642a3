import pandas as pd
import pytest

from boxkernels.data import generate_films, split_interactions


def test_a_random_split_keeps_repeats_together_in_any_order():
    likes = generate_films(50).interactions
    train, test = split_interactions(pd.concat([likes, likes]), 0.25)
    assert len(test) == pytest.approx(len(likes) / 2, abs=2)
    assert len(train) + len(test) == 2 * len(likes)
    assert train.merge(test).empty
    assert set(split_interactions(likes[::-1], 0.25)[1].index) == set(test.index)
    assert set(split_interactions(likes, 0.25, seed=1)[1].index) != set(test.index)


DATES = ["2024-03-01", "2023-12-31T23:00", "2024-01-05", "2024-01-01 10:00:00+02:00"]


@pytest.mark.parametrize(
    "times",
    [[100, 8, 20, 9], ["100", "8", "20", "9"], DATES, pd.to_datetime([100, 8, 20, 9], unit="D")],
)
def test_the_latest_rows_are_held_out(times):
    table = pd.DataFrame({"user": 1, "item": list("dacb"), "when": times})
    assert split_interactions(table, 0.5, time_column="when")[1]["item"].tolist() == ["d", "c"]


@pytest.mark.parametrize(
    ("times", "share", "message"),
    [
        ([0, 0], 0.5, "too few different times"),
        (["01/02/2024", "03/02/2024"], 0.5, "dates such as 2024-01-31"),
        ([1, None], 0.5, "on every row"),
        ([1, 2], 20, "between 0 and 1"),
    ],
)
def test_refusals(times, share, message):
    with pytest.raises(ValueError, match=message):
        split_interactions(pd.DataFrame({"when": times}), share, time_column="when")
