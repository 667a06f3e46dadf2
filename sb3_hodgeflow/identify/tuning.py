"""Chooses a linear regulator by trying candidates on the plant.

The best so far meets challengers that differ from it in one choice, on the same seeded episodes. A challenger is
dropped as soon as it falls behind. Now and then the best plays with a dither, and models are fitted to those steps,
which lie where a regulator keeps the plant.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sb3_hodgeflow._stored import stored
from sb3_hodgeflow.identify.linear import ORDERS, LinearModel, Outline, fit
from sb3_hodgeflow.identify.regulator import LEAST_MARGIN, Regulator, Tuning, design
from sb3_hodgeflow.identify.transitions import Transitions
from sb3_hodgeflow.learning.coverage import starting_action
from sb3_hodgeflow.runtime import Agent

#: The standard deviation of the dither, as a share of the action's span.
DITHER = 0.03
# Shares of the budget: when each batch of dithered steps is due at the latest, its size, and that of a comparison.
_BATCHES_DUE, _BATCH, _COMPARISON = (0.08, 0.3, 0.6), 0.07, 0.035
_MOST_EPISODES, _MOST_ROWS = 12, 10_000
# The share by which the cost may grow for e times less travel, or e times fewer steps past a limit.
_TRAVEL, _BREACHES = 0.1, 0.15
# What counts against a regulator that no ρ gives the margin, and the least gain that is worth a change.
_NO_MARGIN, _WORTHWHILE = 0.2, 0.002
# This regulator hardly moves. A dither around it is a step test.
_STILL = 1e12


@stored
class Recipe(NamedTuple):
    """How to make a regulator.

    :param batches: the first and the last that its model is fitted to
    :param helped: whether the model has the outline's helpers
    """

    batches: tuple[int, int] = (0, 0)
    helped: bool = False
    order: int | None = None
    tuning: Tuning = Tuning()

    def tuned(self, **changes: object) -> "Recipe":
        return self._replace(tuning=self.tuning._replace(**changes))  # type: ignore[arg-type]


@stored
class Played(NamedTuple):
    """One episode, or one stretch of a plant that runs on.

    :param travel: the mean move, in spans
    :param breaches: the share of its steps on which a reading was past a limit
    :param opening: the sum of its first observation, by which to tell whether a seed repeats an episode
    """

    total: float
    length: int
    terminated: bool
    travel: float
    breaches: float
    opening: float


class Request(NamedTuple):
    """What to play next.

    :param episode: requests with the same number should get the same seed
    """

    agent: Agent
    episode: int
    dither: float


@stored
@dataclass(eq=False)
class Search:
    """Call :meth:`request` and :meth:`report` in turn, until there is no request.

    :param batches: steps to fit models to. The search starts from one batch, and adds its own
    :param budget: the steps of the plant that it may take
    :param played: each recipe's episodes, by their numbers
    :param waiting: the challengers in hand, the present one first
    :param gathering: the batch that is being played, if one is
    :param place: where in the round of choices the search stands
    """

    outline: Outline
    batches: list[Transitions]
    budget: int
    used: int = 0
    best: Recipe | None = None
    played: dict[Recipe, list[Played]] = field(default_factory=dict)
    waiting: list[Recipe] = field(default_factory=list)
    gathering: list[Transitions] | None = None
    place: int = 0
    top_reward: float = -math.inf
    longest: int = 0
    turn: int = 0

    def __post_init__(self) -> None:
        self._models: dict[tuple, tuple[LinearModel, np.ndarray]] = {}
        self._regulators: dict[Recipe, Regulator | None] = {}
        first = self.batches[0]
        self.top_reward = max(self.top_reward, float(first.rewards.max()))
        self._usual_reward, self._poor_reward = first.rewards.mean(), min(np.quantile(first.rewards, 0.05), 0.0)

    def request(self) -> Request | None:
        """The same until it is reported on."""
        if self.best is None:
            self.waiting = list(self._openings())
            self.best = self.waiting.pop(0)
        while self.used + self.turn / 2 < self.budget:
            if self.gathering is not None:
                return Request(self._agent(self.best), _MOST_EPISODES + self.used, DITHER)
            challenger = self.waiting[0] if self.waiting else None
            n_played, n_best = len(self.played.get(challenger, ())), len(self.played.get(self.best, ()))
            if not n_best or (challenger is not None and n_best <= n_played):
                return Request(self._agent(self.best), n_best, 0.0)
            if not n_played and self._batch_is_due():
                self.waiting, self.gathering = [], []
            elif challenger is not None:
                return Request(self._agent(challenger), n_played, 0.0)
            elif (challenger := self._next_challenger()) is not None:
                self.waiting = [challenger]
            elif len(self.batches) <= self._n_batches():
                self.gathering = []
            else:
                break
        return None

    def report(self, steps: Transitions, episodes: Sequence[Played]) -> None:
        """What came of the request: all of its steps, and an episode for each environment that played it."""
        assert self.best is not None
        self.used += len(steps.ends)
        self.turn, self.longest = max(self.turn, len(steps.ends)), max(self.longest, *(e.length for e in episodes))
        self.top_reward = max(self.top_reward, float(steps.rewards.max()))
        if self.gathering is not None:
            self._gather(steps)
            return
        challenger = self.waiting[0] if self.waiting else None
        behind = len(self.played.get(self.best, ())) <= len(self.played.get(challenger, ()))
        self.played.setdefault(self.best if behind else challenger, []).extend(episodes)
        if not behind:
            self._compare(challenger)

    def finalists(self) -> list[Agent]:
        """The best, and a calmer one if the best has little margin to spare, since the model may be wrong about it."""
        if self.best is None or self.best.tuning.rho >= _STILL or not self.played:
            return []
        regulators = [self._regulator(self.best)]
        if self.outline.goal.margin and regulators[0].margin < 2 * LEAST_MARGIN:
            regulators.append(self._regulator(self.best.tuned(rho=4 * self.best.tuning.rho)))
        return [regulator.agent for regulator in regulators if regulator is not None]

    # Which challenger is next

    def _openings(self) -> Iterator[Recipe]:
        outline = self.outline
        recipes = [Recipe(helped=bool(outline.helpers)), Recipe()]
        recipes += [recipes[0].tuned(held=held) for held in self._holds()[1:]]
        recipes += [Recipe().tuned(rho=100.0)]
        yield from dict.fromkeys(safe for recipe in recipes if (safe := self._with_margin(recipe)) is not None)
        yield Recipe(order=1).tuned(rho=_STILL)

    def _holds(self) -> list[tuple[int, ...]]:
        free, spare = len(self.outline.spans) - len(self.outline.goal.pairs), self.outline.spare[:3]
        holds = [(), *[(column,) for column in spare], spare[:free]] if free > 0 else [()]
        return list(dict.fromkeys(holds))

    def _n_batches(self) -> int:
        return min(len(_BATCHES_DUE), 1 + self.budget // (8 * self.turn))

    def _batch_is_due(self) -> bool:
        made = len(self.batches) - 1
        return made < self._n_batches() and self.used >= _BATCHES_DUE[made] * self.budget

    def _gather(self, steps: Transitions) -> None:
        self.gathering.append(steps)
        if sum(len(part.ends) for part in self.gathering) < min(_BATCH * self.budget, _MOST_ROWS):
            return
        self.batches.append(Transitions(*(part[-_MOST_ROWS:] for part in Transitions.joined(self.gathering))))
        self.gathering, newest, best = None, len(self.batches) - 1, self._bolder(self.best)
        if best.tuning.rho >= _STILL / 100:
            best = Recipe()
        recipes = [best._replace(batches=(first, newest), order=None) for first in (max(newest - 1, 1), 0)]
        self.waiting = [safe for recipe in recipes if (safe := self._with_margin(recipe)) is not None]

    def _next_challenger(self) -> Recipe | None:
        if len(self.batches) == 1:
            return None
        neighbours = self._neighbours()
        for _ in neighbours:
            recipe = neighbours[self.place % len(neighbours)]
            recipe = recipe and self._with_margin(recipe)
            if recipe is not None and recipe not in self.played:
                return recipe
            self.place += 1
        return None

    def _neighbours(self) -> list[Recipe | None]:
        """The recipes that differ from the best in one choice, with None for each choice that is not open."""
        outline, best, model = self.outline, self._bolder(self.best), self._model(self.best)[0]
        tuning, rho, newest = best.tuning, self.best.tuning.rho, len(self.batches) - 1
        factor = 10.0 if self.used < 0.5 * self.budget else 10**0.5
        rank, smoothing = ORDERS.index(model.order), model.smoothing * tuning.smoothing
        found = [
            best.tuned(rho=rho / factor) if rho > 1e-4 else None,
            best.tuned(rho=rho * factor),
            best.tuned(band=tuning.band + 1.5),
            best._replace(order=ORDERS[rank - 1]) if rank else None,
            best.tuned(smoothing=tuning.smoothing * 2) if smoothing < 64 else None,
            best.tuned(smoothing=tuning.smoothing / 2) if smoothing > 1 else None,
            best._replace(helped=not best.helped) if outline.helpers else None,
            best._replace(order=ORDERS[rank - 2]) if rank > 1 else None,
            best._replace(order=ORDERS[rank + 1]) if model.order < ORDERS[-1] else None,
            best._replace(batches=(0 if best.batches[0] else 1, newest)),
            best.tuned(band=tuning.band - 1.5) if tuning.band else None,
            *(best.tuned(held=held) for held in self._holds()[1:]),
        ]
        if np.isfinite([outline.goal.low, outline.goal.high]).any():
            found[2:2] = [best.tuned(clearance=tuning.clearance * factor) for factor in (2.0, 0.5)]
        weights = np.array(tuning.weights or [1.0] * len(outline.goal.pairs))
        for one in np.eye(len(weights))[1:]:
            found += [best.tuned(weights=tuple((weights * factor**one).tolist())) for factor in (4.0, 0.25)]
        return found

    # From a recipe to a regulator

    def _model(self, recipe: Recipe) -> tuple[LinearModel, np.ndarray]:
        """The model, and the action to start from."""
        extra = tuple(dict.fromkeys(recipe.tuning.held + self.outline.helpers * recipe.helped))
        if (key := (recipe.batches, extra, recipe.order)) not in self._models:
            steps = Transitions.joined(self.batches[recipe.batches[0] : recipe.batches[1] + 1])
            ignored = [pair.set_point for pair in self.outline.goal.pairs]
            start = starting_action(steps.observations, steps.actions, steps.ends, ignored)
            self._models[key] = fit(steps, self.outline, extra, recipe.order), start
        return self._models[key]

    def _regulator(self, recipe: Recipe) -> Regulator | None:
        if recipe not in self._regulators:
            model, start = self._model(recipe)
            try:
                self._regulators[recipe] = design(model, recipe.tuning, start)
            except np.linalg.LinAlgError:
                self._regulators[recipe] = None
        return self._regulators[recipe]

    def _agent(self, recipe: Recipe) -> Agent:
        return self._regulator(recipe).agent

    def _has_margin(self, recipe: Recipe) -> bool:
        regulator = self._regulator(recipe)
        return regulator is not None and regulator.margin >= LEAST_MARGIN

    def _with_margin(self, recipe: Recipe) -> Recipe | None:
        """With ρ raised, in eighths of a decade, until there is margin. If there never is, as it was."""

        def at(eighths: int) -> Recipe:
            return recipe.tuned(rho=10 ** (eighths / 8))

        lowest = round(8 * math.log10(recipe.tuning.rho))
        enough = next((eighths for eighths in range(lowest, lowest + 41, 8) if self._has_margin(at(eighths))), None)
        if enough is None:
            return at(lowest) if self._regulator(at(lowest)) else None
        for step in (4, 2, 1) if enough > lowest else ():
            enough -= step * self._has_margin(at(enough - step))
        return at(enough)

    def _bolder(self, recipe: Recipe) -> Recipe:
        """If only the margin holds its ρ up, with a lower one: a neighbour may have margin to spare."""
        rho = recipe.tuning.rho
        held_up = self._has_margin(recipe) and self._regulator(recipe).margin < 1.5 * LEAST_MARGIN
        return recipe.tuned(rho=rho / 10) if held_up else recipe

    # Which is better

    def _compare(self, challenger: Recipe) -> None:
        new = self.played[challenger]
        old = self.played[self.best][: len(new)]
        losses = self._losses(new, old) + _NO_MARGIN * (self._has_margin(self.best) - self._has_margin(challenger))
        repeated = all(one.opening == other.opening for one, other in zip(new, old, strict=True))
        share = _COMPARISON * (0.3 if len(self.batches) == 1 else 0.7 if self.used < 0.5 * self.budget else 1.3)
        needed = np.clip(round(share * self.budget / self.longest), 1 if repeated else 4, _MOST_EPISODES)
        doubt = losses.std(ddof=1) / math.sqrt(len(new)) if len(new) > 1 else 0.1 if needed > 1 else 0.0
        if len(new) < needed and losses.mean() < doubt:
            return
        self.waiting.pop(0)
        if losses.mean() + (0.3 if repeated else 1.5) * doubt < -_WORTHWHILE:
            self.best = challenger
        elif not self.waiting:
            self.place += 1

    def _losses(self, new: list[Played], old: list[Played]) -> np.ndarray:
        """For each episode, how much worse the new one was, as a share of the cost that control can change."""
        new_rewards, old_rewards = (np.array([self._mean_reward(one) for one in side]) for side in (new, old))
        better = max(new_rewards.mean(), old_rewards.mean())
        lacking = max(self.top_reward - better, 1e-12)
        losses = (old_rewards - new_rewards) / np.clip((better - self._usual_reward) / 4, lacking / 4, lacking)
        for name, weight, floor in (("travel", _TRAVEL, 1e-4), ("breaches", _BREACHES, 1e-3)):
            after, before = (np.array([getattr(one, name) + floor for one in side]) for side in (new, old))
            shares = (after - before) / max(after.mean(), before.mean())
            losses += weight * (shares - shares.mean() + math.log(after.mean() / before.mean()))
        return losses

    def _mean_reward(self, episode: Played) -> float:
        """The steps that a trip cut off count as poor ones, so that tripping never saves a cost."""
        missing = (self.longest - episode.length) * episode.terminated
        return (episode.total + missing * self._poor_reward) / (episode.length + missing)
