"""E[probe | observation, action]. Whatever this fit misses, history may get the credit for, so it is thorough."""

from typing import NamedTuple

import numpy as np

from sb3_hodgeflow.diagnostics._encoding import Encoded
from sb3_hodgeflow.diagnostics._network import Batch, Network

_WIDTH = 64
_MAX_ROUNDS = 24
_MAX_HINGES = 384
_RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, np.inf)
_PRIOR_COUNTS = (1e-3, 1.0, 4.0, 16.0, np.inf)


class PresentFit(NamedTuple):
    """The errors of the fit, and features of the present: its inputs and predictions."""

    residuals: np.ndarray
    features: np.ndarray


def fit_present(
    data: Encoded, rows: np.ndarray, fit: np.ndarray, check: np.ndarray, good_enough: float, rng: np.random.Generator
) -> PresentFit:
    """Fit in stages, each on the errors of the last: linear, splines, a network, and a table of repeated states.

    :param rows: the rows of ``data`` in use
    :param fit: positions in ``rows`` to fit on
    :param check: positions in ``rows`` that choose when to stop and how much to shrink
    :param good_enough: an error too small to hide anything of interest
    """
    inputs, known = data.present[rows], data.known(rows)
    linear = np.hstack([inputs, np.ones((len(rows), 1), np.float32)])
    residuals = data.targets[rows]
    _subtract_ridge(data, rows, linear, residuals, fit, check)
    # Splines go before the network only for targets that are mostly additive. For the rest they would add noise.
    additive = residuals.copy()
    _subtract_splines(data, rows, additive, fit, check)
    before, after = ((errors[check] ** 2 * known[check]).sum(axis=0) for errors in (residuals, additive))
    residuals = np.where(after < 0.3 * before, additive, residuals)

    def batch(positions: np.ndarray) -> Batch:
        return inputs[positions], residuals[positions], known[positions]

    width = int(np.clip(4 * inputs.shape[1], _WIDTH, 3 * _WIDTH))
    network = Network(inputs.shape[1], width, residuals.shape[1], rng)
    network.fit(lambda size: batch(rng.choice(fit, size)), batch(check), _MAX_ROUNDS, good_enough)
    residuals -= network.best_of_each(inputs)
    features = np.hstack([linear, network.activations(inputs)[-2]])
    _subtract_ridge(data, rows, features, residuals, fit, check)
    _subtract_splines(data, rows, residuals, fit, check)
    targets = data.targets[rows]
    predictions = (targets - residuals).clip(targets.min(axis=0), targets.max(axis=0))  # against wild extrapolation
    features, residuals = np.hstack([linear, predictions]), targets - predictions
    _subtract_cell_means(inputs, residuals, known, fit, check)
    return PresentFit(residuals * known, features)


def _subtract_ridge(
    data: Encoded, rows: np.ndarray, features: np.ndarray, residuals: np.ndarray, fit: np.ndarray, check: np.ndarray
) -> None:
    """Ridge regression, with each target's penalty chosen on the ``check`` rows."""
    for columns, known in data.target_blocks(rows):
        x, x_check = (features[part[known[part]]].astype(float) for part in (fit, check))
        y, y_check = (residuals[part[known[part]], columns] for part in (fit, check))
        eigenvalues, basis = np.linalg.eigh(x.T @ x)
        moments = basis.T @ (x.T @ y)
        options = np.stack([basis @ (moments / (eigenvalues[:, None] + ridge * (len(x) + 1))) for ridge in _RIDGES])
        best = ((x_check @ options - y_check) ** 2).sum(axis=1).argmin(axis=0)
        residuals[:, columns] -= features @ options[best, :, np.arange(len(best))].T.astype(np.float32)


def _subtract_splines(
    data: Encoded, rows: np.ndarray, residuals: np.ndarray, fit: np.ndarray, check: np.ndarray
) -> None:
    """A piecewise linear function of each quantity. A small network cannot give many components a curve each."""
    quantities = data.present[rows][:, data.numeric]
    n_knots = min(24, _MAX_HINGES // max(quantities.shape[1], 1))
    if not quantities.size or n_knots < 3:
        return
    tents = []
    for values in quantities.T:
        knots = np.quantile(values, np.linspace(0.002, 0.998, n_knots))
        position = np.interp(values, knots, np.arange(n_knots)).astype(np.float32)
        tents.append(np.maximum(0, 1 - np.abs(position[:, None] - np.arange(n_knots, dtype=np.float32))))
    _subtract_ridge(data, rows, np.hstack(tents), residuals, fit, check)


def _subtract_cell_means(
    inputs: np.ndarray, residuals: np.ndarray, known: np.ndarray, fit: np.ndarray, check: np.ndarray
) -> None:
    """Where the very same observation and action recur, add their mean error, shrunk towards zero."""
    if not inputs.size:
        return
    keys = np.ascontiguousarray(inputs).view(f"V{inputs.itemsize * inputs.shape[1]}").ravel()
    cells = np.unique(keys, return_inverse=True)[1]
    if np.isin(cells[check], cells[fit]).mean() < 0.1:
        return
    for residual, weight in zip(residuals.T, known.T, strict=True):
        total, count = (np.bincount(cells[fit], values[fit], len(cells)) for values in (residual * weight, weight))
        options = np.stack([total[cells] / (count[cells] + prior) for prior in _PRIOR_COUNTS])
        residual -= options[((options[:, check] - residual[check]) ** 2 @ weight[check]).argmin()]
