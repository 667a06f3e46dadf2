"""A trained agent as a function from the plant's observations to its actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_hodgeflow.runtime.agent import Agent
from sb3_hodgeflow.runtime.plant import Grid, Normalizer


class NumpyController:
    """Call it with each observation, and ``reset()`` it at the start of each episode.

    :param labels: for each dimension of the action, what its values stand for, or ``None``
    """

    def __init__(
        self,
        agent: Agent,
        normalizer: Normalizer | None = None,
        grid: Grid | None = None,
        labels: Sequence[Mapping[Any, Any] | None] = (),
    ) -> None:
        self.agent, self.normalizer, self.grid, self.labels = agent, normalizer, grid, labels
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = np.zeros((1, self.agent.state_width))

    def __call__(self, observation: Any, applied: Any = None) -> Any:
        """The action for one observation. A call that raises leaves the memory as it was.

        :param applied: the action that the plant really has now, if it is not the last one that we gave
        """
        rows = self.agent.seen.check_one(observation)[None]
        if self.normalizer is not None:
            rows = self.normalizer(rows)
        if applied is not None:
            applied = self.agent.acted.check(applied if self.grid is None else self.grid.nearest(applied))
        action = self.agent.step(self._state, rows, applied)[0]
        return action if self.grid is None else self.grid.point(int(action))

    def label(self, action: Any) -> Any:
        """What an action stands for in the plant's log: one value, or a tuple if the action has several dimensions."""
        meanings = [
            labels[min(labels, key=lambda key, value=value: abs(key - value))] if labels else value  # type: ignore[misc]
            for labels, value in zip(self.labels, np.ravel(action).tolist(), strict=True)
        ]
        return meanings[0] if len(meanings) == 1 else tuple(meanings)
