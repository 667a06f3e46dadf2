"""What the evaluation of a job found, ready for the page."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sb3_hodgeflow.job.answer import Answer


class Trace(NamedTuple):
    """One episode, with a row for each step. What was not observed is ``None``."""

    observations: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray | None


class Curve(NamedTuple):
    """Progress in training. ``level`` is the rival's figure, if it has one."""

    x: list[float]
    y: list[float]
    x_label: str
    y_label: str
    level: float | None
    caption: str


@dataclass
class Outcome:
    """:param rival: the name of what the agent is compared with
    :param table: rows of a label, the agent's figure and the rival's
    :param traces: the agent's and the rival's, over the same episode
    """

    answer: Answer
    rival: str
    table: list[tuple[str, str, str]]
    curve: Curve | None
    traces: tuple[Trace, Trace]
    episode_caption: str
    advice: str = ""
    warnings: list[str] = field(default_factory=list)
