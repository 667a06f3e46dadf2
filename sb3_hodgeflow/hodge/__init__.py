"""The mathematics of the decomposition, free of SB3.

The training code imports this package for the differentials and the gate, so the exact solver, and SciPy with it,
is loaded on first use.
"""

from typing import TYPE_CHECKING

from sb3_hodgeflow._lazy import lazy_exports

if TYPE_CHECKING:
    from sb3_hodgeflow.hodge.graph import Decomposition, TransitionGraph, decompose
    from sb3_hodgeflow.hodge.mdp import FiniteMDP

_HOMES = {"Decomposition": "graph", "FiniteMDP": "mdp", "TransitionGraph": "graph", "decompose": "graph"}

__all__ = ["Decomposition", "FiniteMDP", "TransitionGraph", "decompose"]

__getattr__, __dir__ = lazy_exports(globals(), _HOMES)
