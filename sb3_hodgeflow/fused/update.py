"""The compiled update, which follows ``HFPS._update`` and ``PotentialGate`` step by step, and the choice of an action."""

import math

import numpy as np

from sb3_hodgeflow.fused import records as r
from sb3_hodgeflow.fused.features import advance, sample, scale
from sb3_hodgeflow.fused.jit import entry_point, kernel
from sb3_hodgeflow.fused.mlp import adam, backward, forward, output_error
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS
from sb3_hodgeflow.hodge.gate import EPSILON, SHARPNESS

_DE_RHAM, _BELLMAN = DIFFERENTIALS.index("de_rham"), DIFFERENTIALS.index("bellman")


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _greedy(outputs: np.ndarray, counts: np.ndarray, dueling: int, levels: np.ndarray) -> None:
    """The level with the highest output, in each dimension of the action."""
    for i in range(len(outputs)):
        start = dueling
        for d in range(len(counts)):
            best, highest = 0, outputs[i, start]
            for j in range(1, counts[d]):
                if outputs[i, start + j] > highest:
                    best, highest = j, outputs[i, start + j]
            levels[i, d], start = best, start + counts[d]


@kernel
def _q_value(outputs: np.ndarray, i: int, counts: np.ndarray, dueling: int, levels: np.ndarray) -> float:
    """Q = the mean over dimensions of the level's output, or with a dueling head of V + A − mean A."""
    total, start, check = 0.0, dueling, 0.0
    for d in range(len(counts)):
        mean = 0.0
        for j in range(counts[d]):
            mean += outputs[i, start + j]
        check += mean
        total += outputs[i, start + levels[i, d]] + (outputs[i, 0] - mean / counts[d] if dueling else 0.0)
        start += counts[d]
    return total / len(counts) if math.isfinite(check) else np.nan


@kernel
def _differential(potential: r.Mlp, batch: r.Batch, limit: float) -> float:
    """Write du = a u(s′) − b u(s) into the batch, and return ‖δ_clip − clip(du)‖."""
    values, n, squares = batch.values, len(batch.levels), 0.0
    u = forward(potential, np.int64(r.WEIGHTS), batch.inputs)
    for i in range(n):
        values[r.DU, i] = values[r.SLOPE_BEFORE, i] * u[i, 0] + values[r.SLOPE_AFTER, i] * u[n + i, 0]
        squares += (values[r.TD_ERROR, i] - _clip(np.float64(values[r.DU, i]), limit)) ** 2
    return math.sqrt(squares / n)


@kernel
def _fit_potential(potential: r.Mlp, batch: r.Batch, numbers: np.ndarray, results: np.ndarray) -> bool:
    """K Adam steps on mean (du − δ_clip)²."""
    values, n, kind = batch.values, len(batch.levels), numbers[r.DIFFERENTIAL]
    for i in range(n):
        discount = values[r.DISCOUNT, i]
        values[r.SLOPE_BEFORE, i] = -discount if kind == _DE_RHAM else -1.0
        values[r.SLOPE_AFTER, i] = discount * (1 - values[r.TERMINATED, i]) if kind == _BELLMAN else 1.0
    results[r.UNFITTED_NORM] = _differential(potential, batch, numbers[r.TD_CLIP])
    for _ in range(int(numbers[r.POTENTIAL_STEPS])):
        error, loss = output_error(potential, 2 * n), 0.0
        for i in range(n):
            miss = values[r.DU, i] - values[r.TD_ERROR, i]
            error[i, 0] = 2 / n * miss * values[r.SLOPE_BEFORE, i]
            error[n + i, 0] = 2 / n * miss * values[r.SLOPE_AFTER, i]
            loss += miss * miss / n
        backward(potential, batch.inputs)
        if not adam(potential, numbers[r.MAX_GRAD_NORM], numbers[r.POTENTIAL_ADAM :]):
            return False
        results[r.RESIDUAL_NORM], results[r.POTENTIAL_LOSS] = _differential(potential, batch, numbers[r.TD_CLIP]), loss
    return True


@kernel
def _gate(values: np.ndarray, numbers: np.ndarray, results: np.ndarray) -> None:
    """λ = λ_max q^p; δ_raw = δ_clip − λ δ_res; δ_eff = δ_raw · min(cap, ‖δ_clip‖ / ‖δ_raw‖) − β |δ_res|."""
    n, td_norm = values.shape[1], results[r.TD_NORM]
    quality = 1 - min(results[r.RESIDUAL_NORM] / (td_norm + EPSILON), 1.0)
    weight, integrable_squares, raw_squares = numbers[r.TOPO_WEIGHT] * quality ** numbers[r.GATE_POWER], 0.0, 0.0
    for i in range(n):
        integrable = _clip(np.float64(values[r.DU, i]), numbers[r.TD_CLIP])
        values[r.DU, i] = values[r.TD_ERROR, i] - integrable  # From here on, the residual.
        values[r.TD_ERROR, i] -= weight * values[r.DU, i]
        integrable_squares += integrable**2
        raw_squares += values[r.TD_ERROR, i] ** 2
    rescale = min(td_norm / (math.sqrt(raw_squares / n) + EPSILON), numbers[r.MAX_RESCALE])
    for i in range(n):
        values[r.TD_ERROR, i] = values[r.TD_ERROR, i] * rescale - numbers[r.PESSIMISM] * abs(values[r.DU, i])
    results[r.INTEGRABLE_NORM], results[r.QUALITY], results[r.WEIGHT] = (
        math.sqrt(integrable_squares / n),
        quality,
        weight,
    )


