"""Four hospitals fit one logistic regression for heart disease, and no record leaves any of them.

    python examples/heart_sklearn.py FOLDER [--splits N]

It needs `fedgrove[server]`, pandas and scikit-learn. FOLDER holds the four `processed.*.data` files
of the UCI Heart Disease data, by Janosi, Steinbrunn, Pfisterer and Detrano:
https://doi.org/10.24432/C52P4X.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import train_test_split

from fedgrove_local.simulation import Simulation

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
# The three columns that follow these were seldom recorded outside Cleveland.
FEATURES = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
# The branch's owner sets this once, and every site reads it.
MODEL_CONFIG = {
    "rounds": 15,
    "sklearn_params": {"loss": "log_loss", "learning_rate": "constant", "eta0": 0.003},
}
# One per-field branch serves both `describe` and the training.
OPERATIONS = {"coef": "weighted_mean", "intercept": "weighted_mean"}


def read(path):
    table = pd.read_csv(path, header=None, na_values="?", dtype=float, skipinitialspace=True)
    if table.shape[1] != 14 or table[13].isna().any():
        raise ValueError(f"{path} must have 14 columns, of which the last is the diagnosis")
    patients = table.iloc[:, : len(FEATURES)].set_axis(FEATURES, axis=1)
    # A cholesterol or a blood pressure of 0 was not measured.
    return patients.replace({"chol": 0, "trestbps": 0}, np.nan).assign(ill=table[13] > 0)


def scaled(patients, statistics):
    """Standardise the features. A missing value becomes the mean."""
    mean, std = statistics.loc["mean"], statistics.loc["std"]
    return ((patients[FEATURES] - mean) / std.where(std > 0)).fillna(0).to_numpy(float)


def federated(client, patients):
    """One hospital's whole program. Returns the shared model, and the statistics that it needs."""
    config = client.get_branch_config()["model_config"]
    statistics = client.describe(patients[FEATURES], percentiles=()).to_pandas()
    model = SGDClassifier(**config["sklearn_params"], random_state=0)
    features = scaled(patients, statistics)
    for _ in range(config["rounds"]):
        model.partial_fit(features, patients.ill, classes=[False, True])
        own = {"coef": model.coef_, "intercept": model.intercept_}
        model.coef_, model.intercept_ = client.exchange(own, weighting=len(patients)).values()
    return model, statistics


def in_one_place(patients):
    statistics = patients[FEATURES].describe()
    return LogisticRegression().fit(scaled(patients, statistics), patients.ill), statistics


def compare(simulation, hospitals, seed):
    """Return each model's accuracy on the held-out patients of all hospitals, and of each."""
    splits = [
        train_test_split(h, test_size=0.3, stratify=h.ill, random_state=seed) for h in hospitals
    ]
    train, test = zip(*splits, strict=True)
    service = {"current": "per-field", "field_primitives": OPERATIONS}
    models = {
        "federated": simulation.run(federated, train, MODEL_CONFIG, **service)[0],
        "pooled": in_one_place(pd.concat(train)),
        **{f"{name} alone": in_one_place(own) for name, own in zip(HOSPITALS, train, strict=True)},
    }
    held_out = {"all": pd.concat(test), **dict(zip(HOSPITALS, test, strict=True))}
    scores = {
        name: {site: model.score(scaled(p, statistics), p.ill) for site, p in held_out.items()}
        for name, (model, statistics) in models.items()
    }
    return pd.DataFrame(scores).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds processed.cleveland.data and the others")
    parser.add_argument("--splits", type=int, default=10, help="how many 70/30 splits to average")
    arguments = parser.parse_args()
    if arguments.splits < 1:
        parser.error("--splits must be at least 1")
    try:
        hospitals = [read(arguments.folder / f"processed.{name}.data") for name in HOSPITALS]
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot use {arguments.folder}: {error}") from None
    with Simulation() as simulation:
        scores = [compare(simulation, hospitals, seed) for seed in range(arguments.splits)]
    print(f"Accuracy (%) on held-out patients, by hospital, over {len(scores)} splits")
    print((100 * sum(scores) / len(scores)).round(1).to_string())


if __name__ == "__main__":
    main()
