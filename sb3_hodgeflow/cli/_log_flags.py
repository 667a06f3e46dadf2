"""The flags that say how to read a table, for every command that takes a log."""

import argparse
from typing import Any

_ROLES = {
    "observation": "the observation (default: every column without another role)",
    "action": "the action (default: action…, u, or a loop's output, such as TAG.OP)",
    "reward": "the reward (default: reward)",
    "terminated": "true where an episode terminated (default: terminated or done)",
    "truncated": "true where an episode was cut short (default: truncated)",
    "episode": "the episode's number or name, and the unit or worker if there are several",
    "time": "step or time, which orders the rows and shows gaps",
    "mode": "automatic or manual, for all actions or for each (default: TAG.MODE)",
    "quality": "codes that mark bad readings (default: TAG Quality)",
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
    tables.add_argument("--encoding", metavar="NAME", help="such as cp1251 or gbk (default: Unicode or Windows-1252)")
    tables.add_argument("--sample-time", type=float, metavar="SECONDS", help="of a step (default: from the times)")
    tables.add_argument(
        "--actions-on-arrival", action="store_true", help="each row holds the action that led to it, as in EnergyPlus"
    )


def log_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments for ``read_log``, of those flags that were given."""
    names = ("separator", "decimal", "sheet", "missing", "encoding", "sample_time", "actions_on_arrival")
    options = {name: value for name in names if (value := getattr(args, name)) is not None and value is not False}
    columns = {role: getattr(args, role) for role in _ROLES if getattr(args, role) is not None}
    return options | ({"columns": columns} if columns else {})
