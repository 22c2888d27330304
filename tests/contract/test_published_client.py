"""BranchKey's own client, unmodified, as a black box."""

import json

import branchkey
import numpy as np
import pytest

from tests.support.federation import in_parallel

ROUNDS = 4


@pytest.fixture
def published(tmp_path):
    def connect(leaf, **options):
        return branchkey.Client(
            credentials=branchkey.Credentials.from_dict(leaf.credentials),
            api_config=branchkey.APIConfig(host=leaf.credentials["url"], ssl=False),
            output_dir=str(tmp_path / leaf.id),
            **options,
        )

    return connect


def step(model, index):
    return [layer + np.float32(index + 1) for layer in model]


def train_through_files(client, index, folder):
    """The loop of BranchKey's users, which either client must run."""
    model = [np.zeros((4, 3), np.float32)] * 11
    with client:
        for _ in range(ROUNDS):
            client.file_upload(
                client.save_weights(f"{folder}/{index}", index + 1, step(model, index))
            )
            result = client.queue.get(block=True, timeout=60)
            with np.load(client.file_download(result)) as archive:
                model = [archive[name] for name in archive.files]
            assert client.send_performance_metrics(result, json.dumps({"loss": 1}), "train")
        assert (client.run_status, client.run_number) == ("start", 1)
        assert client.get_branch_config()["model_config"] == {"rate": 0.1}
    return model


@pytest.mark.parametrize("others", ["published", "files", "exchange"])
def test_it_trains_alone_and_beside_our_client(federation, published, tmp_path, others):
    branch = federation(3, model_config={"rate": 0.1})

    def train(index, leaf):
        if index == 0 or others == "published":
            return train_through_files(published(leaf), index, tmp_path)
        client = leaf.client(output_dir=tmp_path / leaf.id)
        if others == "files":
            return train_through_files(client, index, tmp_path)
        model = [np.zeros((4, 3), np.float32)] * 11
        for _ in range(ROUNDS):
            model = client.exchange(step(model, index), index + 1, timeout=60)
        return model

    for model in in_parallel(train, range(3), branch.leaves):
        np.testing.assert_allclose(model, np.full((11, 4, 3), ROUNDS * 14 / 6), rtol=1e-6)
    assert [row["status"] for row in branch.get("/aggregations")] == ["complete"] * ROUNDS


def test_it_waits_for_the_run_to_start(federation, published, tmp_path):
    branch = federation(1, start=False)
    waiting = branchkey.RunConfig(wait_for_run=True, check_interval_s=1)
    with published(branch.leaves[0], run_config=waiting) as client:
        path = client.save_weights(f"{tmp_path}/w", 1, [np.ones(2)])
        in_parallel(
            lambda act: act(), [lambda: client.file_upload(path), lambda: branch.set_run("start")]
        )
        assert client.queue.get(timeout=60) == branch.get("/aggregations")[0]["id"]
