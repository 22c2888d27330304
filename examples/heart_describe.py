"""Four hospitals learn the statistics of their 920 patients, and no record leaves any of them.

    python examples/heart_describe.py FOLDER

FOLDER holds the four `processed.*.data` files of the Heart Disease data set in the UCI Machine
Learning Repository. They were collected by Andras Janosi (Hungarian Institute of Cardiology,
Budapest), William Steinbrunn (University Hospital, Zurich), Matthias Pfisterer (University
Hospital, Basel) and Robert Detrano (V.A. Medical Center, Long Beach, and Cleveland Clinic).

The example starts its own stack, and plays each hospital in a thread.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fedgrove import Client, Operator
from fedgrove_local.background import background_stack

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
NAMES = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
MEASURES = ["age", "trestbps", "chol", "thalach", "oldpeak"]
PERCENTILES = [0.5, 25, 50, 75, 99.5]


def read(folder, hospital):
    """`?` marks a missing value, and so does a cholesterol or a blood pressure of 0."""
    records = np.genfromtxt(folder / f"processed.{hospital}.data", delimiter=",", names=NAMES)
    for name in ("chol", "trestbps"):
        records[name][records[name] == 0] = np.nan
    return records


def create_federation(operator):
    """The operator's part. No field needs an operation: describe brings its own."""
    service = {
        "current": "per-field",
        "files_per_aggregation": len(HOSPITALS),
        "input_expiry_time_s": 600,
        "results_expiry_time_s": 600,
    }
    branch = operator.create_branch(operator.create_tree("heart").id, "statistics", service)
    leaves = [operator.create_leaf(branch.id, name).model_dump() for name in HOSPITALS]
    operator.set_run(branch.id, "start")
    return leaves


def hospital(credentials, records):
    """All that runs at a hospital."""
    with Client(credentials) as client:
        safe = client.describe(records, PERCENTILES, columns=MEASURES, categories=["cp"])
        exact = client.describe(records, PERCENTILES, columns=MEASURES, exact=True)
    return safe, exact


def check(safe, exact, pooled):
    """Only an example can do this, because it has every hospital's file."""
    for name in MEASURES:
        values = pooled[name][~np.isnan(pooled[name])]
        true = np.percentile(values, PERCENTILES)
        moments = [len(values), values.mean(), values.std(ddof=1), values.min(), values.max()]
        for found in (safe[name], exact[name]):
            np.testing.assert_allclose(
                [found.count, found.mean, found.std, found.min, found.max], moments, rtol=1e-13
            )
            for percentile, value in zip(PERCENTILES, true, strict=True):
                assert abs(found.percentiles[percentile] - value) <= found.errors[percentile]
        assert not any(exact[name].errors.values())


def tell(access, folder):
    tables = [read(folder, name) for name in HOSPITALS]
    print("Alone, each hospital sees different patients:")
    for name, table in zip(HOSPITALS, tables, strict=True):
        known = table["chol"][~np.isnan(table["chol"])]
        cholesterol = f"{np.median(known):g}" if len(known) else "never measured"
        age = np.median(table["age"])
        print(f"  {name}: {len(table)} patients, median age {age:g}, cholesterol {cholesterol}")

    with Operator(access.url, access.api_key) as operator:
        leaves = create_federation(operator)
    with ThreadPoolExecutor(len(HOSPITALS)) as threads:
        safe, exact = next(threads.map(hospital, leaves, tables))
    print(f"\nTogether, with no percentile pinned to fewer than 10 patients:\n\n{safe}")
    print(f"\nAnd once all four agree to exact=True:\n\n{exact}")

    guess = np.median([np.median(table["age"]) for table in tables])
    print(f"\nThe median age is {exact['age']['50%']:g}; the median of the medians is {guess:g}.")
    pooled = np.concatenate(tables)
    check(safe, exact, pooled)
    print(f"Both tables agree with NumPy on the {len(pooled)} pooled records.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the four processed.*.data files")
    folder = parser.parse_args().folder
    if absent := [name for name in HOSPITALS if not (folder / f"processed.{name}.data").is_file()]:
        parser.error(f"{folder} has no processed.{absent[0]}.data")
    with background_stack() as stack:
        tell(stack.access, folder)
