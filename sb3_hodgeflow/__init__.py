"""HodgeFlow Policy Search, and tools for tasks that need memory, for Stable-Baselines3.

Importing the package registers its environments. Every other name is loaded on first use.
"""

from typing import TYPE_CHECKING

from sb3_hodgeflow import envs, wrappers
from sb3_hodgeflow._lazy import lazy_exports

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
_HOMES |= {subpackage: subpackage for subpackage in (*_HOMES.values(), "zoo")}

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

__getattr__, __dir__ = lazy_exports(globals(), _HOMES)
