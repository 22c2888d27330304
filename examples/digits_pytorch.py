"""Train a CNN across sites that each see few of the digits, and compare the services.

    python examples/digits_pytorch.py [--plot digits.png] [--rounds N] [--seed N]

It needs `fedgrove[server,torch]`, scikit-learn and matplotlib. The 1,797 images of 8 x 8 pixels
are those of Alpaydin and Kaynak, which come with scikit-learn.
"""

import argparse
import copy
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import fedgrove.torch
from fedgrove_local.simulation import Simulation

SITES = 7
ADAM = {"name": "adam", "learning_rate": 0.02, "beta_1": 0.5, "beta_2": 0.99, "epsilon": 1e-4}
STUDIES = {
    "Honest sites": {"average": {}, "fedopt": {"server_optimizer": ADAM}},
    "One poisoned site": {"average": {}, "median": {}},
}


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, 10)),
    )


def share_out(rng):
    """Return each site's images and labels, then the test set. Each digit is shared unevenly."""
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    shares = rng.dirichlet([0.5] * SITES, size=10)
    owners = np.array([rng.choice(SITES, p=shares[digit]) for digit in digits.target])
    owners[rng.random(len(owners)) < 0.25] = SITES
    return [(images[owners == owner], labels[owners == owner]) for owner in range(SITES + 1)]


def train(client, site, initial, test, rounds):
    """One site's whole program. Returns the shared model's accuracy after each round."""
    (images, labels), poisoned = site
    model, order, accuracy = copy.deepcopy(initial), torch.Generator().manual_seed(0), []
    # Descending with `maximize` is climbing, and at a high rate it undoes the others' work.
    optimizer = torch.optim.SGD(model.parameters(), 0.1 if poisoned else 0.01, maximize=poisoned)
    for _ in range(rounds):
        model.train()
        for batch in torch.randperm(len(labels), generator=order).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
        fedgrove.torch.exchange(client, model, weighting=len(labels))
        with torch.no_grad():
            accuracy.append((model.eval()(test[0]).argmax(1) == test[1]).float().mean().item())
    return accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", default="digits.png", help="where to draw the learning curves")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The sites are threads already.
    torch.manual_seed(arguments.seed)
    *data, test = share_out(np.random.default_rng(arguments.seed))
    program = partial(train, initial=network(), test=test, rounds=arguments.rounds)

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    with Simulation() as simulation:
        for axes, (title, services) in zip(figure.subplots(1, 2), STUDIES.items(), strict=True):
            sites = [(own, "poisoned" in title and n == 0) for n, own in enumerate(data)]
            for service, settings in services.items():
                accuracy = simulation.run(program, sites, current=service, **settings)[-1]
                print(f"{title}, {service}: {accuracy[-1]:.1%}", flush=True)
                axes.plot(range(1, len(accuracy) + 1), accuracy, label=service)
            axes.set(title=title, xlabel="round", ylabel="test accuracy", ylim=(0, 1))
            axes.locator_params(axis="x", integer=True)
            axes.legend()
    figure.savefig(arguments.plot)
    print(f"The curves are in {arguments.plot}.")


if __name__ == "__main__":
    main()
