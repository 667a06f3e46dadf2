"""The keywords that a model's constructor and ``load`` take."""

import difflib
import inspect
from collections.abc import Iterable

_POLICY_ARGUMENTS = ("net_arch", "activation_fn", "layer_norm", "dueling", "lstm_hidden_size")


def constructor_arguments(cls: type) -> set[str]:
    """The keywords that ``cls`` takes, including those that it passes on to its bases."""
    names: set[str] = set()
    for kind in cls.__mro__:
        if "__init__" in vars(kind):
            parameters = list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if parameters and parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
                break
    return names


def describe_unknown(names: Iterable[str], known: set[str], cls: type) -> str | None:
    """The first of ``names`` that is not known, with the nearest that is."""
    for name in names:
        if name in _POLICY_ARGUMENTS and name not in known:
            return f"{name!r}. Pass it in policy_kwargs"
        if name not in known:
            close = difflib.get_close_matches(name, sorted(known), n=1)
            return f"{name!r}. " + (f"Did you mean {close[0]!r}?" if close else f"See the arguments of {cls.__name__}")
    return None
