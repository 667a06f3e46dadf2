"""``diagnose``: choose the reader for a source, then analyse what it read."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import Progress

from sb3_hodgeflow._checks import check_count
from sb3_hodgeflow.diagnostics._analysis import analyse
from sb3_hodgeflow.diagnostics._estimate import N_STAGES
from sb3_hodgeflow.diagnostics._report import Report
from sb3_hodgeflow.diagnostics._sources.arrays import read_arrays, read_minari, read_npz
from sb3_hodgeflow.diagnostics._sources.csv_file import read_csv
from sb3_hodgeflow.diagnostics._sources.environment import make_environment, read_environment
from sb3_hodgeflow.diagnostics._sources.table import read_table
from sb3_hodgeflow.diagnostics._trajectories import Trajectories

_MAX_HISTORY = 256
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".npz", ".zip")


def diagnose(
    source: Any,
    *,
    n_steps: int = 20_000,
    max_history: int = 16,
    policy: Any = None,
    seed: int | None = None,
    columns: Mapping[str, Any] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    progress_bar: bool = False,
) -> Report:
    """Tell whether a task needs memory, and how much.

    The test is whether earlier steps help to predict the next observation, the reward or termination, on
    held-out episodes, beyond what the current observation and action predict.

    :param source: a Gymnasium environment, a ``VecEnv`` or an environment's ID; an off-policy SB3 model with its
        replay buffer; a Minari dataset or its ID; an ``.npz`` file or a dictionary in the D4RL layout; or a
        DataFrame or CSV file with a row per step
    :param n_steps: steps to run an environment for. Logged data and replay buffers are used whole
    :param max_history: the longest history to recommend. If older steps still help, a recurrent agent is
    :param policy: for an environment, an SB3 model or a function from observation to action. The default is random
    :param seed: makes the result repeatable. Without one, ``report.seed`` gives the one drawn
    :param columns: for a table, maps any of the roles ``observation``, ``action``, ``reward``, ``terminated``,
        ``truncated``, ``episode``, ``time`` and ``ignore`` to a column, a list of columns or ``None``
    :param separator: a CSV file's separator, if it should not be worked out
    :param decimal: a table's decimal mark, ``"."`` or ``","``, if it should not be worked out
    :param progress_bar: show progress on standard error
    :raises ValueError: if an argument or the data cannot be used. The message names the cause
    """
    n_steps, max_history = check_count("n_steps", n_steps), check_count("max_history", max_history)
    if max_history > _MAX_HISTORY:
        raise ValueError(f"max_history must be at most {_MAX_HISTORY}, got {max_history}")
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else check_count("seed", seed, 0)
    rng = np.random.default_rng([seed, 0])

    source = _locate(source)
    is_environment = isinstance(source, str | gym.Env) or _is(source, "stable_baselines3.common.vec_env", "VecEnv")
    is_table = isinstance(source, pd.DataFrame) or (isinstance(source, Path) and source.suffix.lower() != ".npz")
    if policy is not None and not is_environment:
        raise ValueError("policy applies only to an environment, and this source is data that is already recorded")
    if (columns or separator or decimal) and not is_table:
        raise ValueError("columns, separator and decimal apply only to a DataFrame or a CSV file")

    console = Console(stderr=True)
    shown = progress_bar and (console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=True, disable=not shown, redirect_stdout=False) as progress:
        task = progress.add_task(
            "Collecting" if is_environment else "Reading", total=n_steps if is_environment else None
        )
        if is_environment:
            data = _collect(source, n_steps, policy, rng, lambda steps: progress.advance(task, steps))
        elif isinstance(source, pd.DataFrame):
            data = read_table(source, "the DataFrame", columns or {}, decimal or ".")
        elif is_table:
            frame, decimal = read_csv(source, separator, decimal)
            data = read_table(frame, source.name, columns or {}, decimal)
        else:
            data = _read_recorded(source, int(rng.integers(2**31)))
        progress.reset(task, description="Testing", total=N_STAGES)
        return analyse(data, max_history, seed, lambda: progress.advance(task))


def _is(value: Any, module: str, name: str) -> bool:
    """``isinstance`` without the import: no instance can exist before its module is loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _locate(source: Any) -> Any:
    """Turn a name into a ``Path`` or a Minari dataset. A string that is left is an environment's ID."""
    if not isinstance(source, str | os.PathLike) or source in gym.registry:
        return source
    path = Path(source).expanduser()
    if path.is_file():
        return path
    datasets = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (path, path / "data", datasets / path / "data"):
        if (folder / "metadata.json").is_file():
            if importlib.util.find_spec("minari") is None:
                raise ImportError(f"{source} is a Minari dataset: pip install 'sb3-hodgeflow[minari]'")
            return importlib.import_module("minari").MinariDataset(folder)
    if path.is_dir():
        raise ValueError(f"{str(source)!r} is a folder, and not a Minari dataset: name a CSV or .npz file")
    if isinstance(source, os.PathLike) or path.suffix.lower() in _FILE_SUFFIXES:
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    return source


def _collect(
    source: Any, n_steps: int, policy: Any, rng: np.random.Generator, advance: Callable[[int], None]
) -> Trajectories:
    if not isinstance(source, str):
        return read_environment(source, n_steps, policy, rng, advance)
    with closing(make_environment(source)) as env:
        return read_environment(env, n_steps, policy, rng, advance)


def _read_recorded(source: Any, seed: int) -> Trajectories:
    if isinstance(source, Path):
        return read_npz(source)
    if isinstance(source, Mapping):
        return read_arrays(source)
    if _is(source, "minari", "MinariDataset"):
        return read_minari(source)
    if _is(source, "stable_baselines3.common.base_class", "BaseAlgorithm"):
        from sb3_hodgeflow.diagnostics._sources.model import read_replay_buffer

        return read_replay_buffer(source, seed)
    raise ValueError(
        f"cannot diagnose a source of type {type(source).__name__}: give one environment or its ID, an off-policy "
        "model, a Minari dataset, a DataFrame, or the path of a CSV or .npz file"
    )
