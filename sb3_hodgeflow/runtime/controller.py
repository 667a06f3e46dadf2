"""A trained agent as a function from the plant's observations to its actions."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sb3_hodgeflow.runtime.agent import Agent
from sb3_hodgeflow.runtime.plant import Plant
from sb3_hodgeflow.runtime.signals import BadReading
from sb3_hodgeflow.runtime.spaces import Observations


class GuardedController(ABC):
    """Call it with each observation, and ``reset()`` it at the start of each episode.

    After a call, ``outside`` holds the names of its inputs that training did not cover.
    """

    def __init__(self, observations: Observations, plant: Plant | None) -> None:
        self.observations, self.plant = observations, plant
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self.outside: tuple[str, ...] = ()

    @abstractmethod
    def act(self, row: np.ndarray, applied: np.ndarray | None, action_masks: Any) -> Any:
        """The agent's action, for a sound observation and applied action, both flattened and in its own units."""

    def __call__(self, observation: Any, applied: Any = None, action_masks: Any = None) -> Any:
        """The action for one observation. A call that raises leaves the memory as it was.

        :param observation: as the plant gave it in training, or a dictionary of readings by name
        :param applied: the action that the plant really has now, if that may not be the last one that we gave
        :param action_masks: for each discrete action, whether it is allowed now
        :raises BadReading: if a value is not finite or is absurd
        """
        row, plant = self._row(observation), self.plant
        if plant is None:
            applied = None if applied is None else np.asarray(applied, np.float64).ravel()
            if not (np.isfinite(row).all() and (applied is None or np.isfinite(applied).all())):
                raise BadReading(f"The observation {observation} or the applied action {applied} is not finite")
            return self.act(row, applied, action_masks)
        outside = plant.readings.outside(row)
        if applied is not None:
            given = plant.actions.by_name(applied) if plant.actions.are_named_in(applied) else applied
            applied = np.asarray(given, np.float64).ravel()
            if len(applied) != len(plant.actions.names):
                raise ValueError(f"applied must have the action's shape, with {len(plant.actions.names)} value(s)")
            outside += plant.actions.outside(applied)
            applied = applied if plant.outlet is None else plant.outlet.to_agent(applied)
        action = self.act(row if plant.normalizer is None else plant.normalizer(row), applied, action_masks)
        self.outside = outside
        return action if plant.outlet is None else plant.outlet.to_plant(action)

    def _row(self, observation: Any) -> np.ndarray:
        known = self.plant and self.plant.readings
        if known and known.are_named_in(observation) and self.observations.shapes.keys().isdisjoint(observation.keys()):
            return known.by_name(observation)
        return self.observations.one(observation)

    def label(self, action: Any) -> Any:
        """What an action stands for in the plant's log: one value, or a tuple if the action has several dimensions."""
        meanings = np.ravel(action).tolist()
        for i, labels in enumerate(self.plant.actions.labels if self.plant else ()):
            if labels:
                meanings[i] = list(labels.values())[np.abs(np.subtract(list(labels), meanings[i])).argmin()]
        return meanings[0] if len(meanings) == 1 else tuple(meanings)


class NumpyController(GuardedController):
    """Runs an agent. Each controller has a memory of its own."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        super().__init__(agent.seen, agent.plant)

    def reset(self) -> None:
        super().reset()
        self.state = np.zeros((1, self.agent.state_width))

    def act(self, row: np.ndarray, applied: np.ndarray | None, action_masks: Any) -> Any:
        agent = self.agent
        applied = None if applied is None else agent.acted.check(applied)
        return agent.step(self.state, row[None], applied, agent.acted.allowed(action_masks, 1, agent.masked))[0]
