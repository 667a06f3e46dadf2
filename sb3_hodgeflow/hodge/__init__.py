"""The mathematics of the decomposition, free of SB3.

The training code imports this package for the differentials and the gate, so the exact solver, and SciPy with it,
is loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_hodgeflow.hodge.graph import Decomposition, TransitionGraph, decompose
    from sb3_hodgeflow.hodge.mdp import FiniteMDP

_HOMES = {"Decomposition": "graph", "FiniteMDP": "mdp", "TransitionGraph": "graph", "decompose": "graph"}

__all__ = ["Decomposition", "FiniteMDP", "TransitionGraph", "decompose"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
