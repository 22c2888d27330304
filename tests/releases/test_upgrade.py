"""What each release stored opens whole, and its run goes on. Every migration must pass this."""

import json
import re
import tarfile

import numpy as np
import pytest

from fedgrove import APIConfig, Client, Operator, recon
from fedgrove_local.background import background_stack
from tests.releases import study
from tests.releases.record import FOLDER, read_everything
from tests.support.command import Command
from tests.support.federation import api, data, failure, in_parallel
from tests.support.visitor import Visitor
from tests.training.reference import Adam

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(params=["0.1.0"])
def snapshot(request, tmp_path):
    with tarfile.open(FOLDER / f"{request.param}.tar.zst") as packed:
        packed.extractall(tmp_path, filter="tar")  # The default would reset the folders' modes.
    return tmp_path


def right_models():
    """Yield each round's model, by the formulas of Adam."""
    fields = {"kernel": Adam(), "bias": Adam()}
    for number in range(1, study.ROUNDS + 3):
        updates = [study.update(site, number) for site in study.SITES]
        yield {
            name: adam.round([each[name] for each in updates], list(study.SITES.values()))
            for name, adam in fields.items()
        }


def assert_model(found, right):
    assert found.keys() == right.keys()
    for name, values in right.items():
        tolerance = 8 * np.finfo(values.dtype).eps
        np.testing.assert_allclose(found[name], values, tolerance, tolerance, strict=True)


def as_recorded(found, recorded):
    """Return an answer without the keys that have been added since it was recorded."""
    match found, recorded:
        case dict(), dict():
            return {key: as_recorded(found[key], recorded[key]) for key in found if key in recorded}
        case list(), list() if len(found) == len(recorded):
            return list(map(as_recorded, found, recorded, strict=True))
    return found


def check_records(snapshot, access):
    recorded, found = json.loads((snapshot / "answers.json").read_text()), read_everything(access)
    del found["/audit?type=account"][0]  # Starting a stack makes a sign-in link.
    for path, answer in recorded.items():
        # The snapshot's round has waited so long that the server may already have said so.
        rows = [row for row in found[path] if row.get("type") != "round.held_up"]
        assert as_recorded(rows, answer) == answer, path


def check_the_viewers_access(snapshot, url):
    data(Visitor(url).try_password(study.ACCOUNT, study.PASSWORD))
    with api(url, json.loads((snapshot / "viewer-key.json").read_text())) as viewer:
        (tree,) = data(viewer.get("/trees"))
        failure(viewer.delete(f"/trees/{tree['id']}"), 403)


def check_results_and_finish_the_round(snapshot, access):
    *stored, interrupted, following = right_models()
    with Operator(access.url, access.api_key) as operator:
        ids = {branch.name: branch.id for branch in operator.branches()}
        results = {
            name: [operator.result(i, each.id) for each in operator.aggregations(i) if each.round]
            for name, i in ids.items()
        }
        kept = {
            name: [(each.kept, each.sites) for each in operator.aggregations(i) if each.round]
            for name, i in ids.items()
        }
    assert kept["model"] == [("last_model", 2), *[(None, 2)] * (study.ROUNDS - 1)]
    assert kept["counts"] == [(None, 1)]
    assert results["counts"][0]["cases"].tolist() == [12, 30]
    for found, right in zip(reversed(results["model"]), stored, strict=True):
        assert_model(found, right)

    def exchange(site, number):
        with Client(snapshot / f"{site}.json", APIConfig(host=access.url)) as client:
            client.latest()
            return client.exchange(study.update(site, number), study.SITES[site], timeout=60)

    assert_model(exchange("south", study.ROUNDS + 1), interrupted)
    for found in in_parallel(exchange, list(study.SITES), [study.ROUNDS + 2] * 2):
        assert_model(found, following)


@pytest.mark.parametrize("source", ["data folder", "backup", "new backup of the data folder"])
def test_a_stack_in_mid_round_opens_whole_and_finishes_the_round(snapshot, source):
    folder, backup, cli = snapshot / "data", snapshot / "backup.tar", Command(snapshot)
    if source == "new backup of the data folder":  # As if it were taken just after upgrading.
        cli("backup", backup := snapshot / "new.tar", "--data-dir", folder)
    if source != "data folder":
        cli("restore", backup, "--data-dir", folder := snapshot / "restored")
    with background_stack(folder) as stack:
        check_records(snapshot, stack.access)
        check_the_viewers_access(snapshot, stack.access.url)
        check_results_and_finish_the_round(snapshot, stack.access)
        in_use = stack.running.settings["FEDGROVE_STORAGE_ACCESS_KEY"]
    assert re.fullmatch("[0-9a-f]{48}", in_use)
    assert stack.folder.secrets().minio_access_key == in_use


def test_a_saved_fedrecon_state_goes_on_as_the_release_would_have(snapshot):
    state = study.recon_round(recon.LearningState.load(snapshot / "recon-state.npz"))
    assert (state.seed, state.rounds, state.steps) == (5, 3, 3)
    with np.load(snapshot / "recon-next-weights.npz") as right:
        assert_model(state.global_model_weights, dict(right))
