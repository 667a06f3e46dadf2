"""A record of what stood between a model and its plant in training."""

import re
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    VecTransposeImage,
)

from sb3_hodgeflow._stored import stored
from sb3_hodgeflow.plant.tables.names import unit_of
from sb3_hodgeflow.runtime.plant import Grid

# `gym.make` ends with these, so what lies inside them is the environment as it was registered.
_MADE = ("OrderEnforcing", "PassiveEnvChecker")
# These leave the meaning of observations and actions as it is. A real sensor brings its own noise.
_HARMLESS = {
    *_MADE,
    *("TimeLimit", "CustomTimeLimit", "Monitor", "RecordEpisodeStatistics", "RecordVideo", "ClipAction", "_NoExhaust"),
    *("TransformReward", "ClipReward", "NormalizeReward", "DelayedReward", "_FloatReward"),
    *("NoisyObservation", "StickyObservation", "VecMonitor", "VecCheckNan", "VecVideoRecorder", "InSpacesOf"),
}


@stored
@dataclass
class Statistics:
    """Those of a ``VecNormalize``. They are its own objects, so they follow it as it runs."""

    observations: Any  # RunningMeanStd, a dictionary of them, or None without `norm_obs`
    returns: Any
    clip: float
    epsilon: float


@stored
@dataclass
class Wrapping:
    """:param added: the names of wrappers put around the environment that may change its observations or actions
    :param own: likewise for those that are part of a registered environment
    :param transposed: whether images were turned from (height, width, channels) to (channels, height, width)
    """

    added: tuple[str, ...] = ()
    own: tuple[str, ...] = ()
    statistics: Statistics | None = None
    grid: Grid | None = None
    transposed: bool = False


def describe(env: VecEnv | None) -> Wrapping:
    found, added = Wrapping(), []
    while isinstance(env, VecEnvWrapper):
        if type(env) is VecNormalize and found.statistics is None:
            found.statistics = Statistics(env.obs_rms if env.norm_obs else None, env.ret_rms, env.clip_obs, env.epsilon)
        elif type(env) is VecTransposeImage:
            found.transposed = not env.skip
        else:
            added.append(type(env).__name__)
        env = env.venv
    if isinstance(env, (DummyVecEnv, SubprocVecEnv)):
        names = _wrapper_names(env)
        n_added = next((i for i, name in enumerate(names) if name in _MADE), len(names))
        added, found.own = added + names[:n_added], _changing(names[n_added:])
        if "ActionGrid" in added:
            added.remove("ActionGrid")
            axes, shape, dtype = (env.get_attr(name, indices=0)[0] for name in ("_axes", "_shape", "_dtype"))
            found.grid = Grid([axis.tolist() for axis in axes], shape, np.dtype(dtype).name)
    found.added = _changing(added)
    return found


def _wrapper_names(env: DummyVecEnv | SubprocVecEnv) -> list[str]:
    """Outermost first."""
    if isinstance(env, SubprocVecEnv):  # Only their text crosses to this process: <Outer<Inner<Environment<ID>>>>.
        text = env.env_method("__str__", indices=0)[0]
        return re.findall(r"<(\w+)", re.sub(r"<\w+( instance|<[\w:./-]+>)>+$", "", text))
    names, inner = [], env.envs[0]
    while isinstance(inner, gym.Wrapper):
        if not isinstance(inner, gym.RewardWrapper):
            names.append(type(inner).__name__)
        inner = inner.env
    return names


def _changing(names: list[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in _HARMLESS)


def declared_columns(env: VecEnv | None, wrapping: Wrapping) -> dict[str, list[dict[str, Any]]] | None:
    """The plant's ``observation_names`` and ``action_names``, unless a wrapper may have changed what they describe."""
    if env is None or not isinstance(env.unwrapped, (DummyVecEnv, SubprocVecEnv)) or wrapping.added or wrapping.own:
        return None
    columns = {}
    for role in ("observation", "action"):
        names = env.get_attr(f"{role}_names", indices=0)[0] if env.has_attr(f"{role}_names") else ()
        names = np.ravel(names).tolist() if isinstance(names, (str, list, tuple, np.ndarray)) else ()
        columns[f"{role}s"] = [{"name": name, "unit": unit_of(name), "labels": None} for name in map(str, names)]
    return columns if any(columns.values()) else None
