"""Times `read_table` against Polars' own readers, on a table of 10 million rows.

    python -m benchmarks.tables

Each reading is a new process. Polars is told the file's separator and marks, and checks nothing.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from tabulate import tabulate

from fedgrove.tables import read_table

REPEATS = 5
USED = ["age", "chol", "ward"]
#: How each file is written, and what Polars must be told to read it.
STYLES = {
    "plain.csv": ({}, {}),
    "gaps.csv": ({"line_terminator": "\r\n"}, {}),
    "r.csv": ({"null_value": "NA", "quote_style": "non_numeric"}, {"null_values": "NA"}),
    "semicolons.csv": ({"separator": ";", "decimal_comma": True},) * 2,
}


def save(folder, rows):
    rng = np.random.default_rng(0)
    wards = pl.Series(["North", "South", "Intensive care", "Cardiology", "Renal"])
    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "age": rng.integers(18, 95, rows),
            "chol": rng.normal(200, 40, rows).round(1),
            "ward": wards.gather(rng.integers(0, 5, rows)),
            "score": rng.normal(size=rows),
        }
    )
    with_gaps = table.with_columns(
        *(table[name].set(pl.Series(rng.random(rows) < 0.1), None) for name in USED),
        id="P" + table["id"].cast(pl.String),
    )
    for name, (style, _) in STYLES.items():
        (table if name == "plain.csv" else with_gaps).write_csv(folder / name, **style)
    with_gaps.write_parquet(folder / "gaps.parquet")


def measure(reader, path, columns):
    started = time.perf_counter()
    if reader == "fedgrove":
        table = read_table(path, columns and columns[:-1], categories=USED[-1])
    elif path.suffix == ".parquet":
        table = pl.read_parquet(path, columns=columns)
    else:
        table = pl.read_csv(path, columns=columns, **STYLES[path.name][1])
    seconds = time.perf_counter() - started
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return seconds, int(status["VmHWM"].split()[0]) / 1024, table["age"].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows, spawn = [], multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        save(Path(folder), parser.parse_args().rows)
        for name in (*STYLES, "gaps.parquet"):
            for columns in (None, USED):
                runs = [
                    fresh.submit(measure, reader, Path(folder, name), columns).result()
                    for reader in ["fedgrove", "polars"] * REPEATS
                ]
                if len({total for *_, total in runs}) > 1:
                    raise SystemExit(f"The readers disagree on {name}.")
                ours, theirs = (
                    [statistics.median(run[at] for run in runs[first::2]) for at in (0, 1)]
                    for first in (0, 1)
                )
                figures = ours[0], theirs[0], ours[0] / theirs[0], ours[1], theirs[1]
                rows.append([name, len(columns or range(5)), *figures])
    headers = ["file", "columns", "seconds", "Polars", "ratio", "peak MB", "Polars"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".2f", ".1f", ".0f", ".0f")))


if __name__ == "__main__":
    main()
