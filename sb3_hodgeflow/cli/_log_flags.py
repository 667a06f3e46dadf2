"""The flags that say how to read a table, for every command that takes a log."""

import argparse
from typing import Any

_ROLES = {
    "observation": "the observation (default: every column without another role)",
    "action": "the action (default: action…, or u)",
    "reward": "the reward (default: reward)",
    "terminated": "true where an episode terminated (default: terminated or done)",
    "truncated": "true where an episode was cut short (default: truncated)",
    "episode": "the episode's number or name, and the unit or worker if there are several",
    "time": "step or time, which orders the rows and shows gaps",
    "ignore": "columns to leave out",
}


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    tables = parser.add_argument_group("tables", "A role that is given without a column is left empty.")
    for role, meaning in _ROLES.items():
        tables.add_argument(f"--{role}", nargs="*", metavar="COLUMN", help=meaning)
    tables.add_argument("--separator", metavar="CHARACTER", help="between cells (default: worked out)")
    tables.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: worked out)")
    tables.add_argument("--sheet", metavar="NAME", help="a workbook's sheet (default: the largest)")
    tables.add_argument("--missing", nargs="+", metavar="VALUE", help="numbers or words that stand for a bad reading")


def log_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments for ``read_log``, of those flags that were given."""
    options = {name: getattr(args, name) for name in ("separator", "decimal", "sheet", "missing")}
    options["columns"] = {role: getattr(args, role) for role in _ROLES if getattr(args, role) is not None}
    return {name: value for name, value in options.items() if value}
