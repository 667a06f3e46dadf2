"""Chooses a loop's controller on the simulator, by its worst case over the members and the objective's margin."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sb3_hodgeflow.identify import linear
from sb3_hodgeflow.identify.batch import FittedPlant, Rollout
from sb3_hodgeflow.identify.ensemble import MEMBERS
from sb3_hodgeflow.identify.payoff import breaches
from sb3_hodgeflow.identify.proposal import UninformativeLog, propose
from sb3_hodgeflow.identify.regulator import LEAST_MARGIN, Regulator, Tuning, design
from sb3_hodgeflow.identify.transitions import Transitions
from sb3_hodgeflow.learning.coverage import starting_action
from sb3_hodgeflow.learning.spaces import describe_actions, describe_observations
from sb3_hodgeflow.race import judge
from sb3_hodgeflow.race.finals import Finalist
from sb3_hodgeflow.runtime import Agent

# The steps of the log on which a regulator is tuned, those on which finalists are judged, and those of the test signal.
_TUNING_STEPS, _FINAL_STEPS, _PROBE_STEPS = 4000, 12_000, 16_000
_TUNING_MEMBERS = range(4)
_RHOS = 10 ** (np.arange(-32, 57) / 8)
# The test signal's size, in standard deviations of the logged action, and the steps for which it is usually held.
_PROBE, _PROBE_HOLD = 0.4, 4
# The share by which the worst cost may grow for e times less travel, and what counts against a lack of margin.
_TRAVEL, _NO_MARGIN = 0.03, 0.2
# The same for jitter beyond this many times that of the controller in service, unless it is next to none.
_JITTER, _ALLOWED_JITTER, _NO_JITTER = 0.15, 1.8, 0.002
# The same for a first move beyond this share of the span.
_BUMP, _ALLOWED_BUMP = 0.06, 0.01
# The regulator's model is a model of a model, so it keeps further from oscillating than one fitted to a plant.
_MARGIN = 2 * LEAST_MARGIN
_LIMIT_CHARGE, _LOAD, _SMOOTHING = 5.0, 0.15, 3
#: A controller is not handed over if any member gives it this many times the cost of the one in service.
WORST_ALLOWED = 1.3


class Choice(NamedTuple):
    winner: Finalist
    reasons: list[str]


class _Bench:
    """A sample of the log's episodes, on the plant as fitted and with its gain and dead time off by the margin."""

    def __init__(self, plant: FittedPlant, n_steps: int, members: Sequence[int] = range(MEMBERS)) -> None:
        self.plant, self._members, margin = plant, members, plant.goal.margin
        # They are spread evenly from the hardest to the easiest.
        by_cost = np.argsort(plant.baseline.returns[0])
        count = min(max(n_steps // plant.episode_steps, 3), len(by_cost))
        self.chosen = by_cost[((np.arange(count) + 0.5) * len(by_cost) / count).astype(int)]
        factors = np.array([(1, 1), (1 + margin, 1), (1 - margin, 1), (1 + margin, 1 + margin)][: 4 if margin else 1])
        self._scenes = plant.scenes.take(np.tile(self.chosen, len(factors)))
        self._gain, self._dead_time = factors.repeat(count, axis=0).T
        self._best_reward = 0.0 if plant.tape.rewards is None else np.quantile(plant.tape.rewards, 0.99)
        if plant.tape.rewards is None and (plant.goal.reading_prices.any() or plant.goal.action_prices.any()):
            self._best_reward = np.quantile(plant.baseline.rewards, 0.99)

        self.allowed_jitter = max(_ALLOWED_JITTER * self.jitter(plant.baseline.actions[:, self.chosen]), _NO_JITTER)

    def play(self, agent: Agent) -> Rollout:
        """Each array starts with the axes (members, conditions, episodes)."""
        played = self.plant.play(agent, self._scenes, self._gain, self._dead_time, self._members)
        return Rollout(*(part.reshape(len(part), -1, len(self.chosen), *part.shape[2:]) for part in played))

    def costs(self, rollout: Rollout) -> np.ndarray:
        """What each episode lacks of the best reward on every step. A trip does not end the count."""
        return np.maximum((self._best_reward - rollout.rewards).sum(axis=-1), 1e-12)

    def worst(self, costs: np.ndarray) -> np.ndarray:
        """The episodes' costs on the worst member at the worst gain. A longer dead time only tests for oscillation."""
        return max(costs[:, :3].reshape(-1, costs.shape[2]), key=np.mean)

    def _moves(self, actions: np.ndarray) -> np.ndarray:
        """In each step, as a share of the actions' spans."""
        acted = self.plant.acted
        return (np.abs(np.diff(actions, axis=-2)) / (acted.high - acted.low + 1e-300)).mean(axis=-1)

    def travel(self, rollout: Rollout) -> np.ndarray:
        return self._moves(rollout.actions).mean(axis=-1)

    def jitter(self, actions: np.ndarray) -> float:
        """The mean move between upsets: the largest tenth of the moves are left out."""
        moves = np.sort(self._moves(actions), axis=None)
        return float(moves[: math.ceil(0.9 * len(moves))].mean())

    def trials(self, rollout: Rollout) -> list[judge.Trial]:
        """One for each episode of (members, episodes), as a mean over the members."""
        goal = self.plant.goal
        errors = goal.errors(rollout.observations) / goal.tolerance
        readings = rollout.observations[..., [pair.reading for pair in goal.pairs]] / goal.tolerance
        measures = (
            self.costs(rollout),
            self.travel(rollout),
            np.abs(readings[..., _SMOOTHING:, :] - readings[..., :-_SMOOTHING, :]).sum(axis=-1).mean(axis=-1),
            np.abs(errors).sum(axis=-1).mean(axis=-1),
            np.abs(np.median(errors[..., errors.shape[-2] // 2 :, :], axis=-2)).sum(axis=-1),
            goal.breach(rollout.observations).any(axis=-1).sum(axis=-1),
            (1 - rollout.alive[..., -1]).round(1),
        )
        return [judge.Trial(*episode) for episode in np.mean(measures, axis=1).T.tolist()]


def tuned_regulators(plant: FittedPlant) -> list[Finalist]:
    """The linear regulator with the best worst case, if the plant can have one."""
    if plant.acted.whole.any() or plant.seen.whole.any():
        return []
    tape, bench, steps = plant.tape, _Bench(plant, _TUNING_STEPS, _TUNING_MEMBERS), _probed(plant)
    seen, acted = describe_observations(plant.log.observation_space), describe_actions(plant.action_space)
    outline = linear.outline_of(steps, plant.goal, seen, acted)
    start = starting_action(tape.before, tape.actions, tape.last, [pair.set_point for pair in plant.goal.pairs])
    fitted = cache(lambda extra, order: linear.fit(steps, outline, extra, order))

    @cache
    def designed(recipe: _Recipe) -> Regulator | None:
        try:
            return design(
                fitted(tuple(dict.fromkeys(recipe.tuning.held + recipe.extra)), recipe.order), recipe.tuning, start
            )
        except np.linalg.LinAlgError:
            return None

    def with_margin(recipe: _Recipe) -> _Recipe:
        """With ρ raised until there is margin. If there never is, as it was."""

        def has_margin(rho: float) -> bool:
            return (regulator := designed(recipe.tuned(rho=rho))) is not None and regulator.margin >= _MARGIN

        rhos = _RHOS[recipe.tuning.rho <= _RHOS].tolist()
        place = 0 if has_margin(rhos[0]) else bisect_left(rhos, True, key=has_margin)
        return recipe.tuned(rho=rhos[place]) if place < len(rhos) else recipe

    @cache
    def loss(recipe: _Recipe) -> float:
        return math.inf if (regulator := designed(recipe)) is None else _loss(bench, regulator)

    best = _Recipe()
    for changes in _choices(outline):
        best = min((best, *(change(best) for change in changes)), key=lambda recipe: loss(with_margin(recipe)))
    regulator = designed(with_margin(best))
    return (
        []
        if regulator is None
        else [Finalist("linear", "is a linear regulator, tuned on all members", regulator.agent)]
    )


class _Recipe(NamedTuple):
    extra: tuple[int, ...] = ()
    order: int | None = None
    tuning: Tuning = Tuning()

    def tuned(self, **changes: object) -> "_Recipe":
        return self._replace(tuning=self.tuning._replace(**changes))  # type: ignore[arg-type]


def _choices(outline: linear.Outline) -> Iterator[list[Callable[[_Recipe], _Recipe]]]:
    """The choices to make in turn. Each is a list of changes to the best recipe so far."""

    def tunings(name: str, *values: object) -> list[Callable[[_Recipe], _Recipe]]:
        return [partial(_Recipe.tuned, **{name: value}) for value in values]

    def bolder_or_calmer(*eighths: int) -> list[Callable[[_Recipe], _Recipe]]:
        def shifted(recipe: _Recipe, by: int) -> _Recipe:
            return recipe.tuned(rho=float(_RHOS.take(np.searchsorted(_RHOS, recipe.tuning.rho) + by, mode="clip")))

        return [partial(shifted, by=by) for by in eighths]

    yield bolder_or_calmer(-16, 16, 32)
    if outline.helpers:
        yield [partial(_Recipe._replace, extra=outline.helpers)]
    if (free := len(outline.spans) - len(outline.goal.pairs)) > 0:
        yield tunings("held", *((column,) for column in outline.spare[:3]), outline.spare[:free])
    yield tunings("smoothing", 2.0, 4.0)
    yield [partial(_Recipe._replace, order=order) for order in linear.ORDERS]
    yield tunings("smoothing", 0.5, 1.0, 1.5, 2.0, 3.0, 5.0)
    yield bolder_or_calmer(-8, 8)
    yield tunings("band", 1.5, 3.0)
    if np.isfinite([outline.goal.low, outline.goal.high]).any():
        yield tunings("clearance", 0.02, 0.15, 0.4)
    yield bolder_or_calmer(-4, 4, 8, 12)


def _loss(bench: _Bench, regulator: Regulator) -> float:
    """The logarithm of the worst cost, with what an engineer would hold against the regulator."""
    plant, played = bench.plant, bench.play(regulator.agent)
    loss = math.log(bench.worst(bench.costs(played)).mean())
    loss += _TRAVEL * math.log(bench.travel(played)[:, 0].mean() + 1e-5)
    loss += _JITTER * math.log(max(bench.jitter(played.actions[:, 0]) / bench.allowed_jitter, 1.0))
    loss += _BUMP * math.log(max(_bump(plant, regulator.agent) / _ALLOWED_BUMP, 1.0))
    if plant.tape.rewards is not None:  # The log's reward knows nothing of the limits.
        loss += math.log1p(_LIMIT_CHARGE * breaches(plant.tape, plant.goal, played.observations[:, 0]).mean())
    return loss + _NO_MARGIN * (regulator.margin < _MARGIN)


def _bump(plant: FittedPlant, agent: Agent) -> float:
    """The first move on taking over at rest, when noise puts the readings off, as a share of the action's span."""
    scenes, width = plant.at_rest(1, 1), plant.tape.width
    rows = scenes.trace[:, 0, :width].copy()
    rows[:, plant.roles.responding] += np.quantile(np.abs(plant.scenes.shocks[0]), 0.8, axis=(0, 1))
    moves = agent.step(np.zeros((1, agent.state_width)), rows, scenes.applied).reshape(1, -1) - scenes.applied
    return float((np.abs(moves) / (plant.acted.high - plant.acted.low + 1e-300)).max())


def _probed(plant: FittedPlant) -> Transitions:
    """The log's episodes again, with a test signal on each action. It stays near the paths that the models know."""
    rng, tape, n_steps = np.random.default_rng(0), plant.tape, plant.episode_steps
    scenes = plant.scenes.take(np.resize(rng.permutation(len(plant.starts)), max(_PROBE_STEPS // n_steps, 1)))
    logged = scenes.trace[:, scenes.past : -1, tape.width :]
    held = (rng.random(logged.shape) < 1 / _PROBE_HOLD).cumsum(axis=1)
    offsets = (
        _PROBE
        * tape.scale[tape.width :]
        * np.take_along_axis(rng.normal(size=(len(held), n_steps + 1, held.shape[2])), held, 1)
    )
    episodes = plant.start(scenes, [0])
    actions = (logged + offsets * tape.varies[tape.width :]).clip(plant.acted.low, plant.acted.high)
    for step in range(n_steps):
        episodes.advance(actions[:, step])
    seen = episodes.trace[0, :, scenes.past :, : tape.width]
    before, taken, after = (part.reshape(-1, part.shape[2]) for part in (seen[:, :-1], actions, seen[:, 1:]))
    return Transitions(before, taken, np.zeros(len(taken)), after, np.arange(len(taken)) % n_steps == n_steps - 1)


def choose(plant: FittedPlant, finalists: Sequence[Finalist]) -> Choice:
    """The race's judge decides, with each finalist's worst case for its cost.

    :raises UninformativeLog: if the winner may be much worse than the controller in service
    """
    tape, reasons = plant.tape, []
    set_points = [pair.set_point for pair in plant.goal.pairs if pair.set_point is not None]
    if not tape.varies[set_points].all() and (following := [one for one in finalists if one.kind == "linear"]):
        finalists = following
        reasons.append("A set point never moved in the log. Only a linear regulator is sure to follow it when it does.")

    bench, results = _Bench(plant, _FINAL_STEPS), judge.Results()
    theirs = bench.costs(Rollout(*(part[:, bench.chosen] for part in plant.baseline))).mean(axis=1)
    load = -np.minimum(_LOAD * (plant.acted.high - plant.acted.low), 2 * tape.scale[tape.width :])
    shares, worst_cases = [], []
    for who, finalist in enumerate(finalists):
        played = bench.play(finalist.agent)
        costs = bench.costs(played)
        shares.append(costs[:, 0].mean(axis=1) / theirs)
        worst = bench.worst(costs)
        worst_cases.append(worst.mean() / theirs.mean())
        plain, *off = (bench.trials(Rollout(*(part[:, i] for part in played))) for i in range(costs.shape[1]))
        results.setdefault("plain", {})[who] = [one._replace(cost=cost) for one, cost in zip(plain, worst, strict=True)]
        if off and not plant.acted.whole.any():
            results.setdefault("margin", {})[who] = off[-1]
        if not plant.acted.whole.any():
            results.setdefault("load", {})[who] = bench.trials(
                plant.step_test(finalist.agent, plant.episode_steps, load=load)
            )

    best, lost = judge.choose(results, range(len(finalists)))
    is_free = np.isinf(plant.goal.max_move).all() and not np.isfinite([plant.goal.low, plant.goal.high]).any()
    if shares[best].max() > WORST_ALLOWED and is_free:
        raise UninformativeLog(
            f"No controller was found that {plant.log.source} shows to be as good as the one in service: on the "
            f"simulator the best may cost {shares[best].max():.2g} times as much. Keep yours, or record more.",
            propose(plant.log, tape, plant.rival, plant.acted),
        )
    for who, reason in sorted(lost.items()):
        reasons.append(f"Passed over the controller that {finalists[who].description}: {reason}.")
    kind, description, _ = finalists[best]
    reasons.append(
        f'Chose the controller that {description}. Its kind is "{kind}". On the simulator it costs '
        f"{shares[best].mean():.2f} times as much as the one in service, and {worst_cases[best]:.2f} times at worst."
    )
    return Choice(finalists[best], reasons)
