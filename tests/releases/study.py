"""The study in each release's snapshot: its inputs, and the script that sets it up.

`record.py` runs this file on the release's own Python and SDK, so it uses only documented names,
and only syntax that the oldest release's Python reads.
"""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedgrove import Client, Operator, RoundRefused, recon

SITES = {"north": 1.0, "south": 3.0}
#: The snapshot holds this many results, and the first site's upload for the next round.
ROUNDS = 3
ACCOUNT, PASSWORD = "Åsa", "a long and private phrase"
_EXPIRY = {"input_expiry_time_s": 86400, "results_expiry_time_s": 86400}


def update(site, number):
    """Return what a site sends in a round. It takes no random numbers, which NumPy may change."""
    values = (np.arange(60.0) * (7 + number) + 11 * SITES[site]) % 23 / 8 - number
    return {"kernel": values[:48].reshape(6, 8).astype(np.float32), "bias": values[48:]}


def recon_process():
    return recon.build_fed_recon(
        lambda: recon.MatrixFactorization(6, 2),
        loss_fn=recon.MeanSquaredError,
        server_optimizer_fn=recon.build_adam(0.05),
    )


def recon_round(state):
    ratings = [np.arange(6.0) * user % 5 + 1 for user in (1, 2, 3)]
    users = [recon.in_batches(np.arange(6), each, 2) for each in ratings]
    return recon_process().next(state, users).state


def _train(operator, tree):
    service = {
        "current": "fedopt",
        "files_per_aggregation": len(SITES),
        "server_optimizer": {"name": "adam", "learning_rate": 0.05},
    }
    branch = operator.create_branch(tree.id, "model", service | _EXPIRY, {"epochs": 2})
    command = Path(sys.executable).with_name("fedgrove")
    subprocess.run([command, "leaf", "create", "model", *SITES, "--data-dir=data"], check=True)
    operator.revoke_leaf(branch.id, operator.create_leaf(branch.id, "former").id)
    operator.set_run(branch.id, "start")
    clients = {site: Client(f"{site}.json", output_dir="scratch") for site in SITES}

    def upload(site, number):
        client = clients[site]
        client.file_upload(client.save_weights("scratch/update", SITES[site], update(site, number)))

    for number in range(1, ROUNDS + 1):
        for site in SITES:
            upload(site, number)
        for site, client in clients.items():
            client.file_download(result := client.queue.get(timeout=60))
            client.send_performance_metrics(result, {"loss": SITES[site] / number})
    upload("north", ROUNDS + 1)


def _count_cases(operator, tree):
    """Leave a refused round and a result behind, in a run that has been stopped."""
    service = {"current": "per-field", "files_per_aggregation": 1}
    branch = operator.create_branch(tree.id, "counts", service | _EXPIRY)
    client = Client(operator.create_leaf(branch.id, "east").model_dump())
    operator.set_run(branch.id, "start")
    with suppress(RoundRefused):
        client.exchange({"cases": np.array([12, 30])})
    operator.assign(branch.id, {"cases": "sum"})
    operator.set_run(branch.id, "start")
    client.exchange({"cases": np.array([12, 30])})
    operator.set_run(branch.id, "stop")


def main():
    operator = Operator.from_file("data/operator.json")
    tree = operator.create_tree("study")
    account = operator.create_account(ACCOUNT)
    operator.set_password(PASSWORD, account.id)
    operator.set_member(tree.id, ACCOUNT, "viewer")
    key = operator.create_key("scripts", account.id)
    Path("viewer-key.json").write_text(json.dumps(key.api_key))
    _count_cases(operator, tree)
    _train(operator, tree)

    state = recon_round(recon_round(recon_process().initialize(5)))
    state.save("recon-state.npz")
    np.savez("recon-next-weights.npz", **recon_round(state).global_model_weights)


if __name__ == "__main__":
    main()
