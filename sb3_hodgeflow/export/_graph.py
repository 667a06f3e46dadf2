"""One step of a controller as a PyTorch module, from (observation, state) to (action, next state)."""

import copy
import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_hodgeflow.actor_critic.policies import MlpPolicy as ActorPolicy
from sb3_hodgeflow.export._interface import Interface
from sb3_hodgeflow.learning.networks import best_levels
from sb3_hodgeflow.learning.spaces import parts_of
from sb3_hodgeflow.recurrent.policies import MlpLstmPolicy
from sb3_hodgeflow.runtime.spaces import Columns


def input_types(interface: Interface) -> tuple[tuple[int, ...], np.dtype, np.dtype]:
    """The shape and type of one observation, and the type of the state. A dictionary is one row of floats."""
    space: Any = interface.observation_space
    floats = np.dtype(np.float64 if any(part.dtype == np.float64 for part in parts_of(space).values()) else np.float32)
    if isinstance(space, spaces.Dict):
        return (len(interface.observations.symbols),), floats, floats
    return space.shape, space.dtype, floats


class Step(nn.Module):
    """Whatever is in the plant's units is computed in float64, so a large offset costs no precision."""

    def __init__(self, model: Any, interface: Interface) -> None:
        super().__init__()
        policy, self.interface = model.policy, interface
        # Tracing must not touch the model's own networks, whose memory the fused path may hold.
        self.network = copy.deepcopy(policy.actor if isinstance(policy, ActorPolicy) else policy.q_net).cpu()
        self.actions: Any = getattr(policy, "actions", None)
        self.inputs: Any = getattr(policy, "inputs", None)
        self.action_space = policy.action_space
        self.decide, self.state_width = Step._without_memory, 1
        if isinstance(policy, ActorPolicy):
            self.decide = Step._actor
        elif isinstance(policy, MlpLstmPolicy):
            self.decide, self.lstm_shape = Step._recurrent, policy.state_shape
            self.state_width = 2 * math.prod(policy.state_shape) + 1
        elif policy.encodes:
            self.decide, self.state_width = Step._with_inputs, policy.inputs.state_width
        self.eval()

    def forward(self, observation: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        rows, grid = observation.reshape(observation.shape[0], -1).double(), self.interface.grid
        if self.interface.normalizer is not None:
            mean, deviation, limit = map(th.tensor, self.interface.normalizer)
            rows = th.where(limit < math.inf, _clip((rows - mean) / deviation, limit).float().double(), rows)
        action, after = self.decide(self, rows, state)
        if grid is not None:
            index, values = action.reshape(-1).long(), []
            for axis in reversed(grid.axes):
                values.append(th.tensor(np.array(axis, grid.dtype))[index % len(axis)])
                index = th.div(index, len(axis), rounding_mode="trunc")
            action = th.stack(values[::-1], dim=1)
        space: Any = self.interface.action_space
        return action.reshape(-1, *space.shape).to(th.tensor(np.zeros(1, space.dtype)).dtype), after.to(state.dtype)

    def _observations(self, rows: th.Tensor) -> Any:
        """Rows as the model's own observations."""
        parts, at = {}, 0
        for key, space in parts_of(self.interface.observation_space).items():
            part = rows[:, at : (at := at + math.prod(space.shape))].float().reshape(-1, *space.shape)
            parts[key] = part.permute(0, 3, 1, 2) if key in self.interface.transposed else part
        return parts.get(None, parts)

    def _best(self, scores: th.Tensor) -> th.Tensor:
        """The values of the best levels, of shape (n, dimensions)."""
        values = self.actions.values
        return th.tensor(values.ravel())[best_levels(scores, self.actions) + th.arange(0, values.size, values.shape[1])]

    def _without_memory(self, rows: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self._best(self.network(self._observations(rows))), state + 1

    def _actor(self, rows: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        action = self.network.distribution.choose(self.network(self._observations(rows)), True)
        if isinstance(space := self.action_space, spaces.Box):
            low, high = (th.tensor(bound.ravel()) for bound in (space.low, space.high))
            action = th.minimum(th.maximum(low + 0.5 * (action + 1) * (high - low), low), high)
        return action, state + 1

    def _recurrent(self, rows: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The state is each layer's h, each layer's c, and the last action counted from 1."""
        hidden, cell = state[:, :-1].float().reshape(-1, 2, *self.lstm_shape).permute(1, 2, 0, 3)
        scores, after = self.network(self._observations(rows), state[:, -1].long(), (hidden, cell))
        level = scores.argmax(dim=1, keepdim=True)
        memory = th.stack(after).permute(2, 0, 1, 3).reshape(-1, self.state_width - 1)
        return level + int(self.action_space.start), th.cat((memory, (level + 1).float()), dim=1)

    def _with_inputs(self, rows: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """``Inputs.advance`` and ``Inputs.scale``, from their tables."""
        inputs, actions, state = self.inputs, self.actions, state.double()
        features = encoded = _encode(rows, inputs.observations)
        if inputs.memory:
            taken = state[:, 1 + inputs.width :]
            taken = (taken - th.tensor(actions.middle)) / th.tensor(actions.reach) if actions.continuous else taken
            values = th.cat((state[:, 1 : 1 + inputs.width], encoded, _encode(taken, actions)), dim=1)
            running = (values[:, th.tensor(inputs.taps)] * th.tensor(inputs.tap_weights)).sum(dim=1)
            sources = th.tensor(inputs.start(np.arange(1.0, encoded.shape[1] + 1)[None])[0]).long()  # 0 is none.
            starting = encoded[:, (sources - 1).clamp(min=0)] * (sources > 0)
            features = th.where(state[:, :1] != 0, running, starting)
        scaled = _clip((features - th.tensor(inputs.mean)) * th.tensor(inputs.factor), th.tensor(inputs.limit))
        action = self._best(self.network(scaled.float()))
        return action, th.cat((state[:, :1] + 1, features, action.double()), dim=1)


def _clip(values: th.Tensor, limit: th.Tensor) -> th.Tensor:
    return th.minimum(th.maximum(values, -limit), limit)


def _encode(rows: th.Tensor, columns: Columns) -> th.Tensor:
    if columns.numeric.all():
        return rows
    spread = rows[:, th.tensor(columns.source)]
    return th.where(th.tensor(columns.numeric), spread, (spread == th.tensor(columns.symbol)).double())
