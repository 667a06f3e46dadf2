"""Three learners that predict from the history what the present left unexplained.

``SparseHistory`` finds weak effects at any lag, among many components. ``NetworkHistory`` finds tangled ones.
``own_past`` has so few parameters that it still works where the others would memorise a handful of episodes.
Each is fitted once and then predicts from any shorter history. The length ``max_history + 1`` stands for
everything older than ``max_history``.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from sb3_hodgeflow.diagnostics._encoding import Encoded
from sb3_hodgeflow.diagnostics._network import Batch, Network

LOOKBACK = 4  # single steps are searched up to this multiple of max_history
_SEARCH_ROUNDS = 2
_TERMS_PER_ROUND = 96
_SEARCH_BUDGET = 40_000  # products per row and search
_MAX_NETWORK_INPUTS = 512
_MAX_ROUNDS = 8
_MAX_OWN_LAGS = 4
_CHUNK_ROWS = 16_384  # converted to float64 at a time, since a whole copy would set the peak of memory


class Past:
    """Numbered blocks of features: the steps 1, 2, … back, then summaries of what is older than ``max_history``."""

    def __init__(self, data: Encoded, max_history: int) -> None:
        self.data, self.max_history = data, max_history
        quantities = data.steps[:, data.is_quantity]
        sizes = np.abs(quantities)
        sizes[:-1] -= sizes[:-1].mean(axis=0)
        self._table = np.hstack([data.steps, sizes])
        self.is_reward = np.concatenate([data.is_reward, data.is_reward[data.is_quantity]])
        self._n_lags = min(LOOKBACK * max_history, int(data.age.max()))
        has_older = data.age.max() > max_history
        self._spans = (LOOKBACK * max_history, LOOKBACK**2 * max_history, len(data.age)) if has_older else ()
        self._sums = np.cumsum(np.roll(self._table, 1, axis=0), axis=0, dtype=float)
        self.blocks = range(1, self._n_lags + len(self._spans) + has_older + 1)

    def block(self, number: int, rows: np.ndarray) -> np.ndarray:
        """The features of one block, for each of ``rows``."""
        if number <= self._n_lags:
            return self._table.take(self.data.earlier(rows, number), axis=0)
        age = self.data.age[rows]
        if number == self.blocks[-1]:  # The episode's first step, where a cue is often shown.
            return self._table.take(np.where(age > self.max_history, rows - age, -1), axis=0)
        start = rows - np.minimum(age, self._spans[number - self._n_lags - 1])
        stop = np.maximum(rows - self.max_history, start)
        return ((self._sums[stop] - self._sums[start]) / np.maximum(stop - start, 1)[:, None]).astype(np.float32)


class SparseHistory:
    """Least squares on a few terms of the form (feature of the present, or 1) × (feature of a past step).

    Terms are found by score tests on the errors of the fit so far. Every lag is searched, so dead time is no obstacle.

    :param controls: features of the present at ``rows``. With them in the fit, a term counts for what it adds
    """

    def __init__(self, past: Past, rows: np.ndarray, residuals: np.ndarray, controls: np.ndarray) -> None:
        self._past, self._n_controls = past, controls.shape[1]
        self._terms = np.empty((0, 3), int)  # block, feature of the past, feature of the present
        self._rows, self._residuals, self._controls = rows, residuals, controls
        errors = residuals
        for blocks in (past.blocks[: past.max_history], past.blocks[past.max_history :]):
            for _ in range(_SEARCH_ROUNDS):
                found = self._search(blocks, errors)
                if not len(found):
                    break
                self._terms = np.unique(np.vstack([self._terms, found]), axis=0)
                design = self._design(self._terms, rows, controls)
                explained = design @ self._solve(design, [len(self._terms)])[0]
                errors = (residuals - explained) * past.data.known(rows)
                if len(found) < _TERMS_PER_ROUND // 8:
                    break

    def predict(self, rows: np.ndarray, controls: np.ndarray, rewards: bool) -> Iterator[np.ndarray]:
        """Predictions from histories of length 1, 2, … ``max_history + 1``. There are none if nothing was found."""
        terms = self._terms if rewards else self._terms[~self._past.is_reward[self._terms[:, 1]]]
        if not len(terms):
            return
        counts = [*np.searchsorted(terms[:, 0], np.arange(1, self._past.max_history + 1), "right"), len(terms)]
        design = self._design(terms, rows, controls)
        for coefficients in self._solve(self._design(terms, self._rows, self._controls), counts):
            yield design @ coefficients

    def _context(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(rows), 1), np.float32), self._past.data.present[rows].clip(-4, 4)])

    def _search(self, blocks: range, errors: np.ndarray) -> np.ndarray:
        """The new terms that correlate most with some target's errors, and more than chance would make them."""
        past, context = self._past, self._context(self._rows)
        n_features, n_targets = len(past.is_reward), errors.shape[1]
        scores = np.zeros((len(past.blocks) + 1, n_features, context.shape[1]), np.float32)
        strongest = np.zeros(scores.shape, int)
        affordable = _SEARCH_BUDGET // (max(len(blocks), 1) * n_features * n_targets)
        n_contexts = min(context.shape[1], max(affordable, 1 + min(past.data.n_action_features, 4)))
        products = (context[:, :n_contexts, None] * errors[:, None, :]).reshape(len(errors), -1)
        squares = products * products
        for number in blocks:
            features = past.block(number, self._rows)
            # Each sum is scaled by its own spread, so that a few large errors cannot make a term look good.
            z2 = (features.T @ products) ** 2 / ((features * features).T @ squares + 1e-12)
            z2 = z2.reshape(n_features, n_contexts, n_targets)
            scores[number, :, :n_contexts], strongest[number, :, :n_contexts] = z2.max(axis=2), z2.argmax(axis=2)
        threshold = 2 * np.log(max(np.count_nonzero(scores), 2) * n_targets)
        scores[tuple(self._terms.T)] = 0
        found = np.argwhere(scores > threshold)
        found = found[np.argsort(-scores[tuple(found.T)], kind="stable")]
        # The targets take turns, so that a strong effect on one cannot crowd out a weak effect on another.
        targets, turn = strongest[tuple(found.T)], np.zeros(len(found), int)
        for target in np.unique(targets):
            turn[targets == target] = np.arange(np.count_nonzero(targets == target))
        return found[np.argsort(turn, kind="stable")[: max(_TERMS_PER_ROUND, 2 * n_targets)]]

    def _design(self, terms: np.ndarray, rows: np.ndarray, controls: np.ndarray) -> np.ndarray:
        context, parts = self._context(rows), [controls]
        for number in np.unique(terms[:, 0]):
            _, features, contexts = terms[terms[:, 0] == number].T
            parts.append(self._past.block(number, rows)[:, features] * context[:, contexts])
        return np.hstack(parts)

    def _solve(self, design: np.ndarray, counts: list[int]) -> np.ndarray:
        """Coefficients that use the controls and the first ``count`` terms, for each count."""
        result = np.zeros((len(counts), design.shape[1], self._residuals.shape[1]), np.float32)
        for columns, known in self._past.data.target_blocks(self._rows):
            sizes = [self._n_controls + count if count else 0 for count in counts]
            result[:, :, columns] = _nested_fits(design[known], self._residuals[known, columns], sizes)
        return result


