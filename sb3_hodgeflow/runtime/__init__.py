"""What a trained agent needs to act, in NumPy alone. The source of these modules goes into exported controllers."""

from sb3_hodgeflow.runtime.agent import Agent
from sb3_hodgeflow.runtime.controller import NumpyController
from sb3_hodgeflow.runtime.memory import Memory
from sb3_hodgeflow.runtime.moves import Moves
from sb3_hodgeflow.runtime.network import Network

__all__ = ["Agent", "Memory", "Moves", "Network", "NumpyController"]
