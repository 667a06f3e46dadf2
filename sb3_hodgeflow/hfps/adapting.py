"""Lets a model whose spaces came from a log run on the plant, which declares its own."""

from typing import Any

import numpy as np
from gymnasium import Space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_hodgeflow.plant.signals import Layout
from sb3_hodgeflow.runtime.spaces import Actions

Columns = dict[str, list[dict[str, Any]]]
NO_NORMALIZER = "A log holds the plant's own values, which the model scales itself: leave VecNormalize out"


class InSpacesOf(VecEnvWrapper):
    """Shows an environment in a model's spaces. Values keep their order and size, so actions keep the model's range."""

    def __init__(self, venv: VecEnv, seen: Space, acted: Space, actions: Actions, columns: Columns) -> None:
        super().__init__(venv, seen, acted)
        self._seen = Layout(venv.observation_space, "obs"), Layout(seen, "obs")
        self._acted = Layout(acted, "action"), Layout(venv.action_space, "action")
        for role, (ours, theirs) in (("observation", self._seen[::-1]), ("action", self._acted)):
            misfit = f"The model's {role}s, {ours.space}, do not fit the environment's, {theirs.space}"
            if len(ours.columns) != len(theirs.columns):
                raise ValueError(f"{misfit}: their shapes are ({len(ours.columns)},) and ({len(theirs.columns)},)")
            if any(column["labels"] for column in columns[f"{role}s"]):
                raise ValueError(f"{misfit}: the log had text there. Replace it with the environment's numbers")
        ours, theirs = self._acted
        values, slack = actions.values.T, 1e-3 * (ours.high - ours.low)
        outside = (values < theirs.low - slack) | (values > theirs.high + slack)
        if (outside := outside | (theirs.whole & (np.abs(values - values.round()) > 1e-4))).any():
            raise ValueError(f"{misfit}: the model can choose {values[outside][0]:g}")
        if any(mine and not its for mine, its in zip(self._seen[1].whole, self._seen[0].whole, strict=True)):
            raise ValueError(f"The model observes whole numbers, and the environment gives {venv.observation_space}")

    def _observed(self, observations: Any, batch: tuple[int, ...]) -> Any:
        return self._seen[1].unflatten(self._seen[0].flatten(observations, batch))

    def reset(self) -> Any:
        return self._observed(self.venv.reset(), (self.num_envs,))

    def step_async(self, actions: np.ndarray) -> None:
        ours, theirs = self._acted
        values = ours.flatten(actions, (self.num_envs,)).clip(theirs.low, theirs.high)
        self.venv.step_async(theirs.unflatten(np.where(theirs.whole, values.round(), values)))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._observed(info["terminal_observation"], ())
        return self._observed(observations, (self.num_envs,)), rewards, dones, infos


def in_spaces_of(env: VecEnv, seen: Space, acted: Space, actions: Actions, columns: Columns) -> VecEnv:
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(NO_NORMALIZER)
    same = (env.observation_space, env.action_space) == (seen, acted)
    return env if same else InSpacesOf(env, seen, acted, actions, columns)
