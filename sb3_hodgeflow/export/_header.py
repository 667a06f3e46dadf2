"""The description at the top of an exported file: its inputs, outputs, units and bounds."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_hodgeflow import __version__
from sb3_hodgeflow.export._interface import Interface
from sb3_hodgeflow.plant.signals import Column, Layout

SIGNATURE = "A controller exported by sb3-hodgeflow"
_MAX_ROWS = 1000


def header(model: Any, interface: Interface, usage: str, how_to_label: str) -> str:
    """Plain text, in which whatever is not printable in a user's names is spelt out."""
    seen, acted = interface.observation_space, interface.action_space
    paragraphs = [
        f"{SIGNATURE} {__version__}, from {type(model).__name__} after {model._n_updates:,} updates.",
        usage.strip("\n"),
        f"Observation: {_form(seen)}, in the plant's own units.\n" + _table(interface.observation_columns, seen, None),
        f"Action: {_form(acted)}.\n" + _table(interface.action_columns, acted, interface.action_labels),
    ]
    notes = list(interface.caveats)
    if any(column.is_text for column in interface.observation_columns):
        notes.append("Where an observation is a label, pass its number from the list above.")
    if any(key != label for labels in interface.action_labels for key, label in (labels or {}).items()):
        notes.insert(0, f"THE ACTION IS AN INDEX, not the value in the log. {how_to_label}")
    elif any(interface.action_labels) and isinstance(acted, spaces.Box):
        notes.append(f"An action may lie between the values in the log. {how_to_label}")
    if interface.normalizer is not None:
        notes.append("The statistics of VecNormalize are inside: pass raw observations.")
    if interface.grid is not None:
        notes.append("ActionGrid is inside: the action is the plant's, and not an index.")
    return "\n\n".join([*paragraphs, *(textwrap.fill(note, 110) for note in notes)]) + "\n"


def title_of(column: Column) -> str:
    """The name, with the unit unless it holds that already."""
    has_unit = not column.unit or column.name.endswith((f"[{column.unit}]", f"({column.unit})"))
    return column.name if has_unit else f"{column.name} [{column.unit}]"


def _form(space: Any) -> str:
    if isinstance(space, spaces.Dict):
        return "a dictionary of " + ", ".join(f"{key!r}: {_form(part)}" for key, part in space.items())
    return f"{space.dtype} of shape {space.shape}"


def _table(columns: Sequence[Column], space: spaces.Space, labels: Sequence[dict[Any, Any] | None] | None) -> str:
    layout, lines = Layout(space, ""), []
    if len(columns) > _MAX_ROWS or is_image_space(space):
        return f"    {len(columns):,} values from {layout.low.min():g} to {layout.high.max():g}"
    for i, column in enumerate(columns):
        name = title_of(column)
        name = name if name.isprintable() else repr(name)
        low, high = (np.array(bound[i]).astype(layout.dtypes[i]) for bound in (layout.low, layout.high))
        values = "any number" if np.isinf([low, high]).all() else f"{low!s} to {high!s}"
        if meanings := labels[i] if labels else column.is_text and dict(enumerate(column.labels)):
            values = ", ".join(str(key) if key == label else f"{key} = {label!r}" for key, label in meanings.items())
        lines.append(f"    {i}  {name}: {values}")
    return "\n".join(lines)
