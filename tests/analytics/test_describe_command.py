"""`fedgrove describe` and the heart example, as users run them."""

import json
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.support.federation import in_parallel

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/heart_describe.py")
SITE = "patient,age,ward\n" + "".join(f"name-{i},{40 + i},{'AB'[i > 20]}\n" for i in range(24))


def test_the_example_agrees_with_numpy_on_the_four_hospitals(stack, heart, capsys):
    EXAMPLE["tell"](stack.access, heart)
    assert "agree with NumPy on the 920 pooled records" in capsys.readouterr().out


def test_four_hospitals_run_the_command_on_their_own_files(per_field, cli, heart, tmp_path):
    def hospital(leaf, name):
        (tmp_path / f"{name}.json").write_text(json.dumps(leaf.credentials))
        return cli.json(
            *("describe", heart / f"processed.{name}.data", "--credentials", f"{name}.json"),
            *("--names", EXAMPLE["NAMES"], "--columns", "chol,oldpeak,ca", "--categories", "cp"),
            *("--missing", "?", "--missing", "chol=0", "--exact", "--percentiles", "0.5,50,99.5"),
            *("--log", f"{name}.jsonl"),
        )

    first, *others = in_parallel(hospital, per_field(4).leaves, EXAMPLE["HOSPITALS"])
    assert others == [first] * 3
    records = np.concatenate([EXAMPLE["read"](heart, name) for name in EXAMPLE["HOSPITALS"]])
    for name in ("chol", "oldpeak"):
        found, values = first["columns"][name], records[name][~np.isnan(records[name])]
        assert (found["count"], found["missing"]) == (len(values), 920 - len(values))
        assert found["std"] == pytest.approx(values.std(ddof=1), rel=1e-13)
        assert list(found["percentiles"].values()) == list(np.percentile(values, [0.5, 50, 99.5]))
    assert first["columns"]["cp"]["counts"] == {"4": 496, "3": 204, "2": 174, "1": 46}
    assert (first["columns"]["ca"]["sites"], first["columns"]["ca"]["withheld"]) == (1, 3)


def test_a_dry_run_shows_what_the_log_then_keeps_and_only_named_columns_are_in_it(
    per_field, cli, tmp_path
):
    branch = per_field(1)
    (tmp_path / "leaf.json").write_text(json.dumps(branch.leaves[0].credentials))
    (tmp_path / "site.csv").write_text(SITE)
    command = ["describe", "site.csv", "--credentials=leaf.json", "--columns=age", "--bins=2"]
    command += ["--categories=ward"]
    rehearsed = cli.json(*command, "--dry-run")
    assert 'ward: names ["A"]' in cli(*command, "--dry-run")
    assert branch.get("/aggregations") == []

    table = cli(*command, "--plot=pooled.png")
    assert ["age", "24", "0", "51.5"] in [line.split()[:4] for line in table.splitlines()]
    log = (tmp_path / "fedgrove-describe.jsonl").read_text()
    sent = [json.loads(line)["columns"] for line in log.splitlines()]
    assert sent == [each["columns"] for each in rehearsed]
    assert not any(word in log for word in ("patient", "name-", '"B"'))
    assert (tmp_path / "pooled.png").read_bytes().startswith(b"\x89PNG")


def test_a_mistake_is_one_line(cli, tmp_path):
    (tmp_path / "site.csv").write_text(SITE)
    assert "--columns" in cli.error("describe", "site.csv", "--dry-run")
    told = cli.error("describe", "site.csv", "--dry-run", "--columns=patient")
    assert "Row 2, column 'patient': 'name-0' is not a number" in told


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (SITE + ",1236,\nAnzahl,24,\n", "--skip-rows 26,27"),
        (SITE.replace(",A", ",Łódź"), "--encoding cp1250"),
        (SITE.replace(",A", ",DE").replace(",B", ",NA"), "--not-missing ward=NA"),
    ],
    ids=["total", "encoding", "NA"],
)
def test_an_errors_advice_can_be_typed_as_it_is(cli, tmp_path, content, advice):
    (tmp_path / "site.csv").write_text(content, "cp1250")
    command = ["describe", "site.csv", "--dry-run", "--columns=age", "--categories=ward"]
    assert advice in cli.error(*command)
    assert cli.json(*command, *shlex.split(advice))[1]["columns"]["age"]["sum"] == 1236


def test_dates_and_durations_are_shown_drawn_and_logged_as_such(per_field, cli, tmp_path):
    (tmp_path / "leaf.json").write_text(json.dumps(per_field(1).leaves[0].credentials))
    rows = "".join(
        f"{day}/01/2020 {day}:00:00 {'>=90' if day > 25 else day}\n" for day in range(1, 31)
    )
    (tmp_path / "site.txt").write_text(f"seen stay egfr\n{rows}")
    command = [
        "describe",
        "site.txt",
        "--columns=seen,stay,egfr",
        "--missing=egfr=>=90",
        "--bins=2",
    ]
    assert 'min "2020-01-01 00:00:00"' in cli(*command, "--dry-run")
    lines = [
        each.split()
        for each in cli(*command, "--credentials=leaf.json", "--plot=a.svg").splitlines()
    ]
    assert ["mean", "2020-01-15", "12:00:00"] in lines
    assert ["mean", "15:30:00"] in lines
    assert ["egfr", "25", "5", "13"] in [line[:4] for line in lines]
    assert "records per 14.5 days" in (tmp_path / "a.svg").read_text()
