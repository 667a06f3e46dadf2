"""The answer in plain words: is it better, by how much, and how sure is that?"""

from typing import Any, NamedTuple

import numpy as np

from sb3_hodgeflow._statistics import mean_interval, paired_difference, percent_change


class Answer(NamedTuple):
    verdict: str  # "better", "worse" or "unclear"
    headline: str
    amount: str
    certainty: str


def number(value: float) -> str:
    """To four digits, and without an exponent where that is readable."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def from_episodes(agent: np.ndarray, rival: np.ndarray, name: str) -> Answer:
    """For the returns of the agent, and of the rival called ``name``, on the same episodes."""
    difference = paired_difference((agent - rival)[None])
    verdict = _verdict(difference.low, difference.high)
    headline = {
        "better": f"The agent is better than {name}.",
        "worse": f"The agent is worse than {name}. Do not put it in service.",
        "unclear": f"The agent is not clearly better or worse than {name}.",
    }[verdict]
    spread = mean_interval(rival)
    amount = _amount(agent.mean(), rival.mean(), name, "an episode", with_percent=spread.low * spread.high > 0)
    certainty = (
        f"It did better in {np.sum(agent > rival)} of {len(agent)} fresh episodes, and worse in "
        f"{np.sum(agent < rival)}. With 95% confidence, {_range(difference.low, difference.high)} an episode."
    )
    return Answer(verdict, headline, amount, certainty)


def from_estimate(estimate: Any) -> Answer:
    """For what ``estimate_return`` gives."""
    (low, high), span = estimate.gain_interval, f"over {estimate.horizon:,} steps"
    verdict, name = _verdict(low, high), "the logged behaviour"
    headline = {
        "better": f"By the log, the agent is probably better than {name}.",
        "worse": f"By the log, the agent is worse than {name}. Do not put it in service.",
        "unclear": f"The log cannot tell whether the agent is better than {name}.",
    }[verdict]
    if np.isfinite([low, high]).all():
        amount = _amount(estimate.value, estimate.logged, "the log", span, with_percent=True, word="estimated")
        certainty = f"Most likely {_range(low, high)} {span}."
    else:
        amount = f"The log gives no estimate for the agent. Its own return is {number(estimate.logged)} {span}."
        certainty = " ".join(estimate.warnings)
    caution = (
        "Noise or test moves in the log count against it, so your controller alone may do better than the log. "
        "The agent has not been run: test it under supervision."
    )
    return Answer(verdict, headline, amount, f"{certainty} {caution}")


def _verdict(low: float, high: float) -> str:
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _amount(agent: float, rival: float, name: str, per: str, with_percent: bool, word: str = "mean") -> str:
    """Negative rewards are a cost, and people speak of a lower cost rather than of a higher return."""
    what, sign = ("cost", -1) if agent <= 0 and rival < 0 else ("return", 1)
    text = f"Its {word} {what} is {number(sign * agent)} {per}, against {number(sign * rival)} for {name}"
    if not (with_percent and rival and agent * rival >= 0 and agent != rival):
        return f"{text}."
    change = sign * percent_change(agent, rival)
    size = f"{abs(change):.0f}" if abs(change) >= 10 else f"{abs(change):.2g}"
    return f"{text}: {size}% {'higher' if change > 0 else 'lower'}."


def _range(low: float, high: float) -> str:
    if low >= 0:
        return f"it gains between {number(low)} and {number(high)}"
    if high <= 0:
        return f"it loses between {number(-high)} and {number(-low)}"
    return f"it lies between a loss of {number(-low)} and a gain of {number(high)}"
