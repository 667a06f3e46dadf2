"""How often ``diagnose`` is right, with the raw residual beside it.

    python -m benchmarks.diagnostics.diagnose accuracy   # adds what results/diagnose.csv lacks: 2 minutes a seed
    python -m benchmarks.diagnostics.diagnose table      # prints that file as a table

Needs the ``popgym`` extra. The method was developed on seeds 0 to 30 and from 1000 up, and is reported from 31 on.
"""

import argparse
import csv
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.diagnostics.tasks import (
    PID,
    ActionDelay,
    Bouncing,
    Corridor,
    Coupled,
    Lagged,
    Mass,
    NoisyReward,
    Rugged,
    Tank,
    Thermostat,
    log_of,
)
from sb3_hodgeflow import diagnose
from sb3_hodgeflow.hodge.differentials import apply_differential
from sb3_hodgeflow.hodge.gate import rms
from sb3_hodgeflow.utils.environments import make_environment

RESULTS = Path(__file__).parents[1] / "results"
GAMMA = 0.99
FIRST_SEED = 31
LOG_ROWS = 4_000


class Case(NamedTuple):
    name: str
    make: Callable[..., gym.Env | pd.DataFrame]  # an environment or, given a seed, a log
    markov: bool
    history: int | None = None  # where it is known exactly
    n_steps: int = 20_000

    @property
    def kind(self) -> str:
        return next((prefix for prefix in ("log", "popgym", "cue") if self.name.startswith(prefix)), "environment")


def registered(env_id: str, markov: bool, history: int | None = None) -> Case:
    return Case(env_id, partial(make_environment, env_id), markov, history)


def logged(name: str, make: Callable[[], gym.Env], markov: bool, pid: tuple[float, ...] = (), n_envs: int = 1) -> Case:
    """The log of a PID controller with these gains and noise, or of random actions."""

    def log(seed: int) -> pd.DataFrame:
        return log_of(make, LOG_ROWS, seed, PID(*pid, seed=seed) if pid else None, n_envs)

    return Case(f"log: {name}", log, markov, n_steps=LOG_ROWS)


POPGYM = ["Autoencode", "Battleship", "CountRecall", "HigherLower", "MineSweeper", "MultiarmedBandit", "RepeatFirst"]
POPGYM_CONTROL = [f"{noisy}PositionOnly{task}" for noisy in ("", "Noisy") for task in ("CartPole", "Pendulum")]
POPGYM_CONTROL += ["VelocityOnlyCartpole"]
NO_VELOCITY = ["CartPoleNoVel-v1", "PendulumNoVel-v1", "MountainCarNoVel-v0", "MountainCarContinuousNoVel-v0"]
NO_VELOCITY += ["LunarLanderNoVel-v3", "LunarLanderContinuousNoVel-v3"]
CASES = [
    *(registered(env_id, True) for env_id in ("CartPole-v1", "Acrobot-v1", "FrozenLake-v1", "Taxi-v4")),
    Case("Pendulum-v1, noisy reward", lambda: NoisyReward(gym.make("Pendulum-v1")), True),
    Case("bouncing ball", Bouncing, True),
    Case("30 noisy components", Coupled, True),
    Case("rugged reward", Rugged, True),
    *(registered(env_id, False) for env_id in NO_VELOCITY),
    *(
        registered(f"hodgeflow/{task}{regime}-v0", False)
        for task in ("Pendulum", "Acrobot")
        for regime in ("Noisy", "Sticky", "Nonmarkov")
    ),
    registered("popgym-RepeatPreviousEasy-v0", False, 3),
    *(Case(f"lag {lag}", partial(Lagged, lag), False, lag) for lag in (1, 2, 5)),
    Case("lag 5, nonlinear", partial(Lagged, 5, nonlinear=True), False, 5),
    Case("Pendulum-v1, 12-step action delay", lambda: ActionDelay(gym.make("Pendulum-v1"), 12, np.zeros(1)), False, 12),
    *(registered(f"popgym-{task}Easy-v0", False) for task in POPGYM),
    # These take longer, or show their memory at once.
    *(
        registered(f"popgym-{task}Easy-v0", False)._replace(n_steps=5_000)
        for task in [*POPGYM_CONTROL, "Concentration"]
    ),
    Case("cue, then a long corridor", partial(Corridor, 12), False, n_steps=5_000),
    *(logged(f"schedule by {clock}", partial(Thermostat, clock), True) for clock in Thermostat.CLOCKS),
    logged("three parallel tanks", Tank, True, n_envs=3),
    logged("tank, quiet PI", Tank, True, (1, 0.1, 0, 0.01)),
    logged("tank, noisy PI", Tank, True, (1, 0.1, 0, 0.3)),
    logged("delayed tank, quiet PI", partial(Tank, 4), False, (0.3, 0.02, 0, 0.01)),
    logged("delayed tank, noisy PI", partial(Tank, 4), False, (0.3, 0.02, 0, 0.3)),
    logged("mass, quiet PD", Mass, False, (0.3, 0, 1.5, 0.005)),
    logged("three parallel delayed tanks", partial(Tank, 4), False, n_envs=3),
]


