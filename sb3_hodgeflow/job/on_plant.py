"""A job on an environment: train on it, then play the agent and the user's controller on the same fresh episodes."""

from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rich.console import Console
from rich.progress import Progress

from sb3_hodgeflow import _user_code
from sb3_hodgeflow._environments import make_environment
from sb3_hodgeflow.auto import AutoHFPS
from sb3_hodgeflow.common.exporting import interface_of, unheld_wrappers
from sb3_hodgeflow.diagnostics import Report, diagnose
from sb3_hodgeflow.job import answer
from sb3_hodgeflow.job.episodes import Watch, play, total
from sb3_hodgeflow.job.folder import code_digest, log_digest
from sb3_hodgeflow.job.outcome import Curve, Outcome, Trace
from sb3_hodgeflow.offline._survey import read as check_log
from sb3_hodgeflow.plant import Log
from sb3_hodgeflow.plant.controllers import Controller, RandomActions, as_controller

# Without a time limit, an episode that outlasts the probe is cut at `_ENDLESS` steps, and the others at the probe's.
_PROBE, _ENDLESS = 10_000, 500
# Episodes are played up to the most, or until they have taken as many steps as half of the training.
_FEWEST_EPISODES, _MOST_EPISODES, _CURVE_EPISODES = 10, 100, 10
_DIAGNOSED_STEPS = (2000, 20_000)


class PlantJob:
    """:param controller: the user's, as ``MODULE:NAME``
    :param log: of the same plant, to learn from first
    """

    def __init__(
        self, source: str, env_kwargs: dict[str, Any], controller: str | None, log: Log | None, steps: int, seed: int
    ) -> None:
        self.name, self._env_kwargs, self._controller = source, env_kwargs, controller
        self._log, self._steps, self._seed = log, steps, seed
        self._cut_at: int | None = None
        # Training draws its seeds below 2³¹, so it has met none of these episodes.
        first = int(np.random.default_rng(seed).integers(2**31 + 10**6, 2**32 - 10**6))
        self._seeds = range(first, first + _MOST_EPISODES)
        self._spare_seeds = range(first - _CURVE_EPISODES, first)
        with closing(self._make()) as env:
            model = AutoHFPS("MlpPolicy", env, device="cpu")
            interface_of(model, unheld_wrappers(model))
            if log is not None:
                check_log(log.with_spaces(env.observation_space, env.action_space))
            limited = env.spec is not None and env.spec.max_episode_steps is not None
            probe, ended = play(env, self._rival(env), self._spare_seeds[0], None if limited else _PROBE)
        if not limited:
            self._cut_at = _PROBE if ended or len(probe.actions) < _PROBE else _ENDLESS
        self._length = min(len(probe.actions), self._cut_at or len(probe.actions))
        self.identity = {
            "source": source,
            "--env-kwargs": env_kwargs,
            "--controller": controller,
            "--steps": steps,
            "--seed": seed,
            "log's checksum": log_digest(log),
            "environment's checksum": code_digest(source),
            "controller's checksum": code_digest(controller),
        }

    def _make(self) -> gym.Env:
        limit = {} if self._cut_at is None else {"max_episode_steps": self._cut_at}
        return make_environment(self.name, **(self._env_kwargs | limit))

    def _rival(self, env: gym.Env) -> Controller:
        if self._controller is None:
            return as_controller(RandomActions(env.action_space))
        return as_controller(_user_code.load(self._controller))

    @cached_property
    def _curve_seeds(self) -> list[int]:
        """As many episodes as keep the curve to about a quarter of the training's steps."""
        return list(self._spare_seeds[: max(self._steps // 40 // self._length, 1)])

    def diagnose(self) -> Report:
        with closing(self._make()) as env:
            n_steps = int(np.clip(self._steps, *_DIAGNOSED_STEPS))
            return diagnose(env, n_steps=n_steps, seed=self._seed, progress_bar=True)

    def train(self, checkpoint: Path) -> AutoHFPS:
        with closing(self._make()) as env, closing(self._make()) as spare:
            if resumed := checkpoint.exists():
                model = AutoHFPS.load(checkpoint, env, device="cpu")
            else:
                model = AutoHFPS("MlpPolicy", env, seed=self._seed, device="cpu")
                if self._log is not None:
                    model.pretrain(self._log)
            left = max(self._steps - model.num_timesteps, 0) if resumed else self._steps
            with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
                watch = Watch(spare, self._curve_seeds, self._steps, progress)
                return model.learn(left, watch, None, reset_num_timesteps=not resumed, checkpoint=checkpoint)

    def evaluate(self, model: AutoHFPS, controller: Any) -> Outcome:
        name = "your controller" if self._controller else "random actions"
        with closing(self._make()) as env:
            players, rows, differ = (as_controller(controller), self._rival(env)), [], False
            for seed in self._seeds:
                pair = [play(env, player, seed) for player in players]
                rows.append([(total(trace), len(trace.actions), ended, _travel(trace)) for trace, ended in pair])
                differ |= not np.array_equal(*(trace.observations[0] for trace, _ in pair))  # type: ignore[index]
                if len(rows) >= _FEWEST_EPISODES and np.array(rows)[..., 1].sum() >= self._steps / 2:
                    break
            returns, lengths, terminated, travel = np.array(rows).T
            middle = int(np.argsort(returns[0] - returns[1])[len(rows) // 2])
            ours, theirs = (play(env, player, self._seeds[middle])[0] for player in players)
            level = np.mean([total(play(env, players[1], seed)[0]) for seed in self._curve_seeds])

        figures = [("Mean return", returns.mean(axis=1)), ("Worst episode", returns.min(axis=1))]
        figures += [("Best episode", returns.max(axis=1)), ("Mean steps in an episode", lengths.mean(axis=1))]
        figures += [("Episodes that terminated", terminated.sum(axis=1))] * bool(terminated.any())
        if isinstance(model.action_space, gym.spaces.Box):
            figures.append(("Mean movement of the action in a step", travel.mean(axis=1)))
        steps, means = zip(*vars(model)["_curve"], strict=True)
        caption = (
            f"Each point is the mean return without exploration, on the same few episodes ({len(self._curve_seeds)}). "
            "They are not those behind the answer above."
        )
        outcome = Outcome(
            answer.from_episodes(returns[0], returns[1], name),
            name,
            [(label, answer.number(pair[0]), answer.number(pair[1])) for label, pair in figures],
            Curve(list(steps), list(means), "Steps", "Return", float(level), caption),
            (ours, theirs),
            f"A typical episode: the one with the median difference in return, from reset(seed={self._seeds[middle]}).",
        )
        if self._controller is None:
            outcome.advice = "Beating random actions says little. To compare with yours, pass --controller MODULE:NAME."
        elif outcome.answer.verdict != "better":
            outcome.advice = "Try more --steps, or start from a log of your controller with --log, in another --out."
        if self._cut_at is not None and lengths.max() >= self._cut_at:
            outcome.warnings.append(
                f"The environment has no time limit, so episodes were cut at {self._cut_at:,} steps. To choose the "
                "length, pass --env-kwargs max_episode_steps:N."
            )
        if differ:
            outcome.warnings.append(
                "The environment does not repeat an episode from its seed, so the two met different episodes. For a "
                "sharper comparison, call super().reset(seed=seed) and draw all random numbers from self.np_random."
            )
        outcome.warnings += list(self._log.warnings) if self._log else []
        return outcome


def _travel(trace: Trace) -> float:
    """What wears an actuator out, whether or not the reward counts it."""
    return float(np.abs(np.diff(trace.actions, axis=0)).sum() / len(trace.actions))
