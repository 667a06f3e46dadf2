"""Runs an exported controller beside its model, on made-up episodes that cover the range of its inputs."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sb3_hodgeflow.export._interface import Interface
from sb3_hodgeflow.learning.spaces import parts_of
from sb3_hodgeflow.plant.signals import Layout

# Each episode's steps, as a share of the inputs' spread. A memory of changes is scaled to slow ones.
_PACES = (1.0, 0.3, 0.1, 0.01)
_STEPS = 75
# Rounding can turn a choice between two levels whose scores are this close, relative to the largest score.
_TIE = 1e-4


def check(model: Any, interface: Interface, controller: Any) -> None:
    """:raises ValueError: if ``controller`` does not act as ``model.predict`` does"""
    seen, acted = Layout(interface.observation_space, "observation"), Layout(interface.action_space, "action")
    tolerance = np.where(acted.whole, 0.0, 1e-4 * (acted.high - acted.low) + 1e-6 * np.abs(acted.high))
    memory = getattr(model.policy, "memory", None)
    for episode in _episodes(model, interface, seen, _STEPS + (memory.window if memory else 0)):
        state, start = None, True
        for observation in map(seen.unflatten, episode):
            if start:
                controller.reset()
            predict = partial(model.predict, _as_trained(observation, interface), state, np.array([start]), True)
            wanted, state = predict()
            wanted = wanted if interface.grid is None else interface.grid.point(int(wanted))
            given = controller(observation)
            # After a tie the two remember different actions, so the episode starts again.
            start = not (np.abs(acted.flatten(given) - acted.flatten(wanted)) <= tolerance).all()
            if start and not _is_tie(model.policy, predict):
                raise ValueError(
                    f"The export differs from the model, with the action {given} in place of {wanted}, so nothing was "
                    "written. If predict() or the policy is customised, use model.controller(), or move the change "
                    "into the network's forward() and export to .onnx"
                )


def _is_tie(policy: Any, predict: Callable[[], Any]) -> bool:
    """Whether, in this prediction, the two best levels of some dimension have nearly the same score."""
    is_actor, outputs = not hasattr(policy, "q_net"), []
    if is_actor and policy.squash_output:
        return False
    with (policy.actor if is_actor else policy.q_net).register_forward_hook(lambda *call: outputs.append(call[2])):
        predict()
    for output in outputs:
        scores = (output[0] if isinstance(output, tuple) else output)[0].cpu().numpy()
        margin = _TIE * np.abs(scores[np.isfinite(scores)]).max()
        for levels in np.split(scores, [] if is_actor else policy.actions.offsets[1:]):
            if np.count_nonzero(levels >= levels.max() - margin) > 1:
                return True
    return False


def _as_trained(observation: Any, interface: Interface) -> Any:
    """The plant's observation as the model's wrappers would hand it on."""
    given = observation if isinstance(observation, dict) else {None: observation}
    parts, at = {}, 0
    for key, space in parts_of(interface.observation_space).items():
        part, columns = given[key], slice(at, at := at + math.prod(space.shape))
        if interface.normalizer is not None and np.isfinite(interface.normalizer.limit[columns]).any():
            mean, deviation, limit = (values[columns].reshape(space.shape) for values in interface.normalizer)
            part = np.clip((part - mean) / deviation, -limit, limit).astype(np.float32)
        parts[key] = part.transpose(2, 0, 1) if key in interface.transposed else part
    return parts.get(None, parts)


def _episodes(model: Any, interface: Interface, layout: Layout, steps: int) -> Iterator[np.ndarray]:
    """Flattened observations that wander around the values met in training, as far as the model knows them."""
    rng, seen = np.random.default_rng(0), interface.observations
    low, high = layout.low.clip(-1e6, 1e6), layout.high.clip(-1e6, 1e6)
    bounded = (low == layout.low) & (high == layout.high)
    centre = np.where(bounded, (low + high) / 2, np.clip(0.0, layout.low, layout.high))
    spread = np.where(bounded, (high - low + layout.whole) / 4, 1.0)
    if (normalizer := interface.normalizer) is not None:
        known = np.isfinite(normalizer.limit)
        centre[known], spread[known] = normalizer.mean[known], normalizer.deviation[known]
    elif getattr(model.policy, "normalize", False):
        mean, factor = model.policy.inputs.mean[seen.positions], model.policy.inputs.factor[seen.positions]
        known = (seen.symbols == 0) & (factor > 0)
        centre[known], spread[known] = mean[known], 1 / factor[known]
    for pace in _PACES:
        walk = rng.normal(size=(steps, len(centre)))
        for step in range(1, steps):
            walk[step] = math.sqrt(1 - pace**2) * walk[step - 1] + pace * walk[step]
        rows = centre + spread * walk
        yield np.where(layout.whole, rows.round().clip(layout.low, layout.high), rows)
