"""Runs the demo's study through a real stack, and checks every result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from typer import echo

from fedgrove import Client, Operator
from fedgrove_cli.demo import study
from fedgrove_cli.output import fail
from fedgrove_local.background import background_stack
from fedgrove_schema.layout import Array

type Layers = list[Array]


def run(rounds: int, seed: int) -> None:
    sites, test = study.generate(seed)
    echo("Starting PostgreSQL, RabbitMQ, MinIO and Fedgrove's four services...")
    with background_stack() as stack, ThreadPoolExecutor(len(sites)) as threads:
        clients = _join(Operator(stack.access.url, stack.access.api_key), len(sites))
        echo(
            f"\n{len(sites)} sites hold unequal records, and none sees all {study.CLASSES} classes:"
        )
        for client, site in zip(clients, sites, strict=True):
            classes = " ".join(map(str, np.unique(site.labels)))
            echo(f"  {client.credentials.name}  {len(site.labels):5} records of classes {classes}")
        echo("\nAccuracy on held-out records\nround  federated  best lone site  matches NumPy")
        models = alone = [study.initial_model(seed)] * len(sites)
        for number in range(1, rounds + 1):
            updates = list(map(study.train, models, sites, strict=True))
            models = list(threads.map(_exchange, clients, updates, study.SITE_SIZES))
            if not all(is_average(model, updates) for model in models):
                fail(f"The result of round {number} is not the weighted mean of its uploads.")
            alone = list(map(study.train, alone, sites, strict=True))
            best = max(study.accuracy(model, test) for model in alone)
            echo(f"{number:5}  {study.accuracy(models[0], test):9.1%}  {best:14.1%}  yes")
    echo("\nNo record left its site. To run a federation of your own: fedgrove up")


def _join(operator: Operator, count: int) -> list[Client]:
    service = {
        "current": "average",
        "files_per_aggregation": count,
        "input_expiry_time_s": 600,
        "results_expiry_time_s": 600,
    }
    branch = operator.create_branch(operator.create_tree("demo").id, "demo", service)
    operator.set_run(branch.id, "start")
    leaves = [operator.create_leaf(branch.id, f"site-{index + 1}") for index in range(count)]
    return [Client(leaf.model_dump()) for leaf in leaves]


def _exchange(client: Client, model: Layers, weighting: int) -> Layers:
    result: Layers = client.exchange(model, weighting, timeout=60)
    return result


def is_average(result: Layers, updates: list[Layers]) -> bool:
    expected = [
        np.average(np.array(layers, np.float64), axis=0, weights=study.SITE_SIZES)
        for layers in zip(*updates, strict=True)
    ]
    return all(
        got.shape == wanted.shape and np.allclose(got, wanted, rtol=1e-7, atol=1e-12)
        for got, wanted in zip(result, expected, strict=True)
    )
