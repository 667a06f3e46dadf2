"""A start from a log against a start from scratch, and the memory that a large log needs.

Run ``python -m benchmarks.offline_pretrain``; it resumes.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch as th
from pyarrow import csv
from scipy.signal import lfilter

from benchmarks.offline_tasks import Results, make_log, true_returns
from sb3_hodgeflow import AutoHFPS

SEEDS = range(200, 205)  # Lower ones served the design.


def run(seed: int, pretrained: bool) -> dict[str, float]:
    model = AutoHFPS("MlpPolicy", "hodgeflow/Heater-v0", seed=seed, stats_window_size=1000)
    model = model.pretrain(make_log("Heater", seed)).learn(3e4) if pretrained else model.learn(1e5)
    first = [episode["r"] for episode in model.ep_info_buffer][:150]  # 3e4 steps
    return {"return": true_returns(model, "Heater").mean(), "during": np.mean(first), "first_ten": np.mean(first[:10])}


def large_log() -> dict[str, float]:
    """A CSV file of one episode, with 1e6 rows and 20 columns, through ``from_log`` in a process of its own."""
    noise = np.random.default_rng(0).normal(size=(1_000_000, 19))
    table = pd.DataFrame(lfilter([0, 0, 0, 1], [1, -0.9], noise[:, :18], axis=0)).add_prefix("x")
    table["action"], table["reward"] = noise[:, 0], -table["x0"].abs()
    with tempfile.TemporaryDirectory() as folder:
        csv.write_csv(pa.Table.from_pandas(table.round(4)), path := str(Path(folder) / "log.csv"))
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.offline_pretrain", path], text=True)
    return dict(zip(("seconds", "peak_mb"), map(float, output.split()), strict=True))


def main() -> None:
    results = Results("offline_pretrain")
    print(results.get("large log", large_log))
    for name in ("pretrained", "scratch"):
        runs = [results.get(f"{name} {seed}", run, seed, name == "pretrained") for seed in SEEDS]
        print(name, pd.DataFrame(runs).agg(["mean", "std"]).round(1), sep="\n")


if __name__ == "__main__":
    th.set_num_threads(1)
    if len(sys.argv) > 1:
        AutoHFPS.from_log(sys.argv[1], seed=0, progress_bar=False)
        print(time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    else:
        main()
