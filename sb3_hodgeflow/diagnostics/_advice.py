"""The code that a report recommends. Names and paths go in through ``ascii``, so they stay text on any console."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hodgeflow import _user_code
from sb3_hodgeflow.diagnostics._adapters import action_adapter, is_flat, observation_adapters
from sb3_hodgeflow.diagnostics._report import Report
from sb3_hodgeflow.diagnostics._sources.spaces import text_keys
from sb3_hodgeflow.diagnostics._verdict import MIN_STEPS_FOR_MARKOV
from sb3_hodgeflow.plant import Log

_RECURRENT = 'model = RecurrentHFPS("MlpLstmPolicy", env)'
_GIVEN = "  # log is what diagnose was given"
_MODULES = {"gym": "gymnasium", "np": "numpy"}
_NAMES = {
    "sb3_hodgeflow": ("HFPS", "AutoHFPS", "Memory", "RecurrentHFPS", "read_log"),
    "sb3_hodgeflow.wrappers": ("ObservationHistory",),
}


def for_environment(report: Report, needs_rewards: bool, source: Any) -> Report:
    """Add the advice for ``env``. ``source`` is that environment, or a model that was trained on it."""
    observations, actions = source.observation_space, source.action_space
    is_vectorised = hasattr(source, "step_async")
    adapters = [*observation_adapters(observations), *action_adapter(actions)]
    if needs_rewards:  # The agent's own memory holds no rewards.
        adapters.append(_window(report, True))
    if adapters and is_vectorised:
        adapters.insert(0, "env = env.unwrapped.envs[0]  # Wrappers need one environment, and no VecEnv.")

    one_line_runs = not is_vectorised and _one_line_runs(report, observations, actions)
    is_flattened = needs_rewards or any("FlattenObservation" in line for line in adapters)
    policy = "MlpPolicy" if is_flattened else _policy(observations)
    lines = [*adapters, f"{_auto(policy)}.learn(1e5)"]
    if report.verdict == "non-markov":
        line = _one_line(report, needs_rewards)
        report = replace(report, recommendation=line if one_line_runs else _program([*adapters, _auto(policy)]))
        if not needs_rewards:
            explicit = f'HFPS("{policy}", env, memory={_memory(report)}, normalize=True)'
            lines.append(f"# Or set the memory yourself: model = {explicit}")
            if one_line_runs and not report.recurrent:
                lines.append(f"# Or give it to any algorithm: {line}")
    return replace(report, code=_program(lines))


def for_log(report: Report, needs_rewards: bool, log: Log, source: Any, options: Mapping[str, Any]) -> Report:
    """Add the advice for ``log``, which ``read_log`` made of ``source`` and ``options``."""
    lines = []
    if report.verdict == "non-markov":
        runs = _one_line_runs(report, log.observation_space, log.action_space or spaces.Discrete(2))
        line = _one_line(report, needs_rewards) if runs else _auto(_policy(log.observation_space))
        report = replace(report, recommendation=line)
        lines = [f"{line}  # env is a simulator of the plant"]
    steps = log.steps
    if len(log) >= MIN_STEPS_FOR_MARKOV and steps.rewards is not None and np.ptp(steps.actions, axis=0).any():
        is_named = isinstance(source, str | os.PathLike)
        argument = ascii(os.fspath(source)) if is_named else "log"
        if options or not (is_named or isinstance(source, Log)):
            argument = _call("read_log", argument, options)
        lines = [_from_log(argument) + ("" if is_named else _GIVEN)]
    return replace(report, code=_program(lines) or None)


def with_environment(report: Report, env_id: str, options: Mapping[str, Any], packages: Iterable[str] = ()) -> Report:
    """Begin the code with the lines that make ``env``."""
    imports = [f"import {package}" for package in packages]
    if env_id.startswith("popgym-"):
        imports.append("import popgym")
    elif "NoVel" in env_id and "rl_zoo3.import_envs" in sys.modules:
        imports.append("import rl_zoo3.import_envs")
    rest = [line for line in (report.code or "").splitlines() if not line.startswith("env = gym.make(")]
    lines = [*imports, *_making(env_id, options), *rest]
    return replace(report, code=_program(lines))


def _making(reference: str, options: Mapping[str, Any]) -> list[str]:
    """Gymnasium knows neither ``MODULE:CLASS`` nor a module's path."""
    if ":" not in reference or reference in gym.registry:
        return [f"env = {_call('gym.make', ascii(reference), options)}"]
    source, _, name = reference.rpartition(":")
    module = _user_code.module_of(reference)
    if source.endswith(".py"):
        folder = os.path.dirname(module.__file__ or "")
        source, lines = "plant", ["import importlib", "import sys", f"sys.path.insert(0, {folder!a})"]
        lines.append(f"plant = importlib.import_module({module.__name__!a})")
    else:
        lines = [f"import {source}"]
    if "_reference" not in (spec := gym.spec(_user_code.environment_id(reference))).kwargs:
        return [*lines, *_making(spec.id, options)]
    is_built = isinstance(_user_code.load(reference), gym.Env)
    return [*lines, f"env = {source}.{name}" if is_built else f"env = {_call(f'{source}.{name}', '', options)}"]


def with_log(report: Report, path: str, options: Mapping[str, Any]) -> Report:
    """Make the code read the log from its file, if it uses one."""
    if _GIVEN not in (report.code or ""):
        return report
    return replace(report, code=_program([_from_log(_call("read_log", ascii(path), options))]))


def _policy(observations: spaces.Space) -> str:
    return "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"


def _auto(policy: str) -> str:
    return f'model = AutoHFPS("{policy}", env, seed=0)'


def _from_log(argument: str) -> str:
    return f"model = AutoHFPS.from_log({argument}, seed=0)"


def _call(function: str, first: str, options: Mapping[str, Any]) -> str:
    if all(key.isidentifier() for key in options):
        keywords = [f"{key}={value!a}" for key, value in options.items()]
    else:
        keywords = [f"**{dict(options)!a}"]
    return f"{function}({', '.join(filter(None, [first, *keywords]))})"


def _program(lines: Sequence[str]) -> str:
    """The lines, under all the imports that they need."""
    body = [line for line in lines if not line.startswith(("import ", "from "))]
    words = set(re.findall(r"\w+(?=[.(])", "\n".join(body)))
    imports = {line for line in lines if line.startswith("import ")}
    imports |= {f"import {module} as {name}" for name, module in _MODULES.items() if name in words}
    used = {module: [name for name in names if name in words] for module, names in _NAMES.items()}
    ours = [f"from {module} import {', '.join(names)}" for module, names in used.items() if names]
    return "\n".join([*sorted(imports), *ours, *body])


def _window(report: Report, rewards: bool) -> str:
    return f"env = ObservationHistory(env, {1 if report.recurrent else report.history}{', rewards=True' * rewards})"


def _memory(report: Report) -> str:
    window = max([4 if report.recurrent else report.history, *(delay.steps for delay in report.delays)])
    return f"Memory(window={window}, traces=(8, 64), first=True)" if report.recurrent else str(window)


def _one_line(report: Report, needs_rewards: bool) -> str:
    return _RECURRENT if report.recurrent else _window(report, needs_rewards)


def _one_line_runs(report: Report, observations: spaces.Space, actions: spaces.Space) -> bool:
    if report.recurrent:
        return isinstance(actions, spaces.Discrete) and is_flat(observations)
    return not text_keys(observations) and not _has_grid(observations)


def _has_grid(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_grid, space.values() if isinstance(space, spaces.Dict) else space))
    return len(space.shape or ()) > 2
