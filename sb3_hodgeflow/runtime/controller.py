"""A trained agent as a function from observations to actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_hodgeflow.runtime.memory import Inputs

LAYER_NORM_EPSILON = 1e-5


class Network(NamedTuple):
    """An MLP that scores the levels of an action. With ``dueling``, its first output is the state's value."""

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    activations: Sequence[str]  # "relu" or "tanh", for each hidden layer
    layer_norm: bool
    dueling: bool

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        for weight, bias, activation in zip(self.weights, self.biases, self.activations, strict=False):
            inputs = inputs.dot(weight.T) + bias
            if self.layer_norm:
                inputs -= inputs.sum(axis=1, keepdims=True) / len(bias)
                inputs /= np.sqrt((inputs * inputs).sum(axis=1, keepdims=True) / len(bias) + LAYER_NORM_EPSILON)
            inputs = np.maximum(inputs, 0) if activation == "relu" else np.tanh(inputs)
        return (inputs.dot(self.weights[-1].T) + self.biases[-1])[:, int(self.dueling) :]


class Controller:
    """Call it with each observation, and ``reset()`` it at the start of each episode."""

    def __init__(self, inputs: Inputs, network: Network) -> None:
        self._inputs, self._network = inputs, network
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = np.zeros((1, self._inputs.state_width))

    def __call__(self, observation: Any, applied: Any = None) -> Any:
        """The action for one observation. A call that raises leaves the memory as it was.

        :param applied: the action that the plant really took on the last step, if ours was overridden
        """
        inputs, state = self._inputs, self._state
        rows, batched = inputs.observations.check(observation)
        if batched:
            raise ValueError(
                f"A controller takes one observation of shape {' and '.join(map(str, inputs.observations.shapes.values()))}"
                f", got a batch of {len(rows)}"
            )
        if applied is not None:
            state = state.copy()
            inputs.remember(state, inputs.actions.check(applied))
        state = inputs.advance(state, rows)
        actions = inputs.actions.decode(inputs.actions.best(self._network(inputs.of_state(state))))
        inputs.remember(state, actions)
        self._state = state
        return actions[0]
