"""`names.json` lists each released public name, with its arguments. Add to it at a release, and never take away."""

import inspect
import json
import pkgutil
from pathlib import Path

RELEASED = json.loads(Path(__file__).with_name("names.json").read_text())


def arguments(thing):
    """Those that go by position, in order, and the names of all. A constructor's ** leads on to its base class."""
    constructors = [kind.__init__ for kind in getattr(thing, "__mro__", ()) if "__init__" in vars(kind)][:-1]
    positional, names, open_positions = [], set(), True
    for function in constructors or [thing] * callable(thing):
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
        kinds = {p.kind.name for p in parameters}
        positional += [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] * open_positions
        names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        open_positions &= "VAR_POSITIONAL" in kinds
        if "VAR_KEYWORD" not in kinds:
            break
    return positional, names


def test_every_released_name_keeps_its_arguments():
    for path, released in RELEASED.items():
        module, _, name = path.partition(":")
        assert name.split(".")[0] in pkgutil.resolve_name(module).__all__, path
        positional, names = arguments(pkgutil.resolve_name(path))
        by_position, by_name = (part.split() for part in released.split("*"))
        assert positional[: len(by_position)] == by_position, path
        assert set(by_name) <= names, path
