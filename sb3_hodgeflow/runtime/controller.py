"""A trained agent as a function from observations to actions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_hodgeflow.runtime.memory import Inputs
from sb3_hodgeflow.runtime.spaces import DAMAGED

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


class NumpyController:
    """Call it with each observation, and ``reset()`` it at the start of each episode.

    It computes what ``inputs`` and ``network`` do for a batch, for one observation and in few calls of NumPy.
    """

    def __init__(self, inputs: Inputs, network: Network) -> None:
        self.inputs, self.network = inputs, network
        hidden = zip(network.weights, network.biases, network.activations, strict=False)
        # LayerNorm subtracts the mean of a layer's outputs, and so does a layer whose weights are centred.
        self._hidden = [
            (weight - weight.mean(axis=0) * network.layer_norm, bias - bias.mean() * network.layer_norm, activation)
            for weight, bias, activation in hidden
        ]
        outputs = inputs.actions.outputs + network.dueling
        self._weight, self._bias = network.weights[-1][outputs.ravel()], network.biases[-1][outputs.ravel()]
        self._zero, self._floor = np.zeros((), np.float32), -inputs.limit
        self._row_starts = np.arange(0, outputs.size, outputs.shape[1])
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._features: np.ndarray | None = None
        self._action = np.zeros(0)

    def __call__(self, observation: Any, applied: Any = None) -> Any:
        """The action for one observation. A call that raises leaves the memory as it was.

        :param applied: the action that the plant really took on the last step, if ours was overridden
        """
        return self._act(self.inputs.observations.check_one(observation), applied)

    def _act(self, row: np.ndarray, applied: Any) -> Any:
        inputs, actions = self.inputs, self.inputs.actions
        features = encoded = inputs.observations.encode_one(row)
        taken = self._action if applied is None else actions.check(applied)[0]
        if inputs.width > len(encoded):
            if self._features is None:
                features = inputs.start(encoded[None])[0]
            else:
                terms = np.concatenate((self._features, encoded, actions.encode_one(taken)))[inputs.taps]
                terms *= inputs.tap_weights
                features = np.add.reduce(terms)
        scaled = (features - inputs.mean) * inputs.factor
        scores = self._scores(np.minimum(np.maximum(scaled, self._floor), inputs.limit).astype(np.float32))
        action = actions.values.take(scores.argmax(1) + self._row_starts)
        self._features, self._action = features, action.astype(np.float64)
        return action.reshape(actions.shape)[()]

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """The score of each level, of shape (dimensions, levels)."""
        for weight, bias, activation in self._hidden:
            values = weight.dot(values) + bias
            if self.network.layer_norm:
                values *= (float(values.dot(values)) / len(bias) + LAYER_NORM_EPSILON) ** -0.5
            values = np.maximum(values, self._zero) if activation == "relu" else np.tanh(values)
        scores = self._weight.dot(values) + self._bias
        if not math.isfinite(sum(scores.tolist())):
            raise ValueError(DAMAGED)
        return scores.reshape(len(self._row_starts), -1)
