"""The example, mostly on made-up ratings."""

import json
import sys
import zipfile

import numpy as np
import pytest

from examples import movielens_fedrecon as example
from tests.support.outside import outside_data

pytestmark = pytest.mark.slow

_RNG = np.random.default_rng(0)
TABLE = [
    (user, 3 * item + 1, _RNG.integers(1, 6))
    for user in range(1, 21)
    for item in _RNG.permutation(40)[:22]
]
LINES = [f"{user}::{item}::{rating}::978300760" for user, item, rating in TABLE]


@pytest.fixture
def score(monkeypatch, capsys):
    def run(path, *options, rounds=2):
        arguments = ["example", "--ratings", path, "--rounds", rounds, *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        example.main()
        result = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert list(result) == ["rmse", "accuracy", "seconds"]
        return result["rmse"], result["accuracy"]

    return run


@pytest.fixture
def dat(tmp_path):
    (tmp_path / "ratings.dat").write_text("\n".join(LINES) + "\n")
    return tmp_path / "ratings.dat"


def test_the_result_does_not_depend_on_how_the_file_was_saved(score, dat, tmp_path):
    windows = "\ufeff" + "\r\n \r\n".join(reversed(LINES)) + "\r\n\r\n"
    (tmp_path / "windows.dat").write_bytes(windows.encode())
    user, item, rating = np.array(TABLE, np.uint16).T
    np.savez(tmp_path / "ratings.npz", user=user, item=item, rating=rating)
    assert score(dat) == score(tmp_path / "windows.dat") == score(tmp_path / "ratings.npz")


def test_the_seed_and_the_recipe_change_the_result(score, dat):
    options = [(), ("--seed=1",), ("--paper",), ("--shuffle-once",)]
    assert len({score(dat, *each) for each in options}) == 4


def test_the_learning_curve_is_plotted(score, dat, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    score(dat, "--plot", tmp_path / "curve.svg")
    assert "validation rmse" in (tmp_path / "curve.svg").read_text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "at least 10 users, found 0"),
        (["1::Toy Story (1995)::Comedy"], "each line must be user::item::rating"),
        ([*LINES, "21::4"], "each line must be user::item::rating"),
        ([*LINES, "21::4::10::0"], "from 1 to 5"),
        ([*LINES, LINES[0]], "user 1 rates item .* more than once"),
        (LINES[::11], "too few users"),
    ],
)
def test_a_file_that_is_not_ratings_is_explained(score, dat, lines, message):
    dat.write_text("\n".join(lines))
    with pytest.raises(SystemExit, match=message):
        score(dat)


def test_the_zipped_download_is_explained(score, dat, tmp_path):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.write(dat, "ml-1m/ratings.dat")
    with pytest.raises(SystemExit, match="unzip"):
        score(tmp_path / "ml-1m.zip")


def test_both_recipes_score_the_same_ratings_and_never_fit_them():
    user = example.User(np.arange(300), np.ones(300, np.float32))
    every_other_five = {item for item in range(300) if item // 5 % 2}
    for recipe in (example.PAPER, example.DEFAULT):
        support, query = recipe.split(user.batches())
        assert [item for batch in query for item in batch.x] == sorted(every_other_five)
        assert every_other_five.isdisjoint(item for batch in support for item in batch.x)


def test_users_are_split_apart_and_never_bring_more_than_the_same_300_ratings():
    rng = np.random.default_rng(0)
    table = np.array([(user, item, 1 + user / 10) for user in range(20) for item in range(400)])
    parts = example.split_users(table, rng)
    assert [len(part) for part in parts] == [16, 2, 2]
    assert len({user.ratings[0] for part in parts for user in part}) == 20
    user = parts[0][0]
    assert len(user.items) == 300
    assert set(user.shuffled(rng).items) == set(user.items)


def test_a_tenth_of_the_default_training_is_far_better_than_the_mean_rating(score):
    rmse, accuracy = score(outside_data("movielens/ml-1m.npz"), rounds=100)
    assert rmse < 0.93  # The mean rating scores 1.11, and 35%.
    assert accuracy > 0.42
