"""HFPS with `memory`, `normalize` and continuous actions, on tasks that hide state and in awkward units.

The settings were chosen on seeds below 100. It takes about 2 minutes on one core, needs the popgym extra, and resumes
from the results file.

    python -m benchmarks.hfps.options
"""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import rl_zoo3.import_envs  # noqa: F401
import torch as th

from sb3_hodgeflow import HFPS, Memory

RESULT = Path(__file__).parents[1] / "results" / "options.json"
SEEDS, EPISODES = range(100, 105), 100
SETTINGS = {
    "normalize": True,
    "exploration_hold": 30,
    "double_q": True,
    "n_steps": 5,
    "train_freq": 2,
    "tau": 0.02,
    "target_update_interval": 2,
    "learning_rate": "lin_1e-3",
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.02,
    "policy_kwargs": {"net_arch": [64, 64], "dueling": True, "layer_norm": True},
}


class Task(NamedTuple):
    env_id: str = "PendulumNoVel-v1"
    steps: int = 30_000
    memory: Memory = Memory(2)
    scale: float = 1.0
    offset: float = 0.0
    pay: float = 1.0

    def make(self) -> gym.Env:
        """The task in its units. The observations stay float32, so an offset of 1e5 rounds them to 1/128."""
        env = gym.make(self.env_id)
        if (self.scale, self.offset) != (1, 0):
            space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
            env = gym.wrappers.TransformObservation(env, lambda seen: seen * self.scale + self.offset, space)
        return gym.wrappers.TransformReward(env, lambda reward: reward * self.pay)


TASKS = {
    "PendulumNoVel-v1": Task(),
    "popgym-RepeatFirstEasy-v0": Task("popgym-RepeatFirstEasy-v0", 50_000, Memory(2, (8, 64), True)),
    "observations + 1e5": Task(offset=1e5),
    "observations x 1e5, rewards x 1e4": Task(scale=1e5, pay=1e4),
    "observations x 1e-5, rewards x 1e-4": Task(scale=1e-5, pay=1e-4),
}


def run(task: Task, seed: int, **changes: Any) -> dict[str, float]:
    """Train, and give the mean greedy return in the task's original units, on episodes that depend on the seed."""
    model = HFPS("MlpPolicy", task.make(), seed=seed, device="cpu", **{**SETTINGS, "memory": task.memory, **changes})
    started = time.process_time()
    model.learn(task.steps)
    seconds = time.process_time() - started

    env, controller, total = task.make(), model.controller(), 0.0
    for episode in range(EPISODES):
        (observation, _), ended = env.reset(seed=10_000 + seed * EPISODES + episode), False
        controller.reset()
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(controller(observation))
            total, ended = total + float(reward) / task.pay, terminated or truncated
    return {"seed": seed, "return": round(total / EPISODES, 3), "cpu_seconds": round(seconds, 1)}


def main() -> None:
    th.set_num_threads(1)
    HFPS("MlpPolicy", "CartPole-v1", learning_starts=0, device="cpu").learn(8)  # Loads the compiled update.
    results = json.loads(RESULT.read_text(encoding="utf-8")) if RESULT.exists() else {}
    for name, task in TASKS.items():
        runs = results.setdefault(name, [])
        for seed in SEEDS[len(runs) :]:
            runs.append(run(task, seed))
            RESULT.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        returns, seconds = np.array([(each["return"], each["cpu_seconds"]) for each in runs]).T
        print(f"{name}: {returns.mean():.3f} ± {returns.std(ddof=1):.3f}, {seconds.mean():.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
