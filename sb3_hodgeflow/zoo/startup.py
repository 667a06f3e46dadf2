"""Start-up hook that registers the package with RL Zoo when a program imports the Zoo.

A ``.pth`` file runs this in every interpreter of the environment, so it imports nothing that Python has
not already loaded. It is installed as the top-level module ``_sb3_hodgeflow_startup``.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The Zoo's scripts import this module before they read ALGOS, except for two, for which the hook imports it.
_TRIGGER = "rl_zoo3.exp_manager"
_OTHER_SCRIPTS = ("rl_zoo3.record_training", "rl_zoo3.load_from_hub")


def install() -> None:
    """Watch for the Zoo's import, unless ``SB3_HODGEFLOW_NO_ZOO`` is set."""
    turned_off = os.environ.get("SB3_HODGEFLOW_NO_ZOO", "") not in ("", "0")
    if not turned_off and not any(isinstance(finder, _ZooFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ZooFinder())


class _ZooFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in _OTHER_SCRIPTS:
            __import__(_TRIGGER)
        if name != _TRIGGER:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self or not hasattr(finder, "find_spec") else finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _RegisteringLoader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        self._loader.exec_module(module)
        try:
            from sb3_hodgeflow.zoo import register

            register()
        except Exception as error:
            import warnings

            warnings.warn(
                f"sb3_hodgeflow could not register with RL Zoo, so its algorithms are missing there: {error!r}. "
                "Reinstall sb3-hodgeflow, or set SB3_HODGEFLOW_NO_ZOO=1 to turn this hook off.",
                stacklevel=2,
            )
