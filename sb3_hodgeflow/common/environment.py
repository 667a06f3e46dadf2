"""Cheaper versions of what SB3 puts around a single environment."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

_IMMUTABLE = {bool, int, float, str}


def make_if_id(env: Any, verbose: int = 0) -> Any:
    """Make an environment from its ID as SB3 does, ready to render."""
    made = maybe_make_env(env, verbose)
    if isinstance(env, str) and type(made.unwrapped).__module__ == "gymnasium.envs.box2d.lunar_lander":
        return _NoExhaust(made)  # type: ignore[arg-type]
    return made


class _NoExhaust(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A LunarLander that can render simulates decorative exhaust, which takes ten times as long as the task."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._lander = env.unwrapped

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        mode, self._lander.render_mode = self._lander.render_mode, None
        try:
            return self.env.step(action)
        finally:
            self._lander.render_mode = mode


class SingleVecEnv(DummyVecEnv):
    """``DummyVecEnv`` for one environment without a Dict. SB3's deep copies cost as much as a cheap step."""

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.envs[0].step(self.actions[0])
        info["TimeLimit.truncated"] = truncated and not terminated
        done = terminated or truncated
        if done:
            info["terminal_observation"] = observation
        info = dict(info) if _IMMUTABLE.issuperset(map(type, info.values())) else deepcopy(info)
        if done:
            observation, self.reset_infos[0] = self.envs[0].reset()
        observations = self.buf_obs[None]  # type: ignore[index]
        observations[0], self.buf_rews[0], self.buf_dones[0], self.buf_infos[0] = observation, reward, done, info
        return observations.copy(), self.buf_rews.copy(), self.buf_dones.copy(), [info]
