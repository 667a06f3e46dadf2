"""Decide what each column of a table is."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

ROLES = ("observation", "action", "reward", "terminated", "truncated", "episode", "time", "ignore")
_SINGLE = ("reward", "terminated", "truncated", "episode")
# Names are compared in lower case, without a unit in brackets, and with "_" for other separators.
_PATTERNS = {
    "episode": r"(episodes?|ep)(_?(id|index|idx|number|num|no|nr))?",
    "action": r"action.*",
    "reward": r"rewards?",
    "terminated": r"terminated|terminals?|terminations?|dones?",
    "truncated": r"truncated|truncations?|timeouts?",
    "time": r"((time|env|global|episode|total)_?)?steps?(_?(id|index|idx|number|num|no|nr|count))?"
    r"|(elapsed_|sim_|wall_|unix_)?(time|time_?stamp|date|date_?time)(_(s|sec|secs|seconds|ms|us|ns|min|h|utc))?",
}
# These name other things too, such as a temperature, so they mean time only if the values rise like a clock's.
_MAYBE_TIME = r"t(_(s|sec|ms))?|index|idx|frame|sample|tick|row|seconds|elapsed|unnamed_\d+"


def assign_roles(
    names: list[str],
    options: Mapping[str, Any],
    rises: Callable[[str], bool],
    holds_dates: Callable[[str], bool],
    warnings: list[str],
) -> dict[str, list[str]]:
    """Map each role to its columns. A role that is given in ``options`` is not guessed.

    :param rises: whether a column's values mostly increase
    :param holds_dates: whether a column holds dates or times of day
    """
    roles = {role: _given(role, value, names) for role, value in options.items()}
    taken = [name for columns in roles.values() for name in columns]
    for name in taken:
        if taken.count(name) > 1:
            raise ValueError(f"column {name!r} was given more than one role")

    plain = {name: _normalise(name) for name in names}
    for name in names:
        if name in taken:
            continue
        role = next((role for role, pattern in _PATTERNS.items() if re.fullmatch(pattern, plain[name])), None)
        if role is None and (holds_dates(name) or (re.fullmatch(_MAYBE_TIME, plain[name]) and rises(name))):
            role = "time"
        if role is None and re.sub(r"^next_?|_next$", "", plain[name]) in set(plain.values()) - {plain[name]}:
            warnings.append(f"Column {name!r} is left out: its name says that it repeats the next row.")
            role = "ignore"
        if role in options and role != "ignore":
            role = "time" if role == "time" and options["time"] else None  # The user's choice replaces the guess.
        role = role or ("ignore" if "observation" in options else "observation")
        roles.setdefault(role, []).append(name)

    # Beside "terminated", "done" only says that the episode ended.
    done = [name for name in roles.get("terminated", []) if plain[name].startswith("done")]
    if len(roles.get("terminated", [])) == 2 and len(done) == 1 and "terminated" not in options:
        roles["terminated"].remove(done[0])
        roles.setdefault("ignore" if "truncated" in roles else "truncated", []).append(done[0])
    for role in _SINGLE:
        if len(roles.get(role, [])) > 1:
            raise ValueError(
                f"there can be one {role} column, not {' and '.join(map(repr, roles[role]))}: "
                f"choose it with --{role} or columns={{{role!r}: ...}}, and leave out the other with --ignore"
            )
    if not roles.get("observation"):
        raise ValueError(f"none of the columns {', '.join(map(repr, names))} is left to be the observation")
    return {role: roles[role] for role in ROLES if roles.get(role)}


def _normalise(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"\s*[(\[]\D*[)\]]$", "", name.casefold())).strip("_")


def _given(role: str, value: Any, names: list[str]) -> list[str]:
    if role not in ROLES:
        raise ValueError(f"columns has the key {role!r}, and the roles are {', '.join(ROLES)}")
    if value is None:
        return []
    is_list = not isinstance(value, str) and hasattr(value, "__iter__")
    wanted: Sequence[Any] = list(value) if is_list else [value]
    found = []
    for name in (str(name).strip() for name in wanted):
        matches = [name] if name in names else [other for other in names if other.casefold() == name.casefold()]
        if len(matches) != 1:
            raise ValueError(f"there is no column {name!r} to use as {role}: there are {', '.join(map(repr, names))}")
        found += matches
    return found
