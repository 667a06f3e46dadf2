"""``report.html``: the answer, then what was chosen, the learning curve, and one episode."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_hodgeflow import __version__
from sb3_hodgeflow.common.exporting import interface_of, unheld_wrappers
from sb3_hodgeflow.export import Interface
from sb3_hodgeflow.job.outcome import Curve, Outcome
from sb3_hodgeflow.pages import plot_text, render_page
from sb3_hodgeflow.plant.signals import Column

_AGENT, _RIVAL = "#0969da", "#d97706"
_MOST_PANELS = 8  # Of observations, and again of actions.


def render(name: str, model: Any, outcome: Outcome, record: dict[str, Any]) -> str:
    interface, diagnosis = interface_of(model, unheld_wrappers(model)), record["diagnosis"]
    hidden = max(len(interface.observation_columns), len(interface.action_columns)) > _MOST_PANELS
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return render_page(
            "train.html",
            name=name,
            outcome=outcome,
            rival=outcome.rival.capitalize(),
            reasons=model.reasons,
            undecided=not model.decided,
            choices=model.choices,
            diagnosis=diagnosis,
            curve=outcome.curve and _curve(outcome.curve, outcome.rival),
            episode=_episode(outcome, interface),
            most_panels=_MOST_PANELS * hidden,
            job={key: value for key, value in record["job"].items() if value not in (None, {})},
            version=__version__,
        )


def _curve(curve: Curve, rival: str) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = _tidy(figure.add_subplot(xlabel=curve.x_label, ylabel=curve.y_label))
    axes.plot(curve.x, curve.y, "o-", color=_AGENT, markersize=4, label="The agent")
    if curve.level is not None:
        axes.axhline(curve.level, color=_RIVAL, linestyle="--", label=rival.capitalize())
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure


def _episode(outcome: Outcome, interface: Interface) -> Figure:
    traces = outcome.traces
    panels = [
        (column, [None if values is None else values[:, i] for values in matrices])
        for columns, matrices in (
            (interface.observation_columns, [trace.observations for trace in traces]),
            (interface.action_columns, [trace.actions for trace in traces]),
        )
        for i, column in enumerate(columns[:_MOST_PANELS])
    ]
    if traces[0].rewards is not None:
        panels.append((Column("sum of the rewards so far"), [np.cumsum(trace.rewards) for trace in traces]))  # type: ignore[arg-type]
    figure = Figure(figsize=(8, 0.7 + 1.5 * len(panels)), layout="constrained")
    for axes, (column, series) in zip(figure.subplots(len(panels), sharex=True), panels, strict=True):
        style = "steps-post" if column in interface.action_columns or column.labels else "default"
        for values, colour, width in zip(series[::-1], (_RIVAL, _AGENT), (2.0, 1.1), strict=True):
            axes.plot([] if values is None else values, color=colour, linewidth=width, drawstyle=style)
        _tidy(axes).set_title(_short(column.title, 80), loc="left", fontsize=10)
        axes.ticklabel_format(axis="y", useOffset=False)
        if column.is_text and len(column.labels) <= _MOST_PANELS:
            axes.set_yticks(range(len(column.labels)), [_short(label, 20) for label in column.labels])
    axes.set_xlabel("Step")
    figure.legend(
        axes.lines[::-1], ["The agent", outcome.rival.capitalize()], loc="outside upper right", ncols=2, frameon=False
    )
    return figure


def _short(text: str, longest: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return plot_text(text if len(text) <= longest else text[: longest - 1] + "…")


def _tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    return axes
