"""A leaf's script, with no handling of errors: `leaf.py CLIENT CREDENTIALS SHIFT VALUES`.

It checks every result, and goes on until a file named `enough` appears.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
lazy import branchkey

lazy import fedgrove

kind, path, shift, values = sys.argv[1:]
credentials = json.loads(Path(path).read_text())
if kind == "branchkey":
    client = branchkey.Client(
        branchkey.Credentials.from_dict(credentials),
        branchkey.APIConfig(host=credentials["url"], ssl=True),
        output_dir=f"{path}.results",
    )

    def exchange(layers, weighting):
        # Its own save_weights compresses, which would shrink the upload.
        np.savez(f"{path}.npz", weighting=weighting, layer_0=layers[0], layer_1=layers[1])
        client.file_upload(f"{path}.npz")
        result = Path(client.file_download(client.queue.get(timeout=400)))
        with np.load(result) as archive:
            layers = [archive["layer_0"], archive["layer_1"]]
        result.unlink()
        Path(f"{path}.npz").unlink()
        return layers

else:
    exchange = fedgrove.Client(credentials).exchange

model, enough = np.resize(np.arange(1001, dtype="f4"), int(values)), False
while not enough:
    print("training", flush=True)
    model += int(shift)
    time.sleep(0.1)  # As training would. It leaves the cores to the replicas that are starting.
    # The vote travels with the model, so that both leaves stop after the same round.
    result, votes = exchange([model, np.array([float(Path("enough").exists())])], 1.0)
    model += 1 - int(shift)  # The leaves' shifts are 0 and 2.
    assert np.array_equal(result, model)
    enough = votes[0] > 0
