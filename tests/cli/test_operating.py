import stat
from uuid import uuid4

import numpy as np
import pytest

from fedgrove import Client
from tests.support.command import Command
from tests.support.federation import in_parallel


@pytest.fixture
def name():
    return f"study-{uuid4().hex[:8]}"


def test_three_commands_set_up_five_sites(cli, tmp_path, name):
    sites = ["a", "b", "St. Mary's", "../d", "e"]
    cli("branch", "create", name, "--quorum", 5)
    made = cli.json("leaf", "create", name, *sites)
    cli("run", "start", name.upper())

    files = [tmp_path / row["credentials"] for row in made]
    assert set(files) == set(tmp_path.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert cli.json("run", "status", name)["waiting_for"] == sites
    results = in_parallel(
        lambda f, v: Client(f).exchange([np.full(1, v)], 1), files, np.arange(5.0)
    )
    assert np.ravel(results).tolist() == [2] * 5
    assert "St. Mary's" in cli("leaf", "list", name)
    assert "complete" in cli("result", "list", name)


def test_credentials_are_never_overwritten(cli, tmp_path, name):
    cli("branch", "create", name, "--quorum", 1)
    (tmp_path / "b.json").write_text("precious")
    assert "would be overwritten" in cli.error("leaf", "create", name, "a", "b")
    assert (tmp_path / "b.json").read_text() == "precious"
    assert cli.json("leaf", "list", name) == []


def test_mistakes_get_one_line(cli, name):
    assert "no branch" in cli.error("run", "start", name)
    create = ("branch", "create", name, "--quorum", 2)
    assert "meta_learning_rate" in cli.error(*create, "--service", "maml")
    assert "absent.json: No such file" in cli.error(*create, "--model-config", "absent.json")
    cli(*create)
    assert "already has a branch" in cli.error(*create)
    assert "the branch has 0 leaves" in cli.run("run", "start", name).stderr


def test_a_remote_server_is_named_in_the_environment(stack, federation, tmp_path):
    branch = federation(1)
    remote = Command(tmp_path, FEDGROVE_URL=stack.access.url, FEDGROVE_API_KEY=stack.access.api_key)
    assert remote.json("branch", "show", f"tree-{branch.name}/{branch.name}")["id"] == branch.id


def test_a_service_names_the_settings_that_it_lacks(tmp_path):
    assert "FEDGROVE_DATABASE_URL" in Command(tmp_path).error("serve", "aggregator")


def test_a_refused_setting_is_named_by_its_option(cli, name):
    assert "(--quorum): Input should be" in cli.error("branch", "create", name, "--quorum=0")
    assert "(--min-files)" in cli.error("branch", "create", name, "--quorum=2", "--deadline=5")
    made = cli.json("branch", "create", name, "--quorum=2", "--service=Median")
    assert made["service"]["current"] == "median"


def test_what_windows_makes_of_variables_files_and_pipes(stack, tmp_path, name):
    url, key = f'"{stack.access.url}"', f'"{stack.access.api_key}"\r'
    cli = Command(tmp_path, FEDGROVE_URL=url, FEDGROVE_API_KEY=key, PYTHONIOENCODING="cp1252")
    (tmp_path / "model.json").write_text('{"site": "Łask"}', "utf-16")
    cli("branch", "create", name, "--quorum=1", "--model-config=model.json")
    assert r"\u0141" in cli("branch", "show", name)
    cli("leaf", "create", name, "north")
    file = tmp_path / "north.json"
    file.write_text(file.read_text(), "utf-16")
    cli("leaf", "rotate", name, "north")
    cli.env["FEDGROVE_API_KEY"] = f"\u201c{stack.access.api_key}\u201d"
    assert "copy it again" in cli.error("branch", "list")


def test_the_status_tells_a_site_that_is_training_from_one_that_is_gone(cli, federation):
    branch = federation(2)
    branch.leaves[0].client()
    status = cli("run", "status", branch.name)
    assert "Waiting for: site-0, site-1\nNot connected: site-1\n" in status
