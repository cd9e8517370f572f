"""Time and peak memory of reading a table, against pandas.read_csv, and of `predict` on it.

python benchmarks/tables.py [ROWS]

Ours goes on to the encoded matrix and labels; pandas stops at a DataFrame. Each reader runs in a
process of its own. Memory is the rise of the peak resident size after the imports, on Linux.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas
from measuring import FEDQUORUM, flags, timed, watch

from fedquorum.config.data import Data
from fedquorum.learning.data.labels import encode_labels, tell_targets
from fedquorum.learning.data.table import read_tables


def write(folder: Path, rows: int) -> None:
    """Ten columns of numbers, one of them with gaps, one of categories, and a text label."""
    random = np.random.default_rng(0)
    frame = pandas.DataFrame(random.normal(50, 20, (rows, 10)).round(3)).add_prefix("x")
    frame["x0"] = frame["x0"].mask(random.random(rows) < 0.1)
    frame["region"] = random.choice(["north", "east", "south", "west"], rows)
    frame["label"] = random.choice(["ill", "well"], rows)
    frame.to_csv(folder / "table.csv", index=False)
    frame.to_parquet(folder / "table.parquet")


def ours(path: Path) -> None:
    data = Data(name="csv", path=str(path))
    source = read_tables(data, None)
    encode_labels(source.labels, tell_targets(source.labels, data))
    source.encode(source.describe(np.arange(len(source.labels))))


def measure(read, path: Path) -> tuple[float, float]:
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - before) / 1024


def time_predict(folder: Path) -> None:
    whole, part, run = folder / "table.csv", folder / "part.csv", folder / "run"
    pandas.read_csv(whole, nrows=2000).to_csv(part, index=False)
    job = flags({"data.name": "csv", "data.path": part, "rounds": 1})
    watch([*FEDQUORUM, "simulate", *job, "--out", run])
    for title, file in (("predict, 2,000 rows", part), ("predict, all rows", whole)):
        words = [*FEDQUORUM, "predict", run, file, "--to", file.with_suffix(".predicted.csv")]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            (_, status, usage), seconds = timed(lambda: os.wait4(process.pid, 0))
        if status:
            raise SystemExit(f"failed: {words}")
        print(f"{title:20}{seconds:6.2f} s{usage.ru_maxrss / 1024:6.0f} MiB in all")


def main(rows: int = 1_000_000) -> None:
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        folder, base = Path(name), None
        fresh.submit(write, folder, rows).result()
        for title, read, file in (
            ("pandas.read_csv", pandas.read_csv, "table.csv"),
            ("fedquorum, CSV", ours, "table.csv"),
            ("fedquorum, Parquet", ours, "table.parquet"),
        ):
            seconds, memory = fresh.submit(measure, read, folder / file).result()
            base = base or (seconds, memory)
            print(
                f"{title:20}{seconds:6.2f} CPU s ({seconds / base[0]:.1f}x)"
                f"{memory:6.0f} MiB ({memory / base[1]:.1f}x)"
            )
        time_predict(folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
