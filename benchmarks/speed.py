"""Speed and memory of the fused path against SB3's DQN. Run it on an idle machine.

    python benchmarks/speed.py [--steps 20000] [--repeats 3] [--out benchmarks/results/speed.json]

Every measurement is a process of its own with one thread. The repeats are interleaved, and medians are reported. Both
sides get the same environment from ``gym.make``. Each agent first makes a run of 12 steps, which is timed apart.
"""

import argparse
import importlib.util
import json
import os
import pkgutil
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

SETTINGS = {
    "learning_rate": 3e-4,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "batch_size": 64,
    "target_update_interval": 1000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.05,
    "device": "cpu",
}
#: The width of the two hidden layers, and train_freq.
TASKS = {"LunarLander-v3": (128, 4), "CartPole-v1": (64, 2)}
AGENTS: dict[str, Any] = {
    "SB3 DQN": "stable_baselines3",
    "SBX DQN": "sbx",
    "K=0": {"potential_steps": 0},
    "K=1": {"potential_steps": 1},
    "K=3": {"potential_steps": 3},
    "K=0, options": {"potential_steps": 0, "memory": 4, "normalize": True, "n_steps": 5, "layer_norm": True},
    "K=0, DummyVecEnv": {"potential_steps": 0, "dummy": True},
    "K=0, autograd": {"potential_steps": 0, "fused": False},
}
ROWS = [("LunarLander-v3", agent) for agent in AGENTS if "Dummy" not in agent]
ROWS += [("CartPole-v1", agent) for agent in ("SB3 DQN", "K=0", "K=0, options", "K=0, DummyVecEnv")]


def build(task: str, agent: str, seed: int) -> Any:
    (width, train_freq), env = TASKS[task], gym.make(task)
    shared = {**SETTINGS, "train_freq": train_freq, "seed": seed, "policy_kwargs": {"net_arch": [width, width]}}
    if isinstance(AGENTS[agent], str):
        return importlib.import_module(AGENTS[agent]).DQN("MlpPolicy", env, **shared)
    options = dict(AGENTS[agent])
    shared["policy_kwargs"]["layer_norm"] = options.pop("layer_norm", False)
    if options.pop("dummy", False):
        env = importlib.import_module("stable_baselines3.common.env_util").make_vec_env(task)
    return importlib.import_module("sb3_hodgeflow").HFPS("MlpPolicy", env, **shared, **options)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def learn(task: str, agent: str, steps: int, seed: int) -> dict[str, float]:
    start(task, agent, steps, seed)
    model = build(task, agent, seed)
    began = time.perf_counter()
    model.learn(steps)
    return {"steps_per_second": steps / (time.perf_counter() - began), "peak_mb": peak_megabytes()}


def start(task: str, agent: str, steps: int, seed: int) -> dict[str, float]:
    """Seconds for a run just long enough to call every kernel, which is their compilation or their loading."""
    model = build(task, agent, seed)
    model.learning_starts, model.target_update_interval, model.exploration_fraction = 4, 4, 1.0
    began = time.perf_counter()
    model.learn(12)
    return {"seconds": time.perf_counter() - began}


def exhaust(task: str, agent: str, steps: int, seed: int) -> dict[str, float]:
    """Microseconds for a step of a LunarLander made from its ID, by SB3 and by us."""
    makers = {"sb3_us": "stable_baselines3.common.base_class:maybe_make_env"}
    makers["ours_us"] = "sb3_hodgeflow.common.environment:make_if_id"
    return {name: microseconds(stepper(pkgutil.resolve_name(path)(task, 0)), 2000) for name, path in makers.items()}


def stepper(env: gym.Env) -> Callable[[], None]:
    actions = iter(np.random.default_rng(0).integers(env.action_space.n, size=10**5))
    env.reset(seed=0)

    def step() -> None:
        if any(env.step(next(actions))[2:4]):
            env.reset()

    return step


def microseconds(function: Callable[[], Any], calls: int = 100) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - began) / calls * 1e6


def memory(task: str, agent: str, steps: int, seed: int) -> dict[str, float]:
    """Peak memory after `steps`, by when the buffer is full, and after five times as many."""
    model = build(task, agent, seed).learn(steps)
    early = peak_megabytes()
    model.learn(4 * steps, reset_num_timesteps=False)
    return {"peak_mb": early, "peak_mb_after_five_times": peak_megabytes()}


