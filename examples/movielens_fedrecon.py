"""Recommend films with Federated Reconstruction, and score users whom training never saw.

    python examples/movielens_fedrecon.py --ratings ml-1m/ratings.dat [--paper] [--seed N]

The data is MovieLens-1M, by GroupLens (Harper and Konstan), for research use:
https://grouplens.org/datasets/movielens/1m/. The last line printed is the result, as JSON.
"""

import argparse
import importlib.util
import json
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
lazy from matplotlib.figure import Figure

from fedgrove import recon

# The protocol of Singhal et al. 2021 (arXiv 2102.03448), which both recipes keep.
BATCH_SIZE = 5
MOST_RATINGS = 300
CLIENTS_PER_ROUND = 100

Curve = dict[int, dict[str, float]]


@dataclass(frozen=True)
class Recipe:
    model: Callable[[int], recon.ReconstructionModel]
    loss: Callable[[], recon.Loss]
    split: recon.DatasetSplitFn
    server: recon.Optimizer
    client: recon.Optimizer
    reconstruction: recon.Optimizer
    rounds: int
    #: Whether a training user shuffles anew each round, so that every rating gets to be a query.
    reshuffle: bool


def split_and_merge(batches: Sequence[recon.Batch]) -> tuple[list[recon.Batch], list[recon.Batch]]:
    """Alternate batches as the paper does, then take each half whole: 12 steps and 1 step."""

    def merged(half: Sequence[recon.Batch]) -> list[recon.Batch]:
        return [recon.Batch(*map(np.concatenate, zip(*half, strict=True)))] if half else []

    return merged(batches[0::2]) * 12, merged(batches[1::2])


PAPER = Recipe(
    model=partial(recon.MatrixFactorization, num_factors=50),
    loss=recon.MeanSquaredError,
    split=recon.build_dataset_split_fn(recon_epochs=5, recon_steps_max=50, split_dataset=True),
    server=recon.build_sgdm(1.0),
    client=recon.build_sgdm(0.5),
    reconstruction=recon.build_sgdm(0.1),
    rounds=500,
    reshuffle=False,
)
DEFAULT = Recipe(
    model=partial(
        recon.MatrixFactorization,
        num_factors=20,
        biases=True,
        offset=3.6,
        item_l2=0.01,
        user_l2=5.0,
        user_bias_l2=2.0,
        rating_range=(1, 5),
    ),
    loss=recon.Huber,
    split=split_and_merge,
    server=recon.build_adagrad(0.15, initial_preconditioner_value=5e-7),
    client=recon.build_sgdm(1.0),
    reconstruction=recon.build_sgdm(0.5, momentum=0.7, nesterov=True),
    rounds=1000,
    reshuffle=True,
)


@dataclass(frozen=True)
class User:
    items: NDArray[np.intp]
    ratings: NDArray[np.float32]

    def shuffled(self, rng: np.random.Generator) -> User:
        """The first shuffle also picks the ratings that the user brings to every round."""
        order = rng.permutation(len(self.items))[:MOST_RATINGS]
        return User(self.items[order], self.ratings[order])

    def batches(self) -> list[recon.Batch]:
        return recon.in_batches(self.items, self.ratings, BATCH_SIZE)


def read_ratings(path: Path) -> NDArray[np.float64]:
    """Return rows of (user, item, rating), ordered so that the file's own order has no effect."""
    if zipfile.is_zipfile(path):
        with np.load(path) as arrays:
            if not {"user", "item", "rating"} <= set(arrays):
                raise ValueError(
                    "an archive must hold the arrays user, item and rating, found "
                    f"{list(arrays)}; unzip GroupLens's download and give its ratings.dat"
                )
            table = np.column_stack([arrays["user"], arrays["item"], arrays["rating"]])
    else:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
            lines = (line.replace("::", ",") for line in file if line.strip())
            try:
                table = np.loadtxt(lines, delimiter=",", usecols=(0, 1, 2), ndmin=2)
            except ValueError as error:
                raise ValueError(
                    f"each line must be user::item::rating::time, in UTF-8 ({error})"
                ) from None
    table = table.astype(np.float64)
    valid = np.isfinite(table).all(axis=1) & (table[:, 2] >= 1) & (table[:, 2] <= 5)
    if not valid.all():
        raise ValueError(f"ratings must be from 1 to 5, found {table[~valid][0].tolist()}")
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    # A repeated rating could land in both halves, and be predicted from itself.
    if (repeated := table[1:][(table[1:, :2] == table[:-1, :2]).all(axis=1)]).size:
        raise ValueError("user {:.0f} rates item {:.0f} more than once".format(*repeated[0]))
    return table


