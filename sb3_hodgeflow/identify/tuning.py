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
# Shares of the budget: when each batch of dithered steps is due at the latest, and its size.
_BATCHES_DUE, _BATCH = (0.08, 0.3, 0.55), 0.06
# The share of the budget that a comparison may take: before each batch, and after the last.
_COMPARISON = (0.01, 0.025, 0.05, 0.09)
_MOST_EPISODES, _MOST_ROWS = 24, 10_000
# The share by which the cost may grow for a little less travel, or fewer steps past a limit, over the share saved.
_TRAVEL, _BREACHES = 0.05, 0.15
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
    played: dict[Recipe, dict[int, tuple[Played, ...]]] = field(default_factory=dict)
    waiting: list[Recipe] = field(default_factory=list)
    former: list[Recipe] = field(default_factory=list)
    gathering: list[Transitions] | None = None
    asked: tuple[Recipe, int] | None = None
    place: int = 0
    top_reward: float = -math.inf
    longest: int = 0
    turn: int = 0
    repeatable: bool = True

    def __post_init__(self) -> None:
        self._models: dict[tuple, tuple[LinearModel, np.ndarray]] = {}
        self._regulators: dict[Recipe, Regulator | None] = {}
        first = self.batches[0]
        self.top_reward = max(self.top_reward, float(first.rewards.max()))
        self._usual_reward, self._poor_reward = first.rewards.mean(), min(np.quantile(first.rewards, 0.05), 0.0)

    def request(self) -> Request | None:
        """The same until it is reported on."""
        if self.best is None:
            self.best, *self.waiting = self._openings()
        self.asked = self._next_episode() if self.used + self.turn / 2 < self.budget else None
        if self.asked is None:
            return None
        return Request(self._regulator(self.asked[0]).agent, self.asked[1], 0.0 if self.gathering is None else DITHER)

    def report(self, steps: Transitions, episodes: Sequence[Played], taken: int) -> None:
        """What came of the request: its steps, an episode for each environment, and how many steps that took."""
        recipe, number = self.asked
        self.used += taken
        self.turn, self.longest = max(self.turn, taken), max(self.longest, *(e.length for e in episodes))
        self.top_reward = max(self.top_reward, float(steps.rewards.max()))
        if self.gathering is not None:
            self._gather(steps)
            return
        self.played.setdefault(recipe, {})[number] = tuple(episodes)
        self.repeatable &= episodes[0].opening == self.played[self.best][number][0].opening
        if recipe != self.best and self._has_won(recipe):
            self.former, self.best = [self.best, *self.former], recipe

    def finalists(self) -> list[Agent]:
        """The best, and a calmer one if the best has little margin to spare, since the model may be wrong about it."""
        if self.best is None or self.best.tuning.rho >= _STILL or not self.played:
            return []
        regulators = [self._regulator(self.best)]
        if self.outline.goal.margin and regulators[0].margin < 2 * LEAST_MARGIN:
            regulators.append(self._regulator(self.best.tuned(rho=4 * self.best.tuning.rho)))
        return [regulator.agent for regulator in regulators if regulator is not None]

    # Which challenger is next

    def _next_episode(self) -> tuple[Recipe, int] | None:
        if self.gathering is None:
            if len(self.played.get(self.best, ())) < self._n_episodes():
                return self.best, len(self.played.get(self.best, ()))
            # A challenger that has begun well is not cut short by a batch.
            due = self._batch_is_due()
            for challenger in self._challengers():
                if (number := self._still_to_play(challenger)) is not None:
                    if due and challenger not in self.played:
                        break
                    return challenger, number
            if len(self.batches) > self._n_batches():
                return None
            self.gathering = []
        return self.best, _MOST_EPISODES + self.used

    def _challengers(self) -> Iterator[Recipe]:
        yield from self.waiting
        if len(self.batches) > 1:
            neighbours = self._neighbours()
            for _ in neighbours:
                recipe = neighbours[self.place % len(neighbours)]
                if recipe is not None and (recipe := self._with_margin(recipe)) is not None:
                    yield recipe
                self.place += 1
        yield from self.former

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

    def _neighbours(self) -> list[Recipe | None]:
        """The recipes that differ from the best in one choice, with None for each choice that is not open."""
        outline, best, model = self.outline, self._bolder(self.best), self._model(self.best)[0]
        tuning, rho, newest = best.tuning, self.best.tuning.rho, len(self.batches) - 1
        factor = 10.0 if len(self.batches) < 3 else 10**0.5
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

    def _n_episodes(self) -> int:
        """How many a challenger must play to win. Where a seed does not repeat an episode, luck needs more."""
        if not self.turn:
            return 1
        wanted = round(_COMPARISON[len(self.batches) - 1] * self.budget / self.turn)
        return min(max(wanted, 1 if self.repeatable else 4), _MOST_EPISODES)

    def _still_to_play(self, challenger: Recipe) -> int | None:
        """The episode that the challenger should play next, or None if it has lost.

        It meets the best's hardest episodes first. There a fragile one fails soonest, and a safer one shows its worth.
        """
        own, best = self.played.get(challenger, {}), self._measures(self.best, list(self.played[self.best]))
        hardest_first = np.argsort(-self._losses(best, best.mean(axis=0, keepdims=True))).tolist()
        left = [number for number in hardest_first if number not in own]
        if not left or hardest_first[0] not in own:
            return left[0] if left else None
        loss, doubt = self._standing(challenger)
        return left[0] if loss < max(doubt / 2, 0.05 / len(own) ** 2) - _WORTHWHILE * len(own) else None

    def _has_won(self, challenger: Recipe) -> bool:
        loss, doubt = self._standing(challenger)
        finished = len(self.played[challenger]) == len(self.played[self.best])
        return finished and loss + (0.0 if self.repeatable else 1.5 * doubt) < -_WORTHWHILE

    def _standing(self, challenger: Recipe) -> tuple[float, float]:
        """How much worse than the best it is on the episodes that it has played, and the standard error of that."""
        numbers = list(self.played[challenger])
        losses = self._losses(self._measures(challenger, numbers), self._measures(self.best, numbers))
        losses += _NO_MARGIN * (self._has_margin(self.best) - self._has_margin(challenger))
        return losses.mean(), losses.std(ddof=1) / math.sqrt(len(losses)) if len(losses) > 1 else 0.0

    def _measures(self, recipe: Recipe, numbers: list[int]) -> np.ndarray:
        """For each of these episodes: the mean reward, the travel and the breaches."""

        def measure(episode: Played) -> tuple[float, ...]:
            # The steps that a trip cut off count as poor ones, so that tripping never saves a cost.
            missing = (self.longest - episode.length) * episode.terminated
            reward = (episode.total + missing * self._poor_reward) / (episode.length + missing)
            return reward, episode.travel + 1e-4, episode.breaches + 1e-3

        return np.array([[measure(one) for one in self.played[recipe][number]] for number in numbers]).mean(axis=1)

    def _losses(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        """For each episode, how much worse the new measures are, as a share of the cost that control can change."""
        means = np.array([new.mean(axis=0), old.mean(axis=0)])
        reward, travel, breaches = means.max(axis=0)
        lacking = max(self.top_reward - reward, 1e-12)
        unit = np.clip((reward - self._usual_reward) / 4, lacking / 4, lacking)
        # A price is that of a share of the larger mean. It rises with the ratio of the means, as hunting is no trifle.
        ratios = means[:, 1:].max(axis=0) / means[:, 1:].min(axis=0)
        prices = np.array([_TRAVEL, _BREACHES]) * np.minimum(1 + ratios, 20) / 2
        return (new - old) @ np.r_[-1 / unit, prices / (travel, breaches)]