def _nested_fits(design: np.ndarray, targets: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Least squares on the first ``size`` columns, for each size, from one Cholesky factorisation."""
    n_rows, width = design.shape
    gram, moments = np.diag(np.full(width, 1e-5 * (n_rows + 1))), np.zeros((width, targets.shape[1]))
    for start in range(0, n_rows, _CHUNK_ROWS):
        x = design[start : start + _CHUNK_ROWS].astype(float)
        gram += x.T @ x
        moments += x.T @ targets[start : start + _CHUNK_ROWS]
    factor = linalg.cholesky(gram, lower=True)
    effects = linalg.solve_triangular(factor, moments, lower=True)
    # In this orthogonal basis, effects no larger than the noise are dropped, and larger ones shrunk.
    noise = np.maximum((targets**2).sum(axis=0) - (effects**2).sum(axis=0), 0) / max(n_rows - width, 1)
    effects *= np.maximum(0, 1 - (2.5 * noise / (effects**2 + 1e-30)) ** 2)
    kept = np.hstack([effects * (np.arange(len(effects)) < size)[:, None] for size in sizes])
    coefficients = linalg.solve_triangular(factor, kept, lower=True, trans="T")
    return coefficients.reshape(width, len(sizes), -1).swapaxes(0, 1).astype(np.float32)


def own_past(
    past: Past, rows: np.ndarray, residuals: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[np.ndarray]:
    """Replace the fit of the present by one of each target on the action and its own earlier values.

    The result is the correction at the positions ``test``, for the first few lengths.
    """
    data, depth = past.data, min(past.max_history, _MAX_OWN_LAGS)
    earlier = data.earlier(rows[:, None], np.arange(1, depth + 1))
    shared = np.hstack([np.ones((len(rows), 1), np.float32), data.present[rows, : data.n_action_features]])
    usable = data.known(rows) * (data.age[rows, None] > 0)
    sizes = range(shared.shape[1] + 1, shared.shape[1] + depth + 1)
    predictions = np.zeros((depth, len(test), residuals.shape[1]), np.float32)
    for i, target in enumerate(data.targets.T):
        design, fit = np.hstack([shared, np.append(target, np.float32(0))[earlier]]), train[usable[train, i] > 0]
        predictions[:, :, i] = _nested_fits(design[fit], target[rows[fit], None], sizes)[:, :, 0] @ design[test].T
    return list((predictions - (data.targets[rows[test]] - residuals[test])) * usable[test])


class NetworkHistory:
    """A network that is trained on histories cut to random lengths, half of them without their rewards.

    :param fit: positions in ``rows`` to fit on
    :param check: positions in ``rows`` that choose when to stop
    :param good_enough: an error too small to be worth fitting
    """

    def __init__(
        self,
        past: Past,
        rows: np.ndarray,
        residuals: np.ndarray,
        fit: np.ndarray,
        check: np.ndarray,
        good_enough: float,
        rng: np.random.Generator,
    ) -> None:
        data = self._data = past.data
        self._max_history = past.max_history
        self._depth = int(np.clip(_MAX_NETWORK_INPUTS // data.steps.shape[1], 1, past.max_history))
        # The second half of the table has no rewards. Each half ends with a row of zeros.
        self._table = 0.5 * np.vstack([data.steps, data.steps * ~data.is_reward])
        chances = 1 / np.arange(1, self._depth + 1)
        chances[-1] += 0.3 * chances.sum()

        def batch(positions: np.ndarray) -> Batch:
            lengths = 1 + rng.choice(self._depth, (len(positions), 1), p=chances / chances.sum())
            inputs = self._inputs(rows[positions], lengths, rng.random((len(positions), 1)) < 0.5)
            return inputs, residuals[positions], data.known(rows[positions])

        n_inputs = data.present.shape[1] + self._depth * data.steps.shape[1]
        self._network = Network(n_inputs, 48, residuals.shape[1], rng)
        self._network.fit(lambda size: batch(rng.choice(fit, size)), batch(check), _MAX_ROUNDS, good_enough)

    def _inputs(self, rows: np.ndarray, length: int | np.ndarray, rewards: bool | np.ndarray) -> np.ndarray:
        lags = np.arange(1, self._depth + 1)
        earlier = self._data.earlier(rows[:, None], lags)
        index = np.where((lags > length) | (earlier < 0), -1, earlier + np.where(rewards, 0, len(self._data.steps)))
        return np.hstack([self._data.present[rows], self._table.take(index, axis=0).reshape(len(rows), -1)])

    def predict(self, rows: np.ndarray, rewards: bool) -> list[np.ndarray]:
        """Predictions from histories of length 1, 2, … ``max_history + 1``. There are none if nothing was found."""
        if not self._network.trained:
            return []
        inputs, predictions = self._inputs(rows, self._depth, rewards), []
        for _ in range(self._depth):
            predictions.append(self._network.activations(inputs)[-1])
            inputs[:, inputs.shape[1] - len(predictions) * self._table.shape[1] :] = 0
        return predictions[::-1] + predictions[:1] * (self._max_history + 1 - self._depth)