class Recorder(gym.Wrapper):
    """Keeps the transitions that ``diagnose`` collects."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.transitions: list[tuple] = []

    def reset(self, **kwargs: object) -> tuple:
        self.latest, info = self.env.reset(**kwargs)
        return self.latest, info

    def step(self, action: object) -> tuple:
        result = self.env.step(action)
        self.transitions.append((self.latest, *result[:3]))
        self.latest = result[0]
        return result


def raw_residual(env: Recorder, seed: int) -> float:
    """‖δ − du*‖ / ‖δ‖ with the plain differential, where δ is the TD error of the random policy's value function.

    The value function (by least-squares TD) and the potential are linear in the same 128 random ReLU features.
    """
    before, after, rewards, terminated = map(np.array, zip(*env.transitions, strict=True))
    states, rng = np.concatenate([before, after]), np.random.default_rng(seed)
    if isinstance(env.observation_space, gym.spaces.Discrete):
        states = rng.normal(size=(env.observation_space.n, 16))[states]
    states = (states - states.mean(axis=0)) / (states.std(axis=0) + 1e-9)
    hidden = states @ rng.normal(size=(states.shape[1], 128)) / states.shape[1] ** 0.5 + rng.normal(size=128)
    features, following = np.split(np.column_stack([np.maximum(hidden, 0), np.ones(len(states))]), 2)
    ridge = 1e-3 * np.eye(features.shape[1])

    backup = apply_differential("bellman", features, following, GAMMA, terminated[:, None])
    td_error = rewards + backup @ np.linalg.solve(ridge - features.T @ backup, features.T @ rewards)
    d = apply_differential("plain", features, following, GAMMA)
    return rms(td_error - d @ np.linalg.solve(d.T @ d + ridge, d.T @ td_error)) / rms(td_error)


def accuracy(cases: list[Case], n_seeds: int, path: Path) -> None:
    done = set(pd.read_csv(path).set_index(["case", "n_steps", "seed"]).index) if path.exists() else set()
    for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
        for case in (case for case in cases if (case.name, case.n_steps, seed) not in done):
            residual, start = "", time.process_time()
            if case.kind == "log":
                report = diagnose(case.make(seed), seed=seed)
            else:
                with Recorder(case.make()) as env:
                    report = diagnose(env, n_steps=case.n_steps, seed=seed)
                if seed == FIRST_SEED and case.kind == "environment":
                    residual = f"{raw_residual(env, seed):.3f}"
            row = {
                "case": case.name,
                "n_steps": case.n_steps,
                "seed": seed,
                "verdict": report.verdict,
                "memory_share": f"{report.memory_share:.4f}",
                "low": f"{report.interval[0]:.4f}",
                "high": f"{report.interval[1]:.4f}",
                "history": report.history,
                "recurrent": int(report.recurrent),
                "delay": report.delays[0].steps if report.delays else "",
                "feedback_warning": int(any("feedback" in warning for warning in report.warnings)),
                "raw_residual": residual,
                "cpu_seconds": f"{time.process_time() - start:.1f}",
            }
            with path.open("a", newline="") as file:
                writer = csv.DictWriter(file, list(row), lineterminator="\n")
                if file.tell() == 0:
                    writer.writeheader()
                writer.writerow(row)


def table(path: Path) -> None:
    results = pd.read_csv(path)
    print("| Task | Steps | Markov? | non-markov | inconclusive | markov | Share | History | Delay | Raw residual |")
    print("|---|--:|---|--:|--:|--:|--:|---|---|--:|")
    cases = {case.name: case for case in CASES}
    for (name, n_steps), runs in results.groupby(["case", "n_steps"], sort=False):
        case = cases[name]
        counts = [(runs["verdict"] == verdict).sum() for verdict in ("non-markov", "inconclusive", "markov")]
        lengths = runs.loc[(runs["verdict"] == "non-markov") & (runs["recurrent"] == 0), "history"]
        history = " to ".join(map(str, sorted({lengths.min(), lengths.max()}))) if len(lengths) else ""
        if case.history:
            history = f"exactly {case.history} in {(lengths == case.history).sum()}"
        if runs["recurrent"].any():
            history += f"; recurrent in {runs['recurrent'].sum()}"
        share, residual = f"{runs['memory_share'].median():.3f}", f"{runs['raw_residual'].median():.2f}"
        delays = ", ".join(f"{delay:.0f} in {count}" for delay, count in runs["delay"].value_counts().items())
        cells = [name, n_steps, "yes" if case.markov else "no", *counts, share, history, delays, residual.strip("na")]
        print("|", " | ".join(map(str, cells)), "|")
    kinds = results["case"].map({case.name: f"{case.kind}, {'Markov' if case.markov else 'memory'}" for case in CASES})
    print("\n", pd.crosstab([kinds, results["n_steps"]], results["verdict"], margins=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["accuracy", "table"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cases", default="", metavar="PATTERN", help="run only the cases whose names match")
    parser.add_argument("--steps", type=int, default=20_000, help="the most steps that an environment runs for")
    parser.add_argument("--results", type=Path, default=RESULTS / "diagnose.csv")
    args = parser.parse_args()
    RESULTS.mkdir(exist_ok=True)
    if args.command == "accuracy":
        chosen = [case for case in CASES if re.search(args.cases, case.name)]
        short = [
            case if case.kind == "log" else case._replace(n_steps=min(case.n_steps, args.steps)) for case in chosen
        ]
        accuracy(short, args.seeds, args.results)
    table(args.results)
