"""An MLP's forward and backward pass, on flat arrays of which the PyTorch parameters are views."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from torch import nn

_ZERO = np.zeros((), dtype=np.float32)  # NumPy converts a Python scalar on every call.


def split(flat: np.ndarray, parameters: Iterable[th.Tensor]) -> list[np.ndarray]:
    """Views of ``flat`` with the shapes of ``parameters``."""
    views, start = [], 0
    for parameter in parameters:
        views.append(flat[start : start + parameter.numel()].reshape(parameter.shape))
        start += parameter.numel()
    return views


def aligned_zeros(*shape: int) -> np.ndarray:
    """A float32 array that starts on a cache line. NumPy promises only 16 bytes, which splits vector loads."""
    return th.zeros(shape, dtype=th.float32).numpy()


class FlatMLP:
    """Moves the parameters of Linear layers, with ReLU or Tanh between them, into the one array ``values``."""

    def __init__(self, layers: nn.Sequential) -> None:
        self.parameters = list(layers.parameters())
        size = sum(parameter.numel() for parameter in self.parameters)
        self.values, self.gradient = aligned_zeros(size), aligned_zeros(size)
        views, gradients = split(self.values, self.parameters), split(self.gradient, self.parameters)
        for parameter, view in zip(self.parameters, views, strict=True):
            view[...] = parameter.detach().numpy()
            parameter.data = th.from_numpy(view)
        self.weights, self.biases = views[::2], views[1::2]
        self.weight_gradients, self.bias_gradients = gradients[::2], gradients[1::2]
        self.is_relu = [isinstance(layer, nn.ReLU) for layer in list(layers)[1::2]]
        self._hidden = [(w.T, b, relu) for w, b, relu in zip(self.weights, self.biases, self.is_relu, strict=False)]
        self._last = self.weights[-1].T, self.biases[-1]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Forward pass without shared scratch arrays, so any batch size and any thread may use it."""
        for weight, bias, is_relu in self._hidden:
            inputs = inputs.dot(weight)
            inputs += bias
            inputs = np.maximum(inputs, _ZERO) if is_relu else np.tanh(inputs)
        return inputs.dot(self._last[0]) + self._last[1]


class Pass:
    """Preallocated forward and backward passes of a :class:`FlatMLP` over a fixed number of rows."""

    def __init__(self, mlp: FlatMLP, rows: int) -> None:
        self._mlp = mlp
        widths = [len(bias) for bias in mlp.biases]
        self._outputs = [aligned_zeros(rows, width) for width in widths]
        # np.maximum is several times faster against an array of zeros than against the scalar.
        zeros, active = aligned_zeros(rows * max(widths)), np.zeros(rows * max(widths), dtype=bool)
        self._zeros = [zeros[: rows * width].reshape(rows, width) for width in widths]
        self._active = [active[: rows * width].reshape(rows, width) for width in widths]
        self._ones = np.ones(rows, dtype=np.float32)
        self._inputs: Any = None
        kinds = [*mlp.is_relu, None]
        self._plan = list(zip([w.T for w in mlp.weights], mlp.biases, self._outputs, self._zeros, kinds, strict=True))

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """The outputs, in an array that the next call overwrites."""
        self._inputs = inputs
        for weight, bias, outputs, zeros, is_relu in self._plan:
            np.matmul(inputs, weight, outputs)
            outputs += bias
            if is_relu:
                np.maximum(outputs, zeros, out=outputs)
            elif is_relu is not None:
                np.tanh(outputs, outputs)
            inputs = outputs
        return inputs

    def backward(self, error: np.ndarray) -> None:
        """Write the MLP's ``gradient``, given the loss's gradient in the outputs of the last forward pass."""
        mlp = self._mlp
        for layer in range(len(mlp.weights) - 1, -1, -1):
            inputs = self._outputs[layer - 1] if layer else self._inputs
            np.matmul(error.T, inputs, mlp.weight_gradients[layer])
            self._ones.dot(error, mlp.bias_gradients[layer])
            if layer:
                is_relu = mlp.is_relu[layer - 1]
                slope = np.greater(inputs, _ZERO, self._active[layer - 1]) if is_relu else 1.0 - inputs * inputs
                # The activations are spent, and still in the cache, so the error takes their place.
                # `matmul` skips the zeroing that `dot` does first, but avoids BLAS for an outer product.
                error = (np.dot if error.shape[1] == 1 else np.matmul)(error, mlp.weights[layer], inputs)
                error *= slope
