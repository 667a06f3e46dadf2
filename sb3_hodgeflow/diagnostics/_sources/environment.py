"""Collect steps from an environment."""

import contextlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sb3_hodgeflow.diagnostics._sources.spaces import Columns
from sb3_hodgeflow.diagnostics._trajectories import Trajectories
from sb3_hodgeflow.plant.controllers import as_controller
from sb3_hodgeflow.plant.limits import check_finite, check_size
from sb3_hodgeflow.plant.steps import starts_after

Policy = Callable[[Any, bool], Any]  # (observation, whether it is the episode's first) -> action


def read_environment(
    env: Any, n_steps: int, policy: Any, rng: np.random.Generator, advance: Callable[[int], None]
) -> Trajectories:
    """Run a Gymnasium environment or an SB3 ``VecEnv`` for ``n_steps``. ``advance`` is told of the steps done."""
    observation_layout = Columns(env.observation_space, "obs", _declared_names(env, "observation"))
    action_layout = Columns(env.action_space, "action", _declared_names(env, "action"))
    spec = getattr(env, "spec", None) if isinstance(env, gym.Env) else None
    name = spec.id if isinstance(spec, EnvSpec) else type(getattr(env, "unwrapped", env)).__name__
    check_size(f"{n_steps:,} steps of {name}", n_steps, len(observation_layout) + len(action_layout) + 2)

    observations, following = np.empty((2, n_steps, len(observation_layout)))
    actions, rewards = np.empty((n_steps, len(action_layout))), np.empty(n_steps)
    terminated, last = np.zeros((2, n_steps), bool)
    env_seed, policy_seed = (int(seed) for seed in rng.integers(2**31, size=2))
    with _borrowed(env, policy is not None) as env, _acting(policy, env, policy_seed) as act:
        observation, is_first = _call(env.reset, name, 0, seed=env_seed)[0], True
        observation_layout.refuse_pictures(observation_layout.flatten(observation))
        for step in range(n_steps):
            observations[step] = observation_layout.flatten(observation)
            action = act(observation, is_first)
            actions[step] = action_layout.flatten(action)
            observation, reward, terminated[step], truncated, _ = _call(env.step, name, step, action)
            following[step], rewards[step] = observation_layout.flatten(observation), np.asarray(reward).item()
            is_first = last[step] = terminated[step] or truncated
            if is_first:
                observation = _call(env.reset, name, step)[0]
            if step % 200 == 199:
                advance(200)
    check_finite("reward", rewards)
    return Trajectories(
        source=f"{name}, with {'random actions' if policy is None else 'the given policy'}",
        observations=observation_layout.split(observations, observation_layout.check_following(following)),
        actions=action_layout.split(actions),
        rewards=rewards,
        terminated=terminated,
        first=starts_after(last),
        random_actions=policy is None,
    )


def _declared_names(env: Any, role: str) -> list[str]:
    """The plant's ``observation_names`` or ``action_names``, unless a wrapper has changed that space."""
    if not isinstance(env, gym.Env) or getattr(env, f"{role}_space") is not getattr(env.unwrapped, f"{role}_space"):
        return []
    return [str(name) for name in np.ravel(getattr(env.unwrapped, f"{role}_names", ()))]


@contextlib.contextmanager
def _borrowed(env: Any, has_policy: bool) -> Iterator[Any]:
    """The environment, with its running statistics held still: they are a memory that is not the task's."""
    with contextlib.ExitStack() as stack:
        if isinstance(env, gym.Env):
            layers = [env]
        else:
            from sb3_hodgeflow.diagnostics._sources.vec_env import first_of

            layers = list(getattr(env.unwrapped, "envs", []))
            env = stack.enter_context(first_of(env, has_policy))
        for layer in layers:
            while isinstance(layer, gym.Wrapper):
                if isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                    stack.callback(setattr, layer, "update_running_mean", layer.update_running_mean)
                    layer.update_running_mean = False
                layer = layer.env
        yield env


def _call(method: Callable[..., Any], name: str, step: int, *args: Any, **kwargs: Any) -> Any:
    try:
        return method(*args, **kwargs)
    except Exception as error:  # It is the user's own code, and may raise anything.
        raise ValueError(f"{name} failed at step {step}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _acting(policy: Any, env: gym.Env, seed: int) -> Iterator[Policy]:
    space = deepcopy(env.action_space)  # Seeding the environment's own space would change the caller's stream.
    space.seed(seed)
    if policy is None:
        yield lambda observation, is_first: space.sample()
    elif hasattr(policy, "predict"):
        from sb3_hodgeflow.diagnostics._sources.model import acting_model

        with acting_model(policy, env, seed) as act:
            yield act
    elif callable(policy):
        controller = as_controller(policy)

        def call(observation: Any, is_first: bool) -> Any:
            if is_first:
                controller.reset()
            action = controller(observation)
            if isinstance(space, gym.spaces.Discrete):
                if np.size(action) != 1 or np.asarray(action).item() not in range(space.start, space.start + space.n):
                    raise ValueError(f"the policy returned {action!r}, which is not an action of {space}")
                return int(np.asarray(action).item())
            return action

        yield call
    else:
        raise ValueError(f"policy must be an SB3 model or a function from observation to action, got {policy!r}")