def split_users(
    table: NDArray[np.float64], rng: np.random.Generator
) -> tuple[list[User], list[User], list[User]]:
    """Return training, validation and test users, 80/10/10, each with their ratings shuffled."""
    starts = np.unique(table[:, 0], return_index=True)[1]
    if len(starts) < 10:
        raise ValueError(f"an 80/10/10 split needs at least 10 users, found {len(starts)}")
    items = np.split(np.unique(table[:, 1], return_inverse=True)[1], starts[1:])
    ratings = np.split(table[:, 2].astype(np.float32), starts[1:])
    users = [User(items[n], ratings[n]).shuffled(rng) for n in rng.permutation(len(starts))]
    first, second = len(users) * 8 // 10, len(users) * 9 // 10
    parts = users[:first], users[first:second], users[second:]
    if not all(any(len(user.items) > BATCH_SIZE for user in part) for part in parts):
        raise ValueError(f"too few users have the {BATCH_SIZE + 1} ratings that a query needs")
    return parts


class Experiment:
    def __init__(self, recipe: Recipe, num_items: int, seed: int) -> None:
        self._recipe, self._seed = recipe, seed
        shared: dict[str, Any] = {
            "model_fn": lambda: recipe.model(num_items),
            "loss_fn": recipe.loss,
            "reconstruction_optimizer_fn": recipe.reconstruction,
            "dataset_split_fn": recipe.split,
        }
        self._training = recon.build_fed_recon(
            **shared, server_optimizer_fn=recipe.server, client_optimizer_fn=recipe.client
        )
        self._evaluation = recon.build_fed_recon_eval(
            **shared, metrics_fn=lambda: [recon.root_mean_squared_error(), recon.rating_accuracy()]
        )

    def train(
        self, users: list[User], validation: list[User], rounds: int, rng: np.random.Generator
    ) -> tuple[recon.Weights, Curve]:
        state, curve = self._training.initialize(self._seed), Curve()
        for number in tqdm(range(1, rounds + 1), "Training", unit="round", disable=None):
            chosen = [users[n] for n in rng.permutation(len(users))[:CLIENTS_PER_ROUND]]
            if self._recipe.reshuffle:
                chosen = [user.shuffled(rng) for user in chosen]
            state, _ = self._training.next(state, [user.batches() for user in chosen])
            if number % max(1, rounds // 10) == 0 or number == rounds:
                curve[number] = score = self.score(state.global_model_weights, validation)
                tqdm.write(
                    f"round {number}: validation RMSE {score['rmse']:.4f}, "
                    f"accuracy {score['accuracy']:.1%}",
                    sys.stderr,
                )
        return self._training.get_model_weights(state), curve

    def score(self, weights: recon.Weights, users: list[User]) -> dict[str, float]:
        """Rebuild each user from their support ratings, and score their query ratings."""
        state = self._evaluation.set_model_weights(self._evaluation.initialize(self._seed), weights)
        _, metrics = self._evaluation.next(state, [user.batches() for user in users])
        return {name: metrics["client_work"]["eval"][name] for name in ("rmse", "accuracy")}


def plot(curve: Curve, path: Path) -> None:

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("rmse", "accuracy"), strict=True):
        axes.plot(list(curve), [score[name] for score in curve.values()], marker="o")
        axes.set(xlabel="round", ylabel=f"validation {name}")
    figure.savefig(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--ratings", type=Path, required=True, help="ratings.dat, or an .npz of user, item, rating")
    add("--paper", action="store_true", help="use the authors' settings")
    add("--seed", type=int, default=0, help="picks the split of users and the training")
    add("--rounds", type=int, help="instead of the recipe's own number")
    add("--shuffle-once", action="store_true", help="keep each training user's halves fixed")
    add("--plot", type=Path, help="draw the learning curve in this .png, .svg or .pdf")
    arguments = parser.parse_args()
    if arguments.seed < 0:
        parser.error(f"--seed must not be negative, found {arguments.seed}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, found {arguments.rounds}")
    if path := arguments.plot:  # Checked now, rather than after a minute of training.
        if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
            parser.error(f"--plot must be a .png, .svg or .pdf in an existing folder, found {path}")
        if not importlib.util.find_spec("matplotlib"):
            parser.error("--plot needs matplotlib: pip install matplotlib")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    started = time.perf_counter()
    rng = np.random.default_rng(arguments.seed)
    try:
        table = read_ratings(arguments.ratings)
        training, validation, test = split_users(table, rng)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(f"Cannot use {arguments.ratings}: {error}") from None

    recipe = PAPER if arguments.paper else DEFAULT
    if arguments.shuffle_once:
        recipe = replace(recipe, reshuffle=False)
    experiment = Experiment(recipe, len(np.unique(table[:, 1])), arguments.seed)
    weights, curve = experiment.train(training, validation, arguments.rounds or recipe.rounds, rng)
    result = {name: round(value, 4) for name, value in experiment.score(weights, test).items()}
    if arguments.plot:
        plot(curve, arguments.plot)
    print(json.dumps(result | {"seconds": round(time.perf_counter() - started, 1)}))


if __name__ == "__main__":
    main()
