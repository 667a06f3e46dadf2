"""SB3 models: as a policy, and as the owner of a replay buffer."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_hodgeflow.diagnostics._sources.spaces import Columns
from sb3_hodgeflow.diagnostics._sources.vec_env import FirstOfVecEnv
from sb3_hodgeflow.diagnostics._td import borrowed, has_td_error, td_error
from sb3_hodgeflow.diagnostics._trajectories import Trajectories
from sb3_hodgeflow.learning.buffers import TransitionBuffer, take
from sb3_hodgeflow.learning.spaces import map_observations
from sb3_hodgeflow.plant.limits import check_finite, check_size
from sb3_hodgeflow.plant.steps import starts_after

_CHUNK = 4096


@contextlib.contextmanager
def acting_model(model: Any, env: Any, seed: int) -> Iterator[Callable[[Any, bool], Any]]:
    """Act as the model does in training: sampled actions vary more than greedy ones, and so reveal more."""
    for name in ("observation_space", "action_space"):
        theirs, ours = getattr(model, name, None), getattr(env, name)
        if theirs is not None and (theirs.shape, getattr(theirs, "n", 0)) != (ours.shape, getattr(ours, "n", 0)):
            raise ValueError(
                f"the policy's {name} is {theirs}, and the environment's is {ours}: "
                "give the environment with the wrappers that the model was trained with"
            )
    is_algorithm = hasattr(model, "get_vec_normalize_env")
    normalizer = model.get_vec_normalize_env() if is_algorithm and not isinstance(env, FirstOfVecEnv) else None
    state = None

    def act(observation: Any, is_first: bool) -> Any:
        nonlocal state
        if normalizer is not None:
            observation = normalizer.normalize_obs(observation)
        action, state = model.predict(observation, state=state, episode_start=np.array([is_first]))
        return np.asarray(action)[()]  # A discrete action comes as a 0-d array, which is not hashable.

    with borrowed(model, seed) if is_algorithm else contextlib.nullcontext():
        yield act


def read_replay_buffer(model: Any, seed: int) -> Trajectories:
    """Read the buffer oldest first, one environment after another, and add the model's TD error."""
    name, buffer = type(model).__name__, getattr(model, "replay_buffer", None)
    if buffer is None:
        raise ValueError(f"{name} has no replay buffer: use it as a policy, with diagnose(env, policy=model)")
    observation_layout, action_layout = Columns(model.observation_space, "obs"), Columns(model.action_space, "action")
    if buffer.size() == 0:
        raise ValueError(
            f"the replay buffer of this {name} is empty, as it is after load(): call load_replay_buffer() first "
            "(on the command line, give --replay-buffer), or use the model as a policy on an environment"
        )
    # With optimize_memory_usage, the newest next observation has overwritten the oldest row's own.
    lost = int(buffer.full and buffer.optimize_memory_usage)
    rows = (np.arange(lost, buffer.size()) + (buffer.pos if buffer.full else 0)) % buffer.buffer_size
    cells = (rows * buffer.n_envs + np.arange(buffer.n_envs)[:, None]).ravel()
    check_size("the replay buffer", len(cells), len(observation_layout) + len(action_layout) + 2)

    before, actions, rewards = (take(part, cells) for part in (buffer.observations, buffer.actions, buffer.rewards))
    done = buffer.dones.take(cells) > 0
    terminated = done & (buffer.timeouts.take(cells) == 0)
    unknown = np.zeros_like(done)
    if isinstance(buffer, TransitionBuffer):
        after = buffer.observations_after(cells)
    elif buffer.optimize_memory_usage:  # The next episode's first observation has replaced the last one.
        after, unknown = take(buffer.observations, (cells + buffer.n_envs) % buffer.dones.size), done
    else:
        after = take(buffer.next_observations, cells)

    observations = observation_layout.flatten(before, (len(cells),))
    following = observation_layout.check_following(observation_layout.flatten(after, (len(cells),)))
    # A second learn() resets the environment without marking the end of the episode.
    last = done | (following != np.roll(observations, -1, axis=0)).any(axis=1)
    last[len(rows) - 1 :: len(rows)] = True
    following[unknown] = np.nan
    check_finite("reward", rewards)
    data = Trajectories(
        source=f"the replay buffer of {'an' if name[0] in 'AEIOU' else 'a'} {name} model",
        observations=observation_layout.split(observations, following),
        actions=action_layout.split(actions.reshape(len(cells), -1)),
        rewards=rewards,
        terminated=terminated,
        first=starts_after(last),
    )
    if has_td_error(model):
        data.td_errors = _td_errors(model, before, actions, rewards, after, terminated, seed)
        check_finite("TD error", data.td_errors)
    else:
        data.warnings.append(f"The TD error is not split: {name} has no value function of the observation alone.")
    return data


def _td_errors(
    model: Any, before: Any, actions: np.ndarray, rewards: np.ndarray, after: Any, terminated: np.ndarray, seed: int
) -> np.ndarray:
    if (normalizer := model.get_vec_normalize_env()) is not None:
        before, after = normalizer.normalize_obs(before), normalizer.normalize_obs(after)
        rewards = normalizer.normalize_reward(rewards)
    arrays = before, actions, rewards.astype(np.float32), after, (model.gamma * ~terminated).astype(np.float32)

    def chunk(start: int) -> np.ndarray:
        def tensor(array: np.ndarray) -> th.Tensor:
            return th.as_tensor(array[start : start + _CHUNK], device=model.device)

        return td_error(model, *(map_observations(tensor, part) for part in arrays)).cpu().numpy()

    with borrowed(model, seed):
        return np.concatenate([chunk(start) for start in range(0, len(rewards), _CHUNK)])
