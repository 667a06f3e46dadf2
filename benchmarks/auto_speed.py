"""Wall time of ``AutoHFPS`` on the heater, beside that of another checkout. Run it on an idle machine.

    python -m benchmarks.auto_speed OTHER_CHECKOUT [--steps 100000] [--runs 2] [--out FILE]

Each run is a process of its own with two threads. The first of each checkout compiles the kernels, and is given apart.
On a processor with AVX-512, every library is kept to AVX2.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import without_avx512

RUN = """
import json, sys, time
import gymnasium as gym
from sb3_hodgeflow import AutoHFPS

wall, cpu = time.perf_counter(), time.process_time()
AutoHFPS("MlpPolicy", gym.make("hodgeflow/Heater-v0"), seed=int(sys.argv[1])).learn(int(sys.argv[2]))
print(json.dumps({"seconds": round(time.perf_counter() - wall, 1), "cpu_seconds": round(time.process_time() - cpu, 1)}))
"""


def measure(checkout: Path, cache: Path, seed: int, steps: int) -> dict[str, float]:
    variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "2") | without_avx512()
    variables |= {"PYTHONPATH": str(checkout.resolve()), "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", RUN, str(seed), str(steps)]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=os.environ | variables).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()

    checkouts, rows = {"this": Path(__file__).parents[1], "other": args.other}, []
    with tempfile.TemporaryDirectory() as caches:
        for run in range(args.runs):
            times = {name: measure(path, Path(caches, name), 200 + run, args.steps) for name, path in checkouts.items()}
            rows.append({"seed": 200 + run, "steps": args.steps, "compiles": run == 0, **times})
            print(rows[-1], f"{times['this']['seconds'] / times['other']['seconds']:.2f} of the other's time")
    if args.out:
        args.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
