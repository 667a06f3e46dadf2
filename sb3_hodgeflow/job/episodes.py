"""Plays a controller on a plant, for the final evaluation and for the learning curve."""

import gymnasium as gym
import numpy as np
from rich.progress import Progress
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hodgeflow.job.outcome import Trace
from sb3_hodgeflow.plant import playing
from sb3_hodgeflow.plant.controllers import Controller, as_controller

_CURVE_POINTS = 10


def play(env: gym.Env, controller: Controller, seed: int, longest: int | None = None) -> tuple[Trace, bool]:
    """One episode, or its ``longest`` first steps, and whether it ended by termination."""
    with playing.own_generators(seed):
        steps = playing.play(env, controller, [seed], longest)
    if not np.isfinite(steps.rewards).all():
        raise ValueError(f"the environment gave a reward that is not finite, in the episode with the seed {seed}")
    return Trace(*steps[:3]), bool(steps.terminated[0])


def total(trace: Trace) -> float:
    assert trace.rewards is not None
    return float(trace.rewards.sum())


class Watch(BaseCallback):
    """Moves the progress bar, and adds to the learning curve. That is kept in the model, and so in its checkpoints."""

    def __init__(self, env: gym.Env, seeds: list[int], steps: int, progress: Progress) -> None:
        super().__init__()
        self._env, self._seeds, self._steps, self._progress = env, seeds, steps, progress

    def _on_training_start(self) -> None:
        self._curve = vars(self.model).setdefault("_curve", [])
        self._task = self._progress.add_task("Training", total=self._steps, completed=self.model.num_timesteps)

    def _on_step(self) -> bool:
        if self.n_calls % 128 == 0:
            self._progress.update(self._task, completed=self.num_timesteps)
            if self._steps > self.num_timesteps >= self._steps * (len(self._curve) + 1) / _CURVE_POINTS:
                self._add_point()
        return True

    def _on_training_end(self) -> None:
        self._progress.update(self._task, completed=self._steps)
        self._add_point()

    def _add_point(self) -> None:
        agent = as_controller(self.model)
        returns = [total(play(self._env, agent, seed)[0]) for seed in self._seeds]
        self._curve.append([self.model.num_timesteps, float(np.mean(returns))])
