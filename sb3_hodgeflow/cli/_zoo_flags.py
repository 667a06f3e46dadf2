"""``--gym-packages`` and ``--env-kwargs``, spelt as in RL Zoo."""

import argparse
import ast
from typing import Any


def key_value(text: str) -> tuple[str, Any]:
    key, colon, value = text.partition(":")
    if not colon or not key:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form key:value, such as max_hold_steps:5")
    return key, _literal(value)


def _literal(text: str) -> Any:
    """Read a Python literal or a ``dict(...)`` of them, without running code. Anything else stays text."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict" and not node.args:
            return {keyword.arg: read(keyword.value) for keyword in node.keywords}
        return ast.literal_eval(node)

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (ValueError, SyntaxError):
        return text


def add_environment_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags. ``dict(args.env_kwargs)`` gives the keyword arguments."""
    parser.add_argument(
        "--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules to import, which register environments"
    )
    parser.add_argument(
        "--env-kwargs", nargs="+", default=[], type=key_value, metavar="KEY:VALUE", help="arguments of the environment"
    )
