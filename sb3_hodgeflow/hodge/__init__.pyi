from .graph import Decomposition, TransitionGraph, decompose
from .mdp import FiniteMDP

__all__ = ["Decomposition", "FiniteMDP", "TransitionGraph", "decompose"]
