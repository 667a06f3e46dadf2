"""Replay of transitions. Saved buffers record this module's path."""

import tempfile
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hodgeflow.common.spaces import map_observations

BUFFER_FORMAT = 1


class Transitions(NamedTuple):
    """A minibatch of n transitions, in NumPy or PyTorch. All but the observations and actions have shape (n,)."""

    observations: Any
    actions: Any
    next_observations: Any
    terminated: Any
    rewards: Any
    discounts: Any


class TransitionBuffer(ReplayBuffer):
    """SB3's replay buffer, with the same arrays, in the combinations that its own classes refuse.

    Dict observations, n-step returns, time limits and ``optimize_memory_usage`` all work together, and
    :meth:`sample_arrays` skips the conversion to tensors.

    :param optimize_memory_usage: store each observation once. The last one of each episode is kept aside
    :param n_steps: steps of reward in a sample. It is read when sampling, so it can change later
    :param gamma: discount, likewise read when sampling
    """

    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
    ) -> None:
        rows = max(buffer_size // n_envs, 2 if optimize_memory_usage else 1)
        BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.format_version = BUFFER_FORMAT
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = n_steps, gamma

        self.observations = self._allocate_observations()
        if not optimize_memory_usage:
            self.next_observations = self._allocate_observations()
        self.final_observations: dict[tuple[int, int], Any] = {}  # By (row, environment), with optimize_memory_usage.
        self.actions = self._allocate((self.action_dim,), self._maybe_cast_dtype(action_space.dtype))
        self.rewards, self.dones, self.timeouts = (self._allocate((), np.float32) for _ in range(3))

    def _allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        shape = (self.buffer_size, self.n_envs, *shape)
        try:
            return np.zeros(shape, dtype)
        except MemoryError:  # Few runs fill a buffer this large, and a model loaded to predict never touches it.
            with tempfile.TemporaryFile() as file:
                return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    def _allocate_observations(self) -> Any:
        return map_observations(
            lambda shape, space: self._allocate(shape, space.dtype), self.obs_shape, self.observation_space
        )

    def arrays(self) -> list[np.ndarray]:
        """Every array that has a row for each step."""
        found = []
        for name, value in vars(self).items():
            if name != "final_observations":
                parts = value.values() if isinstance(value, dict) else [value]
                found += [part for part in parts if isinstance(part, np.ndarray)]
        return found

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        row, following = self.pos, (self.pos + 1) % self.buffer_size
        _write(self.observations, row, obs)
        if self.optimize_memory_usage:
            _write(self.observations, following, next_obs)
            for env in range(self.n_envs):
                self.final_observations.pop((row, env), None)
            for ended in np.flatnonzero(done).tolist():
                self._keep_final(row, ended)
        else:
            _write(self.next_observations, row, next_obs)
        self.actions[row].flat = action
        self.rewards[row] = reward
        self.dones[row] = done
        for env, info in enumerate(infos):
            self.timeouts[row, env] = bool(self.handle_timeout_termination and info.get("TimeLimit.truncated"))
        self.pos, self.full = following, self.full or following == 0

    def _keep_final(self, row: int, env: int) -> None:
        following = (row + 1) % self.buffer_size
        self.final_observations[row, env] = map_observations(lambda a: a[following, env].copy(), self.observations)

    def end_episodes(self) -> None:
        """Mark the episodes in progress as truncated, so that nothing joins them to what is stored next."""
        if self.size() > 0:
            row = (self.pos - 1) % self.buffer_size
            for env in np.flatnonzero(self.dones[row] == 0).tolist():
                self.dones[row, env] = self.timeouts[row, env] = 1.0
                if self.optimize_memory_usage:
                    self._keep_final(row, env)

    def usable_rows(self) -> tuple[int, int]:
        """The oldest usable row and the number of usable rows."""
        if self.size() == 0:
            raise ValueError("The replay buffer is empty: collect some steps with learn() before training")
        if not self.full:
            return 0, self.pos
        lost = int(self.optimize_memory_usage)  # The newest next observation has overwritten the oldest row's.
        return (self.pos + lost) % self.buffer_size, self.buffer_size - lost

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        return self._as_samples(self.sample_arrays(batch_size, env))

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        return self._as_samples(self._gather(batch_inds, env))

    def sample_arrays(self, batch_size: int, env: VecNormalize | None = None) -> Transitions:
        """Like :meth:`sample`, in NumPy. The discount is a float with 1-step returns."""
        oldest, count = self.usable_rows()
        rows = _random_below(count, batch_size)
        return self._gather((rows + oldest) % self.buffer_size if self.optimize_memory_usage else rows, env)

    def _gather(self, rows: np.ndarray, normalizer: VecNormalize | None) -> Transitions:
        # A cell is row × n_envs + environment. `take` on one index is several times faster than indexing with two.
        cells = rows if self.n_envs == 1 else rows * self.n_envs + _random_below(self.n_envs, len(rows))
        return self._read(cells, normalizer)

    def _read(self, cells: np.ndarray, normalizer: VecNormalize | None) -> Transitions:
        if self.n_steps == 1:
            rewards, last, discounts = self._normalize_reward(self.rewards.take(cells), normalizer), cells, self.gamma
        else:
            rewards, last, steps = self.n_step_returns(cells, normalizer)
            discounts = (self.gamma**steps).astype(np.float32)
        return Transitions(
            self._normalize_obs(take(self.observations, cells), normalizer),
            take(self.actions, cells),
            self._normalize_obs(self.observations_after(last), normalizer),
            self.terminated(last),
            rewards,
            discounts,
        )

    def terminated(self, cells: np.ndarray) -> np.ndarray:
        return self.dones.take(cells) * (1 - self.timeouts.take(cells))

    def lookahead(self, cells: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """The ``horizon`` cells from each one on, and how many of them are stored steps of the same episode."""
        ahead = (cells[:, None] + self.n_envs * np.arange(horizon)) % self.dones.size
        stops = (self.dones.take(ahead) > 0) | (ahead // self.n_envs == (self.pos - 1) % self.buffer_size)
        stops[:, -1] = True
        return ahead, stops.argmax(axis=1) + 1

    def n_step_returns(
        self, cells: np.ndarray, normalizer: VecNormalize | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Discounted sums of up to ``n_steps`` rewards, the last cell of each, and how many steps each spans."""
        ahead, steps = self.lookahead(cells, self.n_steps)
        rewards = self._normalize_reward(self.rewards.take(ahead), normalizer)
        offsets = np.arange(self.n_steps)
        returns = (rewards * (offsets < steps[:, None])) @ (self.gamma**offsets).astype(np.float32)
        return returns, (cells + (steps - 1) * self.n_envs) % self.dones.size, steps

    def observations_after(self, cells: np.ndarray) -> Any:
        """The observations that these steps led to."""
        if not self.optimize_memory_usage:
            return take(self.next_observations, cells)
        observations = take(self.observations, (cells + self.n_envs) % self.dones.size)
        for index in np.flatnonzero(self.dones.take(cells)).tolist():
            _write(observations, index, self.final_observations[divmod(int(cells[index]), self.n_envs)])
        return observations

    def _as_samples(self, batch: Transitions) -> Any:
        def tensor(array: Any) -> Any:
            return map_observations(lambda part: th.as_tensor(part, device=self.device), array)

        kind = DictReplayBufferSamples if isinstance(self.observations, dict) else ReplayBufferSamples
        return kind(
            tensor(batch.observations),
            tensor(batch.actions),
            tensor(batch.next_observations),
            tensor(batch.terminated[:, None]),
            tensor(batch.rewards[:, None]),
            None if self.n_steps == 1 else tensor(batch.discounts[:, None]),
        )

    def same_storage(self, other: ReplayBuffer) -> bool:
        """Whether ``other`` can stand in for this buffer without a copy."""
        if not isinstance(other, type(self)):
            return False
        return [array.shape for array in self.arrays()] == [array.shape for array in other.arrays()]

    def copy_steps(self, source: ReplayBuffer) -> None:
        """Fill this empty buffer with the steps of one that has another size or layout, oldest first."""
        lost = int(source.full and source.optimize_memory_usage)
        rows = (np.arange(lost, source.size()) + (source.pos if source.full else 0)) % source.buffer_size
        for row in rows.tolist():
            cells = row * source.n_envs + np.arange(source.n_envs)
            if isinstance(source, TransitionBuffer):
                after = source.observations_after(cells)
            elif source.optimize_memory_usage:
                after = take(source.observations, (cells + source.n_envs) % source.dones.size)
            else:
                after = take(source.next_observations, cells)
            written, before = self.pos, take(source.observations, cells)
            self.add(before, after, source.actions[row], source.rewards[row], source.dones[row], [])
            self.timeouts[written] = source.timeouts[row]
            self._copy_extras(source, row, written)

    def _copy_extras(self, source: Any, source_row: int, row: int) -> None:
        """Copy whatever a subclass stores beside a step."""


def _random_below(bound: int, size: int) -> np.ndarray:
    return (np.random.random(size) * bound).astype(np.intp)  # Several times faster than randint.


def take(storage: Any, cells: np.ndarray) -> Any:
    """Read cells from an array of shape (rows, environments, ...), or from a dictionary of them."""
    if isinstance(storage, dict):
        return {key: take(part, cells) for key, part in storage.items()}
    return storage.reshape((-1, *storage.shape[2:])).take(cells, 0)


def _write(storage: Any, row: int, value: Any) -> None:
    if isinstance(storage, dict):
        for key, part in storage.items():
            _write(part, row, value[key])
    elif value.ndim == storage.ndim - 1:
        storage[row] = value
    else:  # Discrete values come without their axis of length 1.
        storage[row] = value.reshape(storage.shape[1:])
