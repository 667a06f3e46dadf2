"""Lines of code that wrap ``env``, for spaces that can be diagnosed and that an agent does not take as they are."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.diagnostics._sources.spaces import text_keys
from sb3_hodgeflow.plant.signals import Layout

_LEVELS = 7


def is_flat(space: spaces.Space) -> bool:
    """Whether the space is a vector or one discrete value, which starts at 0 if it is a ``MultiDiscrete``."""
    if isinstance(space, spaces.Discrete):
        return True
    return space.shape is not None and len(space.shape) == 1 and not np.any(getattr(space, "start", 0))


def observation_adapters(space: spaces.Space) -> list[str]:
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
    lines = []
    if texts := text_keys(space):
        parts = {key: part for key, part in parts.items() if key not in texts}
        lines.append(f"env = gym.wrappers.FilterObservation(env, {list(parts)!a})  # An agent reads no text.")
    if not all(map(is_flat, parts.values())):
        lines.append("env = gym.wrappers.FlattenObservation(env)")
    return lines


def action_adapter(space: spaces.Space) -> list[str]:
    """Turn a ``Dict``, a ``Tuple`` or a ``Box`` without bounds into a ``MultiDiscrete``."""
    if not isinstance(space, spaces.Dict | spaces.Tuple) and (not isinstance(space, spaces.Box) or space.is_bounded()):
        return []
    layout = Layout(space, "action")
    low = np.where(np.isfinite(layout.low), layout.low, np.minimum(layout.high - 2, -1))
    high = np.where(np.isfinite(layout.high), layout.high, np.maximum(low + 2, 1))
    sizes = np.where(layout.whole, high - low + 1, _LEVELS).astype(int).tolist()
    values = (
        f"{int(first)} + int(a[{i}])" if whole else f"np.linspace({first}, {last}, {_LEVELS})[a[{i}]]"
        for i, (first, last, whole) in enumerate(zip(low.tolist(), high.tolist(), layout.whole, strict=True))
    )

    def build(part: Any) -> str:
        if isinstance(part, spaces.Dict):
            return "{" + ", ".join(f"{key!a}: {build(inner)}" for key, inner in part.items()) + "}"
        if isinstance(part, spaces.Tuple):
            return "(" + " ".join(f"{build(inner)}," for inner in part) + ")"
        if isinstance(part, spaces.Discrete):
            return next(values)
        array = f"np.array([{', '.join(next(values) for _ in np.ndindex(part.shape))}], {part.dtype.name!r})"
        return array if len(part.shape) == 1 else f"{array}.reshape({part.shape})"

    remark = "" if np.isfinite([layout.low, layout.high]).all() else "  # Put the real limits in."
    arguments = f"env, lambda a: {build(space)}, gym.spaces.MultiDiscrete({sizes})"
    return [f"env = gym.wrappers.TransformAction({arguments}){remark}"]
