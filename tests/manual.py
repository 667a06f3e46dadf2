"""Runs the Python examples of one page of the manual, in order, with their training cut short.

    python -m tests.manual docs/hfps.md

A block whose first line is a comment with a file's name, such as ``# my_plant.py``, is also saved as that file.
"""

import ast
import importlib
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

# By the name of a call: the position and the name of the argument that sets its length, and the value that it gets.
SHORT = {
    "learn": (0, "total_timesteps", 1100),
    "diagnose": (None, "n_steps", 3000),
    "record": (2, "n_steps", 3000),
    "from_log": (None, "n_updates", 200),
    "pretrain": (None, "n_updates", 200),
}


def blocks(page: Path, *languages: str) -> Iterator[tuple[int, str]]:
    """Each fenced block, after the number of lines before it."""
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(rf"^ *```(?:{'|'.join(languages)})\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
        yield text.count("\n", 0, match.start(1)), textwrap.dedent(match[1])


def cut_short(code: str) -> ast.Module:
    tree = ast.parse(code)
    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        name = ast.unparse(call.func).rpartition(".")[2]
        if name in SHORT and ast.unparse(call.func).split(".")[-2:] != ["logger", "record"]:
            position, keyword, length = SHORT[name]
            if position is not None and position < len(call.args):
                call.args[position] = ast.Constant(length)
            else:
                others = [argument for argument in call.keywords if argument.arg != keyword]
                call.keywords = [*others, ast.keyword(keyword, ast.Constant(length))]
    return ast.fix_missing_locations(tree)


def run(page: Path) -> None:
    warnings.simplefilter("ignore")
    names = {"__name__": "__main__"}
    for lines_before, code in blocks(page, "python"):
        if file := re.match(r"# (\w+\.py)\b", code):
            Path(file[1]).write_text(code, encoding="utf-8")
            importlib.invalidate_caches()
        exec(compile(cut_short("\n" * lines_before + code), page, "exec"), names)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
