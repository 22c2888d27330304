"""The heart and digits examples, as their users run them."""

import re
import runpy
import sys

import numpy as np
import pytest

from examples import heart_sklearn
from fedgrove_local.simulation import Simulation
from tests.support.outside import outside_data
from tests.support.pages import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def example(stack, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setenv("FEDGROVE_DATA_DIR", str(stack.folder.path))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def overall(output):
    return {
        name: float(score) for name, score in re.findall(r"^([a-z ]+?) +([\d.]+) ", output, re.M)
    }


@pytest.fixture
def made_up(tmp_path):
    """Hospitals whose patients are ill above the age of 55. The third measures no cholesterol."""
    rng = np.random.default_rng(0)
    for index, name in enumerate(heart_sklearn.HOSPITALS):
        table = rng.integers(1, 4, (80, 14)).astype(object)
        table[:, 0], table[:, 4] = (
            rng.integers(35, 75, 80),
            rng.integers(150, 300, 80) * (index != 2),
        )
        table[:, 13], table[::7, 5] = 2 * (table[:, 0] > 55), "?"
        np.savetxt(tmp_path / f"processed.{name}.data", table, "%s", ",")
    return tmp_path


def test_the_hospitals_are_within_two_points_of_pooling_their_records(example):
    scores = overall(example("heart_sklearn.py", outside_data("heart")))
    federated, pooled = scores.pop("federated"), scores.pop("pooled")
    assert abs(federated - pooled) <= 2
    assert len(scores) == 4
    assert federated > max(scores.values())


def test_made_up_hospitals_learn_their_rule(example, made_up):
    assert overall(example("heart_sklearn.py", made_up, "--splits=1"))["federated"] > 85


def test_a_hospital_takes_its_scale_and_its_settings_from_the_federation(stack, made_up):
    hospitals = [heart_sklearn.read(path) for path in sorted(made_up.glob("*.data"))]
    config = {"rounds": 1, "sklearn_params": {"loss": "log_loss", "alpha": 0.25}}
    service = {"current": "per-field", "field_primitives": heart_sklearn.OPERATIONS}
    with Simulation(stack.folder.path) as simulation:
        model, statistics = simulation.run(heart_sklearn.federated, hospitals, config, **service)[2]
    measured = np.concatenate([hospitals[index].chol for index in (0, 1, 3)])
    assert statistics.chol["mean"] == pytest.approx(measured.mean())
    assert model.alpha == 0.25


def test_a_folder_without_the_heart_data_is_explained(example, made_up):
    with pytest.raises(SystemExit, match=r"No such file.*processed\.cleveland\.data"):
        example("heart_sklearn.py", made_up / "absent")
    (made_up / "processed.va.data").write_text("63,1,4\n")
    with pytest.raises(SystemExit, match=r"processed\.va\.data must have 14 columns"):
        example("heart_sklearn.py", made_up)


def test_adam_learns_digits_sooner_and_the_median_outvotes_the_poison(torch, example, tmp_path):
    output = example("digits_pytorch.py", "--rounds=5", "--plot", tmp_path / "digits.svg")
    average, adam, poisoned, median = map(float, re.findall(r"([\d.]+)%", output))
    assert adam > average > 65
    assert median > 50 > 25 > poisoned
    assert "One poisoned site" in (tmp_path / "digits.svg").read_text()
