"""Datasets of arrays: the D4RL layout, in an ``.npz`` file or a dictionary, and Minari."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.diagnostics._sources.spaces import Layout, refuse_images
from sb3_hodgeflow.diagnostics._trajectories import Trajectories, check_finite, check_size, next_row, starts_after

_KEYS = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")


def read_npz(path: Path) -> Trajectories:
    """Read a file without unpickling anything. Sizes are checked from the headers, before any array is loaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            _require_observations(path.name, names)
            headers = {key: _header(archive, key) for key in _KEYS if key in names}
        _check_layout(path.name, headers)
        with np.load(path, allow_pickle=False) as file:
            arrays = {key: file[key] for key in headers}
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise ValueError(f"{path} is not a readable .npz file ({error}): save it with numpy.savez") from error
    return read_arrays(arrays, path.name)


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(f"{key}.npy") as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def _require_observations(source: str, names: list[str]) -> None:
    if "observations" not in names:
        raise ValueError(
            f"{source} has no 'observations' array, only {', '.join(map(repr, names)) or 'nothing'}. "
            "The D4RL layout has observations, actions, rewards, terminals and timeouts"
        )


def _check_layout(source: str, headers: dict[str, tuple[tuple[int, ...], np.dtype]]) -> None:
    observation_shape = headers["observations"][0]
    for key, (shape, dtype) in headers.items():
        if dtype.kind not in "biuf":
            holds = "Python objects, which are never unpickled" if dtype.hasobject else f"values of type {dtype}"
            raise ValueError(f"{key!r} in {source} holds {holds}: save it as one array of numbers")
        if not shape or shape[0] != observation_shape[0]:
            raise ValueError(
                f"{key!r} in {source} has shape {shape}, and 'observations' has {observation_shape}: "
                "every array needs one row for each step"
            )
        if key == "next_observations" and shape != observation_shape:
            raise ValueError(f"{key!r} in {source} has shape {shape}, and 'observations' has {observation_shape}")
        if key in ("rewards", "terminals", "timeouts") and np.prod(shape[1:]) != 1:
            raise ValueError(f"{key!r} in {source} has shape {shape}: it needs one value for each step")
    refuse_images(f"each observation in {source}", observation_shape[1:], headers["observations"][1])
    width = sum(int(np.prod(shape[1:])) for key, (shape, _) in headers.items() if key != "next_observations")
    if not observation_shape[0] or not np.prod(observation_shape):
        raise ValueError(f"'observations' in {source} is empty")
    check_size(source, observation_shape[0], width)


def read_arrays(dataset: Mapping[str, Any], source: str = "the dictionary of arrays") -> Trajectories:
    """Read the D4RL layout. Only ``observations`` is required."""
    _require_observations(source, list(dataset))
    arrays = {key: np.asarray(dataset[key]) for key in _KEYS if key in dataset}
    _check_layout(source, {key: (array.shape, array.dtype) for key, array in arrays.items()})
    n = len(arrays["observations"])
    terminated, truncated = (_flags(key, arrays.get(key, np.zeros(n))) for key in ("terminals", "timeouts"))
    warnings = [f"{source} has no {key!r} array." for key in ("rewards", "terminals", "timeouts") if key not in arrays]

    layout, observations = _layout("obs", arrays["observations"]), arrays["observations"].reshape(n, -1)
    last = terminated | truncated
    if "next_observations" in arrays:
        following = layout.check_following(arrays["next_observations"].reshape(n, -1))
        continues = np.isclose(following, np.roll(observations, -1, axis=0), rtol=1e-6, atol=0).all(axis=1)
        # Some datasets give the next episode's first observation there.
        following[last & continues] = np.nan
        last |= ~continues
    else:
        following = np.column_stack([next_row(values, starts_after(last)) for values in observations.T])
    actions, rewards = arrays.get("actions"), arrays.get("rewards")
    if rewards is not None:
        check_finite("rewards", rewards := rewards.ravel())
    return Trajectories(
        source=source,
        observations=layout.columns(observations, following),
        actions=[]
        if actions is None or not actions.size
        else _layout("action", actions).columns(actions.reshape(n, -1)),
        rewards=rewards,
        terminated=terminated,
        first=starts_after(last),
        logged=True,
        warnings=warnings,
    )


def _layout(name: str, array: np.ndarray) -> Layout:
    """One integer a step is the index of a discrete state or action."""
    is_index = array.dtype.kind in "iu" and array.size == len(array)
    return Layout(spaces.Discrete(2) if is_index else spaces.Box(-np.inf, np.inf, array.shape[1:]), name)


def _flags(key: str, values: np.ndarray) -> np.ndarray:
    values = values.ravel()
    bad = np.flatnonzero((values != 0) & (values != 1))
    if len(bad):
        raise ValueError(f"row {bad[0]} (counted from 0), column {key!r} is {values[bad[0]]}: it must be 0 or 1")
    return values == 1


def read_minari(dataset: Any) -> Trajectories:
    """Read a ``minari.MinariDataset``."""
    source = f"the Minari dataset {dataset.id}"
    observation_layout, action_layout = Layout(dataset.observation_space, "obs"), Layout(dataset.action_space, "action")
    check_size(source, dataset.total_steps, len(observation_layout.names) + len(action_layout.names) + 2)
    episodes = []
    for episode in dataset.iterate_episodes():
        if n := len(episode.rewards):
            seen = observation_layout.flatten(episode.observations, (n + 1,))
            taken = action_layout.flatten(episode.actions, (n,))
            episodes.append((seen[:-1], seen[1:], taken, episode.rewards, episode.terminations, np.arange(n) == 0))
    if not episodes:
        raise ValueError(f"{source} has no steps")
    observations, following, actions, rewards, terminated, first = map(np.concatenate, zip(*episodes, strict=True))
    check_finite("reward", rewards)
    return Trajectories(
        source=source,
        observations=observation_layout.columns(observations, observation_layout.check_following(following)),
        actions=action_layout.columns(actions),
        rewards=rewards,
        terminated=terminated.astype(bool),
        first=first,
    )
