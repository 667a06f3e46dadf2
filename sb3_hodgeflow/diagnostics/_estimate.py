"""Cross-fitting: fit on half of the episodes, score on the other half, and swap."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sb3_hodgeflow.diagnostics._encoding import Encoded
from sb3_hodgeflow.diagnostics._history import NetworkHistory, Past, SparseHistory, own_past
from sb3_hodgeflow.diagnostics._pairs import ALL, Pairs
from sb3_hodgeflow.diagnostics._present import fit_present

FLOOR = 0.005  # shares below this are not called memory
MAX_ROWS = 250_000
N_STAGES = 6
_N_GROUPS = 64
_N_LEARNERS = 3


@dataclass
class Scores:
    """One probe's sums over pairs of held-out steps. The last two axes are (kind of pair, group of episodes)."""

    gain: np.ndarray  # (learner, length − 1, …): the drop in squared error that a history brings
    gain_without_rewards: np.ndarray
    borrowed: np.ndarray  # (learner, length − 1, …): see `Pairs.borrowed`
    variance: np.ndarray
    unexplained: np.ndarray  # the squared error without history
    misfit: np.ndarray  # what two independent fits of the present disagree about, and the pairs do not cancel
    events: float  # roughly how many steps carry the probe's variance
    remote: bool  # see `Pairs.remote`

    def share(self, sums: np.ndarray, kind: int = ALL) -> tuple[np.ndarray, np.ndarray]:
        """One kind of pair's ``sums``, as a share of the probe's whole variance, and its standard error."""
        return ratio(sums, self.variance, kind)


def ratio(sums: np.ndarray, whole: np.ndarray, kind: int = ALL) -> tuple[np.ndarray, np.ndarray]:
    """``sums`` over one kind of pair, divided by ``whole`` over all pairs, with a standard error across the groups."""
    sums, whole = sums[..., kind, :], whole[ALL]
    total = max(whole.sum(), 1e-12)
    value = sums.sum(axis=-1) / total
    deviations = sums - value[..., None] * whole
    # Sharing a pair between two groups halves its contribution to their spread, hence the 2.
    return value, np.sqrt(2 * len(whole) / (len(whole) - 1) * (deviations**2).sum(axis=-1)) / total


def split_into_groups(age: np.ndarray) -> np.ndarray:
    """Number the rows by group. A group is a run of whole episodes, or a stretch of an episode too long for that."""
    rows, size = np.arange(len(age)), max(len(age) // _N_GROUPS, 1)
    episode = np.cumsum(age == 0) - 1
    too_long = np.bincount(episode)[episode] > 4 * size
    start = rows - np.where(too_long, age % size, age)
    return np.unique(start // size, return_inverse=True)[1]


def score(data: Encoded, max_history: int, rng: np.random.Generator, advance: Callable[[], None]) -> list[Scores]:
    """Score every history length for every probe. ``advance`` is called ``N_STAGES`` times."""
    rows = np.arange(len(data.age))
    if len(rows) > MAX_ROWS:
        rows = np.sort(rng.choice(rows, MAX_ROWS, replace=False))
    groups = split_into_groups(data.age)[rows]
    n_groups = groups.max() + 1
    # Neighbouring groups go to different folds, so that both folds see all of a drifting log.
    fold = (groups + rng.integers(2, size=n_groups)[groups // 2]) % 2
    is_check = (groups // 2) % 6 == 3
    past, has_rewards = Past(data, max_history), bool(data.is_reward.any())

    gain, gain_without_rewards, borrowed = np.zeros((3, _N_LEARNERS, max_history + 1, 3, n_groups, len(data.probes)))
    variance, unexplained, misfit = np.zeros((3, *gain.shape[2:]))
    fits, tests = [], []
    for held_out in (0, 1):
        train, test = np.flatnonzero(fold != held_out), np.flatnonzero(fold == held_out)
        fit, check = train[~is_check[train]], train[is_check[train]]
        residuals, features = fit_present(data, rows, fit, check, FLOOR / 5, rng)
        pairs, errors = Pairs(data, rows[test], groups[test], n_groups, rng), residuals[test]
        fits.append(residuals)
        tests.append((test, pairs))
        spread = pairs.spread(errors)
        unexplained += spread
        variance += pairs.variance(data.targets[rows[test]])
        advance()

        terms = SparseHistory(past, rows[train], residuals[train], features[train])
        advance()
        network = NetworkHistory(past, rows, residuals, fit, check, FLOOR / 5, rng)
        own = own_past(past, rows, residuals, train, test)
        for rewards, total in ((True, gain), (False, gain_without_rewards))[: 1 + has_rewards]:
            curves = (
                terms.predict(rows[test], features[test], rewards),
                network.predict(rows[test], rewards),
                own if rewards else [values * (np.arange(values.shape[1]) < data.n_changes) for values in own],
            )
            for learner, curve in enumerate(curves):
                for length, predictions in enumerate(curve):
                    if predictions.any():
                        total[learner, length] += spread - pairs.spread(errors - predictions)
                        if rewards:
                            borrowed[learner, length] += pairs.borrowed(errors, predictions)
        advance()
    for test, pairs in tests:
        misfit += pairs.spread((fits[0] - fits[1])[test]) / 2

    squares = np.add.reduceat(data.targets[rows].astype(float) ** 2, [p.columns.start for p in data.probes], axis=1)
    events = squares.sum(axis=0) ** 2 / np.maximum((squares**2).sum(axis=0), 1e-12)
    sums = {
        "gain": gain,
        "gain_without_rewards": gain_without_rewards if has_rewards else gain,
        "borrowed": borrowed,
        "variance": variance,
        "unexplained": unexplained,
        "misfit": misfit,
    }
    remote = any(pairs.remote for _, pairs in tests)
    return [
        Scores(**{name: values[..., i] for name, values in sums.items()}, events=events[i], remote=remote)
        for i in range(len(data.probes))
    ]
