"""Speed and memory of the fused path against SB3's DQN. Run it on an idle machine.

    python benchmarks/speed.py [--steps 20000] [--repeats 3] [--out benchmarks/results/speed.json]

Every measurement is a process of its own with one thread. The repeats are interleaved, and medians are reported.
"""

import argparse
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

ENV = "LunarLander-v3"
SETTINGS = {
    "learning_rate": 3e-4,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "batch_size": 64,
    "train_freq": 4,
    "target_update_interval": 1000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.05,
    "device": "cpu",
}
AGENTS: dict[str, Any] = {
    "SB3 DQN": "stable_baselines3",
    "HFPS K=0": {"potential_steps": 0},
    "HFPS K=1": {"potential_steps": 1},
    "HFPS K=3": {"potential_steps": 3},
    "HFPS K=0, autograd": {"potential_steps": 0, "fused": False},
    "HFPS K=3, autograd": {"potential_steps": 3, "fused": False},
    "SBX DQN": "sbx",
}


def build(agent: str, seed: int) -> Any:
    options, shared = AGENTS[agent], {**SETTINGS, "seed": seed, "policy_kwargs": {"net_arch": [128, 128]}}
    if isinstance(options, str):
        return importlib.import_module(options).DQN("MlpPolicy", gym.make(ENV), **shared)
    return importlib.import_module("sb3_hodgeflow").HFPS("MlpPolicy", gym.make(ENV), **shared, **options)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def learn(agent: str, steps: int, seed: int) -> dict[str, float]:
    model = build(agent, seed)
    start = time.perf_counter()
    model.learn(steps)
    return {"steps_per_second": steps / (time.perf_counter() - start), "peak_mb": peak_megabytes()}


def memory(agent: str, steps: int, seed: int) -> dict[str, float]:
    """Peak memory after `steps`, by when the buffer is full, and after ten times as many."""
    model = build(agent, seed).learn(steps)
    early = peak_megabytes()
    model.learn(9 * steps, reset_num_timesteps=False)
    return {"peak_mb": early, "peak_mb_after_ten_times": peak_megabytes()}


def products(widths: list[int], rows: int, forward: int, backward: int) -> list[tuple[np.ndarray, ...]]:
    """Operands and result of every matrix product in so many passes of an MLP."""
    rng = np.random.default_rng(0)
    values, errors = ([rng.normal(size=(rows, width)).astype("f") for width in widths] for _ in range(2))
    weights = [rng.normal(size=shape).astype("f") for shape in zip(widths[1:], widths, strict=False)]
    ahead = [(values[i], w.T, np.empty_like(values[i + 1])) for i, w in enumerate(weights)]
    back = [(errors[i + 1].T, values[i], np.empty_like(w)) for i, w in enumerate(weights)]
    back += [(errors[i + 1], w, np.empty_like(errors[i])) for i, w in enumerate(weights) if i > 0]
    return ahead * forward + back * backward


def update(agent: str, steps: int, seed: int) -> dict[str, float]:
    """Microseconds for one update, for its matrix products alone, and for one step of the bare environment."""
    model, k = build(agent, seed).learn(10_000), AGENTS[agent]["potential_steps"]
    operands = products([8, 128, 128, 4], 64, 2, 1) + products([8, 128, 128, 1], 128, k + 1 if k else 0, k)
    env, actions = gym.make(ENV), iter(np.random.default_rng(0).integers(4, size=10**5))
    env.reset(seed=0)

    def multiply() -> None:
        for left, right, result in operands:
            # Each of the two is the faster for some shapes: matmul avoids BLAS for an outer product.
            (np.dot if left.shape[1] == 1 else np.matmul)(left, right, result)

    def step() -> None:
        if any(env.step(next(actions))[2:4]):
            env.reset()

    def microseconds(function: Callable[[], Any]) -> float:
        start = time.perf_counter()
        for _ in range(100):
            function()
        return (time.perf_counter() - start) * 1e4

    parts = {"update_us": lambda: model.train(1), "products_us": multiply, "environment_us": step}
    rounds = [[microseconds(function) for function in parts.values()] for _ in range(15)]
    return dict(zip(parts, np.median(rounds, axis=0).tolist(), strict=True))


def measure(kind: str, agent: str, steps: int, seed: int = 0) -> dict[str, float]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [sys.executable, __file__, "--child", kind, agent, str(seed), "--steps", str(steps)]
    output = subprocess.run(command, env=os.environ | threads, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        kind, agent, seed = args.child
        if hasattr(os, "sched_setaffinity"):  # JAX ignores the thread variables.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps({"learn": learn, "update": update, "memory": memory}[kind](agent, args.steps, int(seed))))
        return

    agents = [agent for agent in AGENTS if agent != "SBX DQN" or importlib.util.find_spec("sbx")]
    runs: dict[str, list[dict[str, float]]] = {agent: [] for agent in agents}
    for seed in range(args.repeats):
        for agent in agents:
            if seed == 0 or ("autograd" not in agent and "SBX" not in agent):  # The slow extras run once.
                runs[agent].append(measure("learn", agent, args.steps, seed))
    speed = {agent: statistics.median(run["steps_per_second"] for run in runs[agent]) for agent in agents}
    peak = {agent: max(run["peak_mb"] for run in runs[agent]) for agent in agents}
    for agent in agents:
        print(
            f"{agent:20} {speed[agent]:6.0f} steps/s  {speed[agent] / speed['SB3 DQN']:5.2f} × SB3"
            f"  {peak[agent]:5.0f} MB  {peak[agent] / peak['SB3 DQN']:5.2f} × SB3"
        )

    updates = {agent: measure("update", agent, args.steps) for agent in ("HFPS K=0", "HFPS K=3")}
    for agent, times in updates.items():
        ceiling = 1e6 / (times["environment_us"] + times["products_us"] / SETTINGS["train_freq"])  # type: ignore[operator]
        print(
            f"{agent}: update {times['update_us']:.0f} µs, {times['update_us'] / times['products_us']:.2f} × its "
            f"products ({times['products_us']:.0f} µs). Products and the environment ({times['environment_us']:.0f} µs)"
            f" alone would allow {ceiling / speed['SB3 DQN']:.1f} × SB3"
        )
    growth = measure("memory", "HFPS K=1", args.steps)
    print(f"HFPS K=1: {growth['peak_mb']:.1f} MB, and {growth['peak_mb_after_ten_times']:.1f} MB ten times later")
    if args.out:
        results = {"steps": args.steps, "learn": runs, "update": updates, "memory": growth}
        args.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
