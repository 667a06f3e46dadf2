"""Fitted Q evaluation over a fixed horizon, by least squares on features that were learned from the log.

Each round fits Q(s, a) = φ(s, a)·w to r + Q_last(s′, π(s′)). That is a linear map of w, so H rounds are a power of one
matrix, and a bootstrap over blocks of steps needs only each block's sums of products.
"""

from functools import cached_property

import numpy as np
from scipy.signal import lfilter

from sb3_hodgeflow.offline._memory import standardised
from sb3_hodgeflow.offline._networks import Networks
from sb3_hodgeflow.offline._runs import Runs
from sb3_hodgeflow.offline._survey import Survey

_LONGEST_HORIZON, _CONTINUING_HORIZON = 1000, 200
_NETWORKS, _RAW_INPUTS, _DISCOUNTS = 3, 64, (0.7, 0.9, 0.97)
_BLOCKS, _RESAMPLES, _RIDGE = 40, 20, 1e-6


def horizon_of(runs: Runs) -> int:
    """The length of the log's episodes, or of a stretch of a plant that runs on."""
    lengths, ended = runs.lengths, runs.terminated[runs.last]
    cut = np.sort(lengths[~ended]) if not ended.all() else np.zeros(1, int)
    longest = max(lengths[ended].max(initial=1), cut[np.searchsorted(cut.cumsum(), cut.sum() / 2)])
    if longest <= min(_LONGEST_HORIZON, runs.size // 5):
        return int(longest)
    return min(_CONTINUING_HORIZON, runs.size // 20)


class Evaluator:
    """Estimates the sum of the next ``horizon`` rewards, from the states at which the log's episodes began.

    Each result has the shape (networks, 1 + resamples). Its first column is for the log as it is.
    """

    def __init__(self, survey: Survey) -> None:
        self.survey, runs = survey, survey.runs
        self.horizon = horizon_of(runs)
        self._age = runs.age % self.horizon
        self._starts = np.flatnonzero(self._age == 0)
        self._usable, self._goes_on = ~runs.last | runs.terminated, ~runs.last
        firsts = self._starts[np.unique(np.arange(_BLOCKS) * len(self._starts) // _BLOCKS)]
        self._blocks = [slice(*ends) for ends in zip(firsts, [*firsts[1:], runs.size], strict=True)]
        self.n_blocks = len(firsts)
        # The Bayesian bootstrap leaves no block out, so what only one block shows is never lost altogether.
        draws = np.random.default_rng(0).dirichlet(np.ones(self.n_blocks), (_NETWORKS, 1 + _RESAMPLES))
        self._weights = self.n_blocks * draws
        self._weights[:, 0] = 1.0
        rewards = runs.rewards
        extremes = np.outer(
            (1 if runs.terminated.any() else self.horizon, self.horizon), (rewards.min(), rewards.max())
        )
        #: The returns that the logged rewards could add up to.
        self.possible = float(extremes.min()), float(extremes.max())

    @cached_property
    def logged(self) -> np.ndarray:
        """The log's own return: each step's mean reward, times the chance that an episode lasts that long."""
        runs = self.survey.runs
        columns = np.ones(runs.size), runs.rewards, runs.terminated
        sums = [[np.bincount(self._age[b], column[b], self.horizon) for b in self._blocks] for column in columns]
        steps, rewards, ends = (self._weights @ np.array(part) for part in sums)
        steps = np.where(steps > 0, steps, np.inf)
        lasted = np.cumprod(np.insert(1 - ends / steps, 0, 1.0, axis=2), axis=2)[..., :-1]
        return (lasted * rewards / steps).sum(axis=2)

    def returns(self, actions: np.ndarray) -> np.ndarray:
        """The return of a policy that takes ``actions`` in the survey's states, within what is ``possible``."""
        with np.errstate(all="ignore"):  # Where the log holds too little, the rounds diverge.
            change = self._fitted(self._features(actions)) - self._fitted_logged
        return np.nan_to_num(self.logged + change, nan=self.possible[0]).clip(*self.possible)

    @cached_property
    def _networks(self) -> Networks:
        """They predict what a step leads to, at once and in the longer run."""
        survey, runs = self.survey, self.survey.runs
        mean, targets = runs.rewards.mean(), [survey.outcomes, runs.terminated]
        for discount in _DISCOUNTS:
            centred = runs.rewards - mean - runs.terminated * mean * discount / (1 - discount)
            pieces = np.split(centred, runs.lengths.cumsum()[:-1])
            targets.append(np.concatenate([lfilter([1], [1, -discount], piece[::-1])[::-1] for piece in pieces]))
        wanted = standardised(np.column_stack(targets))
        return Networks(self._inputs(runs.actions), wanted, _NETWORKS, most_steps=800, beta=0.1)

    def _inputs(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack((self.survey.encode(actions), self.survey.states), dtype=np.float32)

    def _features(self, actions: np.ndarray) -> np.ndarray:
        """φ, of shape (networks, steps, features). The first is 1."""
        inputs = self._inputs(actions)
        plain = np.insert(inputs[:, :_RAW_INPUTS], 0, 1.0, axis=1)
        return np.concatenate((np.tile(plain, (_NETWORKS, 1, 1)), self._networks(inputs, hidden=True)), axis=2)

    @cached_property
    def _logged_features(self) -> np.ndarray:
        return self._features(self.survey.runs.actions)

    @cached_property
    def _fitted_logged(self) -> np.ndarray:
        """The method's errors on the logged actions are much like those on a model's, and cancel in the difference."""
        return self._fitted(self._logged_features)

    def _products(self, network: int, right: np.ndarray) -> np.ndarray:
        """Σ φ(s, a) ⊗ ``right`` over the usable steps of each resample."""
        left = self._logged_features[network] * self._usable[:, None]
        sums = np.array([left[block].T.astype(np.float64) @ right[block].astype(np.float64) for block in self._blocks])
        return np.tensordot(self._weights[network], sums, 1)

    @cached_property
    def _inverses(self) -> list[np.ndarray]:
        inverses = []
        for network, features in enumerate(self._logged_features):
            ridge = _RIDGE * len(features) * np.append(0.0, features[:, 1:].var(axis=0, dtype=np.float64) + 1e-2)
            inverses.append(np.linalg.inv(self._products(network, features) + np.diag(ridge)))
        return inverses

    def _fitted(self, features: np.ndarray) -> np.ndarray:
        values, is_start = [], self._age == 0
        for network, chosen in enumerate(features):
            following = np.roll(chosen, -1, axis=0) * self._goes_on[:, None]
            # One round is w ← M w + b, so (w, 1) ← [[M, b], [0, 1]] (w, 1).
            step = self._inverses[network] @ self._products(
                network, np.column_stack((following, self.survey.runs.rewards))
            )
            step = np.pad(step, ((0, 0), (0, 1), (0, 0)))
            step[:, -1, -1] = 1.0
            weights = np.linalg.matrix_power(step, self.horizon)[:, :-1, -1]
            first = self._weights[network] @ [chosen[b][is_start[b]].sum(axis=0, dtype=float) for b in self._blocks]
            values.append((first * weights).sum(axis=1) / first[:, 0])
        return np.array(values)