def products(widths: list[int], rows: int, forward: int, backward: int) -> list[tuple[np.ndarray, ...]]:
    """Operands and result of every matrix product in so many passes of an MLP."""
    rng = np.random.default_rng(0)
    values, errors = ([rng.normal(size=(rows, width)).astype("f") for width in widths] for _ in range(2))
    weights = [rng.normal(size=shape).astype("f") for shape in zip(widths[1:], widths, strict=False)]
    ahead = [(values[i], w.T, np.empty_like(values[i + 1])) for i, w in enumerate(weights)]
    back = [(errors[i + 1].T, values[i], np.empty_like(w)) for i, w in enumerate(weights)]
    back += [(errors[i + 1], w, np.empty_like(errors[i])) for i, w in enumerate(weights) if i > 0]
    return ahead * forward + back * backward


def update(task: str, agent: str, steps: int, seed: int) -> dict[str, float]:
    """Microseconds for one update, for its matrix products alone in NumPy's BLAS, and for a step of the environment."""
    model, k = build(task, agent, seed).learn(10_000), AGENTS[agent]["potential_steps"]
    hidden = [model.observation_space.shape[0], *model.policy.net_arch]
    operands = products([*hidden, model.action_space.n], 64, 2, 1) + products([*hidden, 1], 128, k and k + 1, k)

    def multiply() -> None:
        for left, right, result in operands:
            # Each of the two is the faster for some shapes: matmul avoids BLAS for an outer product.
            (np.dot if left.shape[1] == 1 else np.matmul)(left, right, result)

    parts = {"update_us": lambda: model.train(1), "products_us": multiply, "environment_us": stepper(gym.make(task))}
    rounds = [[microseconds(function) for function in parts.values()] for _ in range(15)]
    return dict(zip(parts, np.median(rounds, axis=0).tolist(), strict=True))


def measure(kind: str, task: str, agent: str, steps: int, seed: int = 0, **variables: str) -> dict[str, float]:
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [sys.executable, __file__, "--child", kind, task, agent, str(seed), "--steps", str(steps)]
    output = subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        kind, task, agent, seed = args.child
        if hasattr(os, "sched_setaffinity"):  # JAX ignores the thread variables.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        function = {f.__name__: f for f in (learn, update, memory, start, exhaust)}[kind]
        print(json.dumps(function(task, agent, args.steps, int(seed))))
        return

    lander, results = "LunarLander-v3", {"steps": args.steps}
    with tempfile.TemporaryDirectory() as empty:
        results["first_start"] = measure("start", lander, "K=1", 0, NUMBA_CACHE_DIR=empty)
        results["later_start"] = measure("start", lander, "K=1", 0, NUMBA_CACHE_DIR=empty)
    measure("start", lander, "K=1", 0)
    runs: dict[str, list[dict[str, float]]] = {}
    for seed in range(args.repeats):
        for task, agent in ROWS:
            extra = "autograd" in agent or "SBX" in agent  # These run once.
            if not (extra and seed) and ("SBX" not in agent or importlib.util.find_spec("sbx")):
                runs.setdefault(f"{task}, {agent}", []).append(measure("learn", task, agent, args.steps, seed))
    speed = {row: statistics.median(run["steps_per_second"] for run in done) for row, done in runs.items()}
    for row, done in runs.items():
        ratio, peak = speed[row] / speed[f"{row.split(',')[0]}, SB3 DQN"], max(run["peak_mb"] for run in done)
        print(f"{row:32} {speed[row]:6.0f} steps/s  {ratio:5.2f} × SB3  {peak:5.0f} MB")

    for agent in ("K=0", "K=3"):
        results[f"update, {agent}"] = measure("update", lander, agent, args.steps)
    results["memory"] = measure("memory", lander, "K=1", args.steps)
    results["exhaust"] = measure("exhaust", lander, "K=0", 0)
    print(*(f"{name}: {values}" for name, values in results.items()), sep="\n")
    if args.out:
        args.out.write_text(json.dumps({**results, "learn": runs}, indent=1) + "\n")


if __name__ == "__main__":
    main()
