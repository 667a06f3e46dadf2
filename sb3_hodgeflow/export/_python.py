"""A controller as one Python file: a header, the source of ``runtime``, and the model's numbers."""

import ast
import inspect
import textwrap
from typing import Any

import numpy as np

from sb3_hodgeflow.export._header import SIGNATURE, header
from sb3_hodgeflow.export._interface import Interface
from sb3_hodgeflow.runtime import agent as agents
from sb3_hodgeflow.runtime import controller, memory, moves, network, plant, spaces

__all__ = ["SIGNATURE", "build", "open_controller"]

_USAGE = """
It needs Python 3.10 or later and NumPy.

    controller = Controller()
    controller.reset()                                # at the start of each episode
    action = controller(observation)                  # once a step, at the rate of training
    action = controller(observation, applied=actual)  # if the plant did not take the last action

An observation that has the wrong shape or is not finite raises ValueError, and leaves the memory as it was.
"""
_CONTROLLER = '''
class Controller(NumpyController):
    """The trained agent. Each instance has a memory of its own."""

    def __init__(self) -> None:
        inputs = Inputs(OBSERVATIONS, ACTIONS, MEMORY)
        inputs.mean, inputs.factor, inputs.limit = INPUT_SCALING
        super().__init__(Agent(inputs, NETWORK), NORMALIZER, GRID, LABELS)
'''


def build(model: Any, interface: Interface) -> bytes:
    agent = model.agent() if hasattr(model, "agent") else None
    if agent is None or interface.transposed:
        raise ValueError(
            f"A .py file holds a feed-forward Q-network of Linear, LayerNorm, ReLU and Tanh layers, and this "
            f"{type(model).__name__} is recurrent, an actor-critic, reads images or is customised. Export it to .onnx"
        )
    inputs, seen, acted = agent.inputs, agent.inputs.observations, agent.inputs.actions
    limits = ", ".join(_literal(getattr(acted, name).tolist()) for name in ("low", "high", "levels"))
    constants = {
        "OBSERVATIONS": f"Observations({seen.shapes!r}, {seen.symbols.tolist()}, {seen.starts.tolist()})",
        "ACTIONS": f"Actions({limits}, {acted.continuous}, {acted.shape}, {acted.dtype!r})",
        "MEMORY": repr(inputs.memory),
        "LABELS": _literal(interface.action_labels),
        "GRID": _literal(interface.grid),
        "NORMALIZER": _literal(interface.normalizer),
        "INPUT_SCALING": _literal([inputs.mean, inputs.factor, inputs.limit]),
        "NETWORK": _literal(agent.network),
    }
    text = header(model, interface, _USAGE, "controller.label(action) gives the logged value to apply.")
    docstring = '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'
    numbers = "\n".join(f"{name} = {value}" for name, value in constants.items())
    return "\n\n\n".join([f"{docstring}\n\n{_runtime_source()}", _CONTROLLER.strip(), f"{numbers}\n"]).encode()


def open_controller(content: bytes, interface: Interface) -> Any:
    """Run the file as its user will."""
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(content, "<exported controller>", "exec"), namespace)
    return namespace["Controller"]()


def _runtime_source() -> str:
    """The modules one after the other, with their imports gathered at the top, less those of each other."""
    plain, names, bodies = set(), {}, []  # type: ignore[var-annotated]
    for module in (spaces, memory, network, moves, agents, plant, controller):
        source = inspect.getsource(module)
        imports = [node for node in ast.parse(source).body if isinstance(node, (ast.Import, ast.ImportFrom))]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node))
            elif not str(node.module).startswith("sb3_hodgeflow"):
                names.setdefault(node.module, set()).update(map(ast.unparse, node.names))
        bodies.append("\n".join(source.splitlines()[imports[-1].end_lineno :]).strip())
    lines = sorted(plain) + [f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names)]
    return "\n".join(lines) + "\n\n" + "\n\n\n".join(bodies)


def _literal(value: Any) -> str:
    """Source that gives ``value`` back exactly."""
    if isinstance(value, np.ndarray):
        numbers = textwrap.fill(", ".join(map(_literal, value.ravel())), 112, break_on_hyphens=False)
        shape = f".reshape{value.shape}" if value.ndim > 1 else ""
        return f"np.array([\n{textwrap.indent(numbers, '    ')}\n], np.{value.dtype}){shape}"
    if isinstance(value, (float, np.floating)):
        return str(value) if np.isfinite(value) else f'float("{value}")'
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = "".join(f"{name}={_literal(field)},\n" for name, field in value._asdict().items())
        return f"{type(value).__name__}(\n{textwrap.indent(fields, '    ')})"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value)
