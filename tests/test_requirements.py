"""A plain installation asks for Box2D and PyAMG only where they have wheels."""

from importlib import metadata

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("python", "machine", "box2d", "pyamg"),
    [("3.10", "x86_64", True, True), ("3.14", "x86_64", False, True), ("3.12", "aarch64", False, False)],
)
def test_what_linux_installs(python, machine, box2d, pyamg):
    system = {"python_version": python, "sys_platform": "linux", "platform_machine": machine, "extra": ""}
    listed = map(Requirement, metadata.requires("sb3-hodgeflow"))
    needed = [one for one in listed if one.marker is None or one.marker.evaluate(system)]
    assert any("box2d" in one.extras for one in needed) == box2d
    assert any(one.name == "pyamg" for one in needed) == pyamg
