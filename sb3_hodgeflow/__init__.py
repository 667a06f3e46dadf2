"""HodgeFlow Policy Search, and tools for tasks that need memory, for Stable-Baselines3.

Importing the package registers its environments. Every other name is loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sb3_hodgeflow import envs, wrappers

if TYPE_CHECKING:
    from sb3_hodgeflow.actor_critic import HodgeActorCritic
    from sb3_hodgeflow.baselines import DoubleDQN, DuelingDQN
    from sb3_hodgeflow.diagnostics import ResidualCallback, diagnose
    from sb3_hodgeflow.hfps import HFPS
    from sb3_hodgeflow.hodge import decompose
    from sb3_hodgeflow.recurrent import ADRQN, DRQN, R2D2, RecurrentHFPS

__version__ = "0.1.0"

_HOMES = {
    "HFPS": "hfps",
    "HodgeActorCritic": "actor_critic",
    "DoubleDQN": "baselines",
    "DuelingDQN": "baselines",
    "ADRQN": "recurrent",
    "DRQN": "recurrent",
    "R2D2": "recurrent",
    "RecurrentHFPS": "recurrent",
    "decompose": "hodge",
    "diagnose": "diagnostics",
    "ResidualCallback": "diagnostics",
}
_SUBPACKAGES = {*_HOMES.values(), "zoo"}

__all__ = [
    "ADRQN",
    "DRQN",
    "HFPS",
    "R2D2",
    "DoubleDQN",
    "DuelingDQN",
    "HodgeActorCritic",
    "RecurrentHFPS",
    "ResidualCallback",
    "decompose",
    "diagnose",
    "envs",
    "wrappers",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
