"""Imports point one way, as docs/development.md lists the packages."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "sb3_hodgeflow").rglob("*.py")
}
# A package imports only from its own row and from those above.
LAYERS = [
    ["hodge", "runtime", "plant"],
    ["wrappers", "envs"],
    ["learning"],
    ["common", "hfps", "baselines", "recurrent", "actor_critic", "auto"],
    ["offline"],
    ["export", "diagnostics", "job", "experiments", "zoo"],
    ["cli"],
]
ROWS = {f"sb3_hodgeflow.{name}": row for row, names in enumerate(LAYERS) for name in names}


def imported(node, skipped=()):
    """The modules that a node imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0
        yield from (name if (name := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names)
    elif not isinstance(node, skipped) and not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, skipped)


TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in FILES.items()}
IMPORTS = {module: set(imported(tree)) for module, tree in TREES.items()}


def package(module):
    return ".".join(module.split(".")[:2])


def test_there_are_no_cycles():
    assert set(TopologicalSorter(IMPORTS).static_order()) > {"sb3_hodgeflow.hfps.algorithm", "torch"}


def test_imports_point_up_the_layers():
    wrong = [
        (module, name)
        for module, tree in TREES.items()
        for name in imported(tree, skipped=ast.FunctionDef)  # A method such as `export` loads its package on use.
        if ROWS.get(package(name), -1) > ROWS.get(package(module), len(LAYERS))
    ]
    assert wrong == []


@pytest.mark.parametrize("name", LAYERS[0])
def test_the_first_layer_needs_neither_sb3_nor_pytorch(name):
    reached, waiting = set(), {module for module in FILES if package(module) == f"sb3_hodgeflow.{name}"}
    while waiting:
        reached |= waiting
        waiting = {other for module in waiting for other in IMPORTS.get(module, ())} - reached
    libraries = {module.split(".")[0] for module in reached}
    assert "numpy" in libraries and not libraries & {"torch", "stable_baselines3", "sb3_contrib", "rl_zoo3", "numba"}
