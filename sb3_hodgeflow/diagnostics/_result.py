"""The contents of a report, without the ways to show it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1

Verdict = Literal["markov", "non-markov", "inconclusive"]
Status = Literal["memory", "no evidence", "unclear", "too rare"]


@dataclass(frozen=True)
class Signal:
    """The result for one observation component, the reward, termination or the TD error.

    :param curve: the share from histories of 0, 1, … ``max_history`` steps, and last from older steps too
    """

    name: str
    status: Status
    memory_share: float
    interval: tuple[float, float]
    curve: tuple[float, ...]


@dataclass(frozen=True)
class Delay:
    """The input ``action`` first reaches ``signal`` this many ``steps`` later than the step that it is taken in."""

    action: str
    signal: str
    steps: int


@dataclass(frozen=True)
class Result:
    """What :func:`diagnose` found.

    :param verdict: ``"markov"`` (no evidence of memory), ``"non-markov"`` or ``"inconclusive"``
    :param reason: the verdict in a sentence
    :param memory_share: the share of a signal's variance that only history explains, for the most affected signal
    :param interval: its 95% interval, which allows for all the signals and lengths tested
    :param history: steps before the current one worth keeping: 0 unless ``"non-markov"``, at most ``max_history``
    :param recurrent: whether steps beyond ``max_history`` still help
    :param recommendation: the line of code that gives an agent this much memory, if it needs any
    :param code: the lines that train an agent on this source, with their imports, as the summary prints them
    :param delays: the inputs that act only after a delay
    :param signals: every signal that varies, most affected first
    :param td_split: for a trained model, its TD error's variance as ``state_action``, ``memory`` and ``noise`` shares
    :param roles: for a table, the columns given each role
    :param seed: the seed that repeats this result
    """

    verdict: Verdict
    reason: str
    source: str
    n_steps: int
    n_episodes: int
    max_history: int
    seed: int
    memory_share: float = 0.0
    interval: tuple[float, float] = (0.0, 1.0)
    history: int = 0
    recurrent: bool = False
    recommendation: str | None = None
    signals: tuple[Signal, ...] = field(default=(), repr=False)
    td_split: dict[str, float] | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    delays: tuple[Delay, ...] = ()
    code: str | None = None

    @property
    def affected(self) -> list[str]:
        """The names of the signals that depend on history."""
        return [signal.name for signal in self.signals if signal.status == "memory"]

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, ready for ``json.dumps``."""
        return {"format_version": FORMAT_VERSION, **asdict(self), "affected": self.affected}
