"""``--gym-packages`` and ``--env-kwargs``, spelt as in RL Zoo."""

import argparse
import ast
import importlib
import os
import sys
from typing import Any


def _key_value(text: str) -> tuple[str, Any]:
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
        "--env-kwargs", nargs="+", default=[], type=_key_value, metavar="KEY:VALUE", help="arguments of the environment"
    )


def import_packages(packages: list[str]) -> None:
    """Import those of ``--gym-packages``."""
    if packages and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # As under `python -m rl_zoo3.train`.
    for package in packages:
        try:
            importlib.import_module(package)
        except Exception as error:  # It is the user's own code, and may raise anything.
            raise ValueError(f"--gym-packages cannot import {package!r}: {type(error).__name__}: {error}") from error
