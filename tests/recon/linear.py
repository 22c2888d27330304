"""y = w * x + b, with `w` global and `b` local: small enough to follow on paper."""

import numpy as np

from fedgrove import recon


class Linear(recon.ReconstructionModel):
    def initial_globals(self, rng):
        return {"w": np.float32(0)}

    def initial_locals(self, rng):
        return {"b": np.float32(0)}

    def predict(self, weights, x):
        return weights["w"] * x + weights["b"]

    def gradients(self, weights, batch, loss, names):
        predictions = self.predict(weights, batch.x)
        slope = loss.gradient(batch.y, predictions)
        return predictions, {"w": slope @ batch.x, "b": slope.sum()}


def client(*labels, batch_size=1):
    """A client whose x counts from 1."""
    x = np.arange(1, len(labels) + 1, dtype=np.float32)
    return recon.in_batches(x, np.array(labels, np.float32), batch_size)


CLIENTS = [client(5, 6, 8), client(5, 5, 9)]


def training(model_fn=Linear, **options):
    return recon.build_fed_recon(model_fn, **{"loss_fn": recon.MeanSquaredError} | options)


def one_round(clients=CLIENTS, model_fn=Linear, **options):
    """Return `w` after a round from 0, and the round's metrics."""
    process = training(model_fn, **options)
    state, metrics = process.next(process.initialize(), clients)
    return float(process.get_model_weights(state)["w"]), metrics
