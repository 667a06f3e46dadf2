"""What a comparison consists of, and how a configuration is identified."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Config = dict[str, Any]
Record = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One agent on one task.

    :param task: the task's name in the report
    :param name: the agent's name in the report
    :param seeds: one run for each
    :param config: everything but the seed that a run needs
    :param baseline: whether the agent can be the best baseline; ``None`` leaves it to the report
    :param key: :func:`fingerprint` of the configuration, once RL Zoo's hyperparameters are in it
    """

    task: str
    name: str
    seeds: list[int]
    config: Config
    baseline: bool | None = None
    key: str = ""

    @property
    def is_controller(self) -> bool:
        """A user's own controller is not trained, so it has one run."""
        return "controller" in self.config

    def runs(self) -> list["Run"]:
        return [Run(self, seed) for seed in self.seeds]

    def __str__(self) -> str:
        return f"{self.name} on {self.task}"


class Run(NamedTuple):
    cell: Cell
    seed: int

    @property
    def id(self) -> str:
        return f"{self.cell.key}-seed{self.seed}"

    def __str__(self) -> str:
        return str(self.cell) if self.cell.is_controller else f"{self.cell}, seed {self.seed}"


@dataclass(frozen=True)
class Plan:
    """A whole comparison. ``reference`` names the agent that the others are measured against."""

    title: str
    reference: str
    cells: list[Cell]

    def runs(self) -> list[Run]:
        """Every cell's first seed comes before any second one, so that an unfinished comparison is balanced."""
        rounds = range(max(len(cell.seeds) for cell in self.cells))
        return [Run(cell, cell.seeds[i]) for i in rounds for cell in self.cells if i < len(cell.seeds)]


def fingerprint(config: Config) -> str:
    """A file name that changes with any setting that can change a run's result."""
    # A package matters through what it registers, and that is in config["registration"].
    # Stored runs are checked against config["code"], so that an edit is refused and never costs hours unasked.
    settings = {key: value for key, value in config.items() if key not in ("gym_packages", "code")}
    digest = hashlib.sha256(json.dumps(plain(settings), sort_keys=True).encode()).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{config['env']}-{config['algo']}")[-80:]
    return f"{readable}-{digest}"


def plain(value: Any) -> Any:
    """``value`` in JSON's types, spelt one way and without memory addresses."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, int | str):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