@kernel
def _q_error(error: np.ndarray, outputs: np.ndarray, batch: r.Batch, counts: np.ndarray, conservatism: float) -> None:
    """∂ / ∂outputs of −mean(δ_eff Q), plus α (softmax(sharpness × Q) − the logged level) in each dimension."""
    n, dueling = len(error), error.shape[1] - counts.sum()
    share = 1 / (n * len(counts))
    for i in range(n):
        slope, start = -batch.values[r.TD_ERROR, i] * share, dueling
        error[i, 0] = slope * len(counts)
        for d in range(len(counts)):
            end, spread = start + counts[d], -dueling * slope / counts[d]
            highest, total = -np.inf, 0.0
            for j in range(start, end):
                error[i, j], highest = spread, max(highest, outputs[i, j])
            error[i, start + batch.levels[i, d]] += slope - conservatism * share
            if conservatism:
                for j in range(start, end):
                    outputs[i, j] = math.exp(max(SHARPNESS * (outputs[i, j] - highest), -40.0))
                    total += outputs[i, j]
                for j in range(start, end):
                    error[i, j] += conservatism * share * outputs[i, j] / total
            start = end


@entry_point
def update(
    q: r.Mlp,
    potential: r.Mlp,
    layout: r.Layout,
    replay: r.Replay,
    batch: r.Batch,
    counts: np.ndarray,
    best: np.ndarray,
    numbers: np.ndarray,
    results: np.ndarray,
    draws: np.ndarray,
) -> int:
    """One update. With no ``draws``, the caller has filled ``batch``."""
    if len(draws) and not sample(replay, layout, numbers, draws, batch):
        return r.BAD_SYMBOL
    n, values, online, target = len(best), batch.values, np.int64(r.WEIGHTS), np.int64(r.TARGET)
    states, next_states = batch.inputs[:n], batch.inputs[n:]
    dueling = q.layers[-1, r.N_OUTPUTS] - counts.sum()

    # δ = R + γ (1 − terminated) Q_target(s′, best action) − Q(s, a), clipped.
    outputs = forward(q, online if numbers[r.DOUBLE_Q] else target, next_states)
    _greedy(outputs, counts, dueling, best)
    if numbers[r.DOUBLE_Q]:
        outputs = forward(q, target, next_states)
    for i in range(n):
        ahead = values[r.DISCOUNT, i] * (1 - values[r.TERMINATED, i]) * _q_value(outputs, i, counts, dueling, best)
        values[r.TD_ERROR, i] = values[r.REWARD, i] + ahead
    outputs, squares, cut = forward(q, online, states), 0.0, 0
    for i in range(n):
        td_error = values[r.TD_ERROR, i] - _q_value(outputs, i, counts, dueling, batch.levels)
        if not math.isfinite(td_error):
            return r.BAD_TD_ERROR
        clipped = values[r.TD_ERROR, i] = _clip(td_error, numbers[r.TD_CLIP])
        squares, cut = squares + clipped**2, cut + (clipped != td_error)
    results[r.TD_NORM], results[r.CLIPPED_SHARE] = math.sqrt(squares / n), cut / n

    # Fit the potential, and gate.
    if numbers[r.POTENTIAL_STEPS]:
        if not _fit_potential(potential, batch, numbers, results):
            return r.BAD_POTENTIAL_GRADIENT
        _gate(values, numbers, results)

    # Step Q.
    results[r.LOSS] = 0.0
    for i in range(n):
        results[r.LOSS] += 0.5 * values[r.TD_ERROR, i] ** 2 / n
    _q_error(output_error(q, n), outputs, batch, counts, numbers[r.CONSERVATISM])
    backward(q, states)
    return r.DONE if adam(q, numbers[r.MAX_GRAD_NORM], numbers[r.Q_ADAM :]) else r.BAD_Q_GRADIENT


@entry_point
def update_target(memory: np.ndarray, tau: float) -> None:
    """target ← (1 − τ) target + τ online."""
    target, online, keep, take = memory[r.TARGET], memory[r.WEIGHTS], np.float32(1 - tau), np.float32(tau)
    for i in range(len(target)):
        target[i] = keep * target[i] + take * online[i]


@entry_point
def act(
    q: r.Mlp, layout: r.Layout, batch: r.Batch, counts: np.ndarray, states: np.ndarray, observations: np.ndarray
) -> int:
    """Move ``states`` on to the flattened ``observations``, and write their greedy levels into ``batch``."""
    for i in range(len(states)):
        if not advance(layout, states[i], observations[i], batch.features):
            return r.BAD_SYMBOL
        scale(states[i, 1:], layout.features, batch.inputs, i)
    outputs, total = forward(q, np.int64(r.WEIGHTS), batch.inputs[: len(states)]), 0.0
    for i in range(len(outputs)):
        for j in range(outputs.shape[1]):
            total += outputs[i, j]
    _greedy(outputs, counts, outputs.shape[1] - counts.sum(), batch.levels)
    return r.DONE if math.isfinite(total) else r.BAD_Q_VALUE
