"""Kernels for an MLP: the forward pass, the backward pass, and Adam."""

import math

import numpy as np

from sb3_hodgeflow.fused import records as r
from sb3_hodgeflow.fused.jit import kernel
from sb3_hodgeflow.runtime.controller import LAYER_NORM_EPSILON

f32 = np.float32
# The moments of a dead unit decay into subnormal numbers, which many processors handle a hundred times slower.
_NEGLIGIBLE = f32(1e-30)


@kernel
def matrix(store: np.ndarray, row: int, start: int, n_rows: int, n_columns: int) -> np.ndarray:
    return store[row, start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def _layer_norm(z: np.ndarray, bias: np.ndarray, normalised: np.ndarray, inverse: np.ndarray) -> None:
    """ẑ = (z + b − mean) / σ, for each row. ``inverse`` gets 1 / σ."""
    n, width = z.shape
    for i in range(n):
        mean, variance = f32(0), f32(0)
        for j in range(width):
            mean += z[i, j] + bias[0, j]
        mean /= f32(width)
        for j in range(width):
            centred = z[i, j] + bias[0, j] - mean
            variance += centred * centred
        factor = inverse[0, i] = f32(1) / np.sqrt(variance / f32(width) + f32(LAYER_NORM_EPSILON))
        for j in range(width):
            normalised[i, j] = (z[i, j] + bias[0, j] - mean) * factor


@kernel
def _activate(z: np.ndarray, y: np.ndarray, activation: int) -> None:
    """y = max(z, 0) or tanh z, for flat arrays. NaN stays NaN."""
    if activation == r.RELU:
        for i in range(len(z)):
            y[i] = f32(0) if z[i] < 0 else z[i]
        return
    # Lambert's continued fraction for tanh(z / 4), doubled twice. Unlike libm's, it vectorises.
    for i in range(len(z)):
        x = f32(0.25) * (f32(-9) if z[i] < -9 else f32(9) if z[i] > 9 else z[i])
        s = x * x
        t = x * (f32(10395) + s * (f32(1260) + s * f32(21))) / (f32(10395) + s * (f32(4725) + s * (f32(210) + s)))
        t = (t + t) / (f32(1) + t * t)
        y[i] = (t + t) / (f32(1) + t * t)


@kernel
def forward(net: r.Mlp, copy: int, x: np.ndarray) -> np.ndarray:
    """y = activation(LayerNorm(x Wᵀ + b)) for each layer, with the weights in row ``copy`` of the memory."""
    memory, layers, _, work = net
    n, zero = len(x), np.int64(0)
    for layer in range(len(layers)):
        size, width, offset = layers[layer, r.N_INPUTS], layers[layer, r.N_OUTPUTS], layers[layer, r.OFFSET]
        activation, normalised = layers[layer, r.ACTIVATION], layers[layer, r.NORMALISED]
        y, bias = matrix(work, 3 * layer, zero, n, width), matrix(memory, copy, offset + width * size, zero + 1, width)
        np.dot(x, matrix(memory, copy, offset, width, size).T, y)
        if normalised:
            _layer_norm(y, bias, matrix(work, 3 * layer + 1, zero, n, width), work[3 * layer + 2 :])
        else:
            floor = f32(0) if activation == r.RELU else f32(-np.inf)
            for i in range(n):
                for j in range(width):
                    z = y[i, j] + bias[0, j]
                    y[i, j] = floor if z < floor else z
        if normalised or activation == r.TANH:
            _activate(work[3 * layer + normalised, : n * width], work[3 * layer, : n * width], activation)
        x = y
    return x


@kernel
def output_error(net: r.Mlp, n: int) -> np.ndarray:
    """Where the caller of :func:`backward` writes ∂loss / ∂outputs."""
    count = len(net.layers)
    return matrix(net.work, 3 * count + (count - 1) % 2, np.int64(0), n, net.layers[count - 1, r.N_OUTPUTS])


@kernel
def _through_activation(error: np.ndarray, y: np.ndarray, activation: int) -> None:
    """e ← e · [y > 0], or e · (1 − y²), for flat arrays."""
    if activation == r.RELU:
        for i in range(len(error)):
            error[i] *= f32(y[i] > 0)
    else:
        for i in range(len(error)):
            error[i] *= f32(1) - y[i] * y[i]


@kernel
def _through_layer_norm(error: np.ndarray, normalised: np.ndarray, inverse: np.ndarray) -> None:
    """e ← (e − mean e − ẑ mean(e ẑ)) / σ, for each row."""
    n, width = error.shape
    for i in range(n):
        mean, along = f32(0), f32(0)
        for j in range(width):
            mean += error[i, j]
            along += error[i, j] * normalised[i, j]
        mean, along, factor = mean / f32(width), along / f32(width), inverse[0, i]
        for j in range(width):
            error[i, j] = (error[i, j] - mean - normalised[i, j] * along) * factor


@kernel
def backward(net: r.Mlp, inputs: np.ndarray) -> None:
    """∂W = eᵀ x, ∂b = Σ e and e ← e W, from the last layer to the first, for the last forward pass."""
    memory, layers, _, work = net
    n, zero, spare = len(inputs), np.int64(0), 3 * len(layers)
    error = output_error(net, n)
    for layer in range(len(layers) - 1, -1, -1):
        size, width, offset = layers[layer, r.N_INPUTS], layers[layer, r.N_OUTPUTS], layers[layer, r.OFFSET]
        x = matrix(work, 3 * layer - 3, zero, n, size) if layer else inputs
        np.dot(error.T, x, matrix(memory, zero + r.GRADIENT, offset, width, size))
        bias = memory[r.GRADIENT, offset + width * size :]
        for j in range(width):
            bias[j] = 0
        for i in range(n):
            for j in range(width):
                bias[j] += error[i, j]
        if layer:
            row = spare + (layer - 1) % 2
            earlier = matrix(work, row, zero, n, size)
            np.dot(error, matrix(memory, zero + r.WEIGHTS, offset, width, size), earlier)
            _through_activation(work[row, : n * size], work[3 * layer - 3], layers[layer - 1, r.ACTIVATION])
            if layers[layer - 1, r.NORMALISED]:
                _through_layer_norm(earlier, matrix(work, 3 * layer - 2, zero, n, size), work[3 * layer - 1 :])
            error = earlier


@kernel
def adam(net: r.Mlp, max_norm: float, options: np.ndarray) -> bool:
    """Clip the gradient's norm, then w ← w − rate · m̂ / (√v̂ + ε). False, with nothing changed, if it is not finite."""
    w, g = net.memory[r.WEIGHTS], net.memory[r.GRADIENT]
    m, v = net.memory[r.FIRST_MOMENT], net.memory[r.SECOND_MOMENT]
    squares = f32(0)
    for i in range(len(g)):
        squares += g[i] * g[i]
    if not math.isfinite(squares):
        return False
    clip = f32(min(1.0, max_norm / (math.sqrt(squares) + 1e-6)))
    for i in range(len(net.steps)):
        net.steps[i] += 1
    beta1, beta2, t = options[1], options[2], np.float64(net.steps[0])
    root = math.sqrt(1 - beta2**t)
    rate, epsilon = f32(options[0] * root / (1 - beta1**t)), f32(options[3] * root)
    rate1, rate2 = f32(1 - beta1), f32(1 - beta2)
    for i in range(len(g)):
        slope = g[i] = g[i] * clip
        first, second = m[i] + rate1 * (slope - m[i]), v[i] + rate2 * (slope * slope - v[i])
        first = m[i] = first if abs(first) > _NEGLIGIBLE else f32(0)
        second = v[i] = second if second > _NEGLIGIBLE else f32(0)
        w[i] -= rate * first / (np.sqrt(second) + epsilon)
    return True
